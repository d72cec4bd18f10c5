"""The layers that answer in half precision."""

from copy import deepcopy

import pytest
import torch

from mmf_dpt.modules.encoder import Encoder, EncoderConfig, Layer
from mmf_dpt.modules.matmul import has_one_dnn

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
MASK = torch.tensor([[1, 1, 0, 1, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0, 1]], dtype=torch.bool)


def build(seed=0, activation="gelu", norm_first=False):
    torch.manual_seed(seed)
    encoder = Encoder(EncoderConfig(3, 32, 2, 48, activation, 1e-12, 0.1, 0.1, norm_first))
    for weight in encoder.parameters():
        torch.nn.init.normal_(weight, std=0.2 if weight.ndim == 2 else 0.7)
    return encoder.eval()


@torch.no_grad()
def encode(encoder, dtype=torch.bfloat16):
    device = encoder.last.out_proj.weight.device
    inputs = torch.randn(3, 5, 32, generator=torch.Generator().manual_seed(0))
    with torch.autocast(device.type, dtype, enabled=dtype is not None):
        return encoder(*(x.to(device) for x in (inputs, MASK, torch.zeros(3, 1).long())))[0].float()


def error(encoder, dtype):
    exact = encode(encoder, None)
    return (encode(encoder, dtype) - exact).norm() / exact.norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "most"), [(torch.bfloat16, 0.02), (torch.float16, 0.003)])
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("one_dnn", [False, True])
def test_they_differ_from_fp32_by_rounding(device, dtype, most, norm_first, one_dnn, monkeypatch):
    if one_dnn and not has_one_dnn(dtype, torch.device(device)):
        pytest.skip("oneDNN's kernels are for bf16, on a CPU that has it.")
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", one_dnn)
    encoder = build(norm_first=norm_first).to(device)
    assert error(encoder, dtype) < most
    monkeypatch.delattr(Layer, "forward")
    assert encode(encoder, dtype).isfinite().all()


def test_another_activation_is_not_taken_for_gelu():
    assert error(build(activation="tanh"), torch.bfloat16) < 0.02


def through_an_optimizer(encoder, other):
    encoder.train()
    for weight, new in zip(encoder.parameters(), other.parameters(), strict=True):
        weight.data.copy_(new)
    encoder.eval()


@pytest.mark.parametrize(
    "change",
    [
        through_an_optimizer,
        lambda encoder, other: encoder.load_state_dict(other.state_dict()),
        lambda encoder, other: encoder.load_state_dict(other.state_dict(), assign=True),
    ],
)
def test_they_follow_new_weights(change):
    encoder, other = build(0), build(1)
    assert not torch.equal(encode(encoder), encode(other))
    change(encoder, other)
    assert torch.equal(encode(encoder), encode(other))


def test_a_model_can_be_made_and_loaded_in_inference_mode():
    with torch.inference_mode():
        encode(encoder := build(0))
        encoder.load_state_dict(build(1).state_dict())
        assert torch.equal(encode(encoder), encode(build(1)))


def test_a_model_that_has_answered_can_be_copied_and_trained():
    answered = encode(encoder := build())
    assert torch.equal(encode(deepcopy(encoder)), answered)
    with torch.autocast("cpu", torch.bfloat16):
        encoder(torch.randn(3, 5, 32), MASK, torch.zeros(3, 1).long())[0].sum().backward()
    assert all(weight.grad is not None for weight in encoder.parameters())
