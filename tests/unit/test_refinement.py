"""The two refinements, against the supplement's section 3, and the gates, against its section 4."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from mmf_dpt.gap.refinement import FORMS, Gate, additive, divergence, log_prior, multiplicative

forms = pytest.mark.parametrize("mix", FORMS.values())


@st.composite
def cases(draw, sharpest=5.0):
    """A log-attention and a log-prior [3, S], which has zeros; the mask of their real places; and a gate."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    size, sharpness = draw(st.integers(1, 12)), draw(st.floats(0, sharpest))
    mask = torch.arange(size) < torch.randint(1, size + 1, (3, 1), generator=generator)
    logits, weights = torch.randn(2, 3, size, generator=generator)
    attention = (sharpness * logits).masked_fill(~mask, torch.finfo(torch.float32).min).log_softmax(-1)
    return attention, log_prior(weights.relu(), mask), mask, torch.full((3, 1), draw(st.floats(-6, 6)))


def squared_distance(p, attention, prior, share):
    """The supplement's equation 2."""
    return (share * (p - attention) ** 2 + (1 - share) * (p - prior) ** 2).sum(-1) / 2


def kl_distance(p, attention, prior, share):
    """Its equation 4."""
    return (p.xlogy(p) - share * p.xlogy(attention) - (1 - share) * p.xlogy(prior)).sum(-1)


@forms
@given(cases(sharpest=100))
def test_it_is_a_distribution_that_gives_padding_nothing(mix, case):
    attention, prior, mask, gate = case
    refined = mix(attention, prior, gate).exp()
    assert_close(refined.sum(-1), torch.ones(3))
    assert not refined[~mask].any()


@forms
@given(cases())
def test_the_gates_ends_are_the_attention_and_the_prior(mix, case):
    attention, prior, _, gate = case
    for end, expected in ((1e4, attention), (-1e4, prior)):
        assert_close(mix(attention, prior, torch.full_like(gate, end)).exp(), expected.exp())


@pytest.mark.parametrize(("mix", "distance"), [(additive, squared_distance), (multiplicative, kl_distance)])
@settings(max_examples=60)
@given(cases())
def test_no_other_distribution_is_nearer(mix, distance, case):
    attention, prior, mask, gate = case
    ends = attention.double().exp(), prior.double().exp(), gate.double().sigmoid()
    best = mix(attention.double(), prior.double(), gate.double()).exp()
    others = torch.rand(50, *mask.shape, generator=torch.Generator().manual_seed(0)).double() ** 4 * mask
    others = torch.cat([others / others.sum(-1, keepdim=True), torch.stack(ends[:2])])
    for step in (1, 0.1, 0.01):
        assert (distance(best.lerp(others, step), *ends) >= distance(best, *ends) - 1e-6).all()


def test_each_distance_tells_the_forms_apart():
    attention, prior, gate = torch.tensor([[0.9, 0.1]]), torch.tensor([[0.4, 0.6]]), torch.zeros(1, 1)
    added, multiplied = (mix(attention.log(), prior.log(), gate).exp() for mix in (additive, multiplicative))
    assert_close(added, torch.tensor([[0.65, 0.35]]))
    assert squared_distance(added, attention, prior, 0.5) < squared_distance(multiplied, attention, prior, 0.5) - 1e-3
    assert kl_distance(multiplied, attention, prior, 0.5) < kl_distance(added, attention, prior, 0.5) - 1e-3


@forms
@given(cases(sharpest=100), st.sampled_from([1, 1e4]))
def test_gradients_are_finite(mix, case, scale):
    attention, prior, _, gate = case
    inputs = attention.requires_grad_(), (gate * scale).requires_grad_()
    loss = mix(attention, prior, inputs[1]).exp().square().sum() + divergence(attention, prior)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, inputs))


def test_no_weights_are_a_uniform_prior():
    prior = log_prior(torch.tensor([[0.0, 0, 5]]), torch.tensor([[True, True, False]]))
    assert_close(prior.exp(), torch.tensor([[0.5, 0.5, 0]]))


def test_the_first_stages_loss_is_the_divergence_from_the_prior():
    attention, prior = torch.randn(2, 4, 6).log_softmax(-1)
    assert_close(divergence(attention, prior), F.kl_div(attention, prior.exp(), reduction="batchmean"))


def test_the_gates_are_equations_10_to_13():
    (v, q, c), single, step = torch.randn(3, 5, 8), Gate(8, per_step=False), Gate(8, per_step=True)

    def joint(gate):
        return F.elu((v @ gate.image.weight.T + gate.image.bias) * (q @ gate.question.weight.T + gate.question.bias))

    assert_close(single(v, q, None), joint(single) @ single.output.weight[0])
    assert_close(step(v, q, c), F.elu(c * (joint(step) @ step.step.weight.T)) @ step.output.weight[0])
