"""A linear layer with prepared weights gives what torch's own does, whatever happens to its weights."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from mmf_dpt.modules.frozen import PreparedLinear, prepare_linears, unprepared_linears

INPUTS = torch.linspace(-2, 2, 3 * 5 * 24).view(3, 5, 24)


def prepared(bias=True):
    torch.manual_seed(0)
    layer = nn.Linear(24, 40, bias).requires_grad_(False)
    prepare_linears(layer)
    return layer


def in_bf16():
    """There, weights are prepared on any CPU."""
    return torch.autocast("cpu", torch.bfloat16, cache_enabled=False)


def assert_is_torchs(layer):
    with in_bf16(), torch.no_grad():
        assert_close(layer(INPUTS), F.linear(INPUTS, layer.weight, layer.bias))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("one_dnn", [True, False])
@pytest.mark.parametrize("mixed", [True, False])
def test_it_is_torchs_with_or_without_gelu(bias, one_dnn, mixed, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", one_dnn)
    layer = prepared(bias)
    tolerance = {"atol": 0.02, "rtol": 0.02} if mixed else {}
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        for inputs in (INPUTS, INPUTS[0], INPUTS[:, 0], INPUTS[:0]):
            expected = F.linear(inputs, layer.weight, layer.bias)
            assert_close(layer(inputs), expected, **tolerance)


def test_it_is_prepared_once_and_follows_its_weights():
    layer = prepared()
    with in_bf16():
        assert layer.matmul_for(INPUTS) is layer.matmul_for(INPUTS) is not None
    layer.weight.mul_(2)
    assert_is_torchs(layer)
    layer.load_state_dict({"weight": -layer.weight, "bias": layer.bias + 1})
    assert_is_torchs(layer)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_is_torchs(twin)


@pytest.mark.parametrize("is_final", [False, True])
def test_it_still_trains(is_final):
    layer = prepared().requires_grad_(True)
    layer.is_final = is_final
    optimizer = torch.optim.AdamW(layer.parameters(), lr=0.5, fused=True)
    assert_is_torchs(layer)
    layer(INPUTS).sum().backward()
    optimizer.step()
    assert_is_torchs(layer)


def test_a_gradient_passes_through_a_frozen_one():
    layer = prepared()
    inputs = INPUTS.clone().requires_grad_()
    layer(inputs).sum().backward()
    assert_close(inputs.grad, layer.weight.sum(0).expand_as(inputs))


def test_no_second_copy_is_kept_of_a_large_model_or_for_one_question(monkeypatch):
    assert type(prepared()) is PreparedLinear
    with unprepared_linears():
        assert type(prepared()) is nn.Linear
    monkeypatch.setattr("mmf_dpt.modules.frozen.MOST_PREPARED_WEIGHTS", 24 * 40 - 1)
    assert type(prepared()) is nn.Linear
