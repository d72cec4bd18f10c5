"""An encoder layer for answering in half precision: its weights are converted once, and each matmul does more.

Shape letters: M real tokens, H hidden size.
"""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.modules.matmul import Linear, fastest_matmul
from mmf_dpt.modules.packing import Packing


class LayerNorm:
    """A LayerNorm [M, H] -> [M, H], with `norm`'s weights in `dtype`."""

    def __init__(self, dtype: torch.dtype, norm: nn.LayerNorm) -> None:
        self.shape = norm.normalized_shape
        self.weight = norm.weight.to(dtype)
        self.bias = norm.bias.to(dtype)
        self.eps = norm.eps

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.layer_norm(inputs, self.shape, self.weight, self.bias, self.eps)


class LayerParts(Protocol):
    """The parts of an `encoder.Layer` from which a `FusedLayer` is made."""

    heads: int
    norm_first: bool
    query: Linear
    key: Linear
    value: Linear
    out_proj: Linear
    attention_norm: nn.LayerNorm
    fc1: Linear
    fc2: Linear
    output_norm: nn.LayerNorm


class FusedLayer:
    """What an `encoder.Layer` computes, with the weights that it has now. Autocast must be off.

    Where the norms come first the residual is a long sum, and so stays in fp32.
    """

    def __init__(self, layer: LayerParts, dtype: torch.dtype) -> None:
        self.heads = layer.heads
        self.norm_first = layer.norm_first
        self.dtype = dtype
        self.qkv_proj = fastest_matmul(dtype, layer.query, layer.key, layer.value)
        self.out_proj = fastest_matmul(dtype, layer.out_proj)
        self.fc1 = fastest_matmul(dtype, layer.fc1)
        self.fc2 = fastest_matmul(dtype, layer.fc2)
        residual_dtype = torch.float32 if self.norm_first else dtype
        self.attention_norm = LayerNorm(residual_dtype, layer.attention_norm)
        self.output_norm = LayerNorm(residual_dtype, layer.output_norm)

    def __call__(self, tokens: Tensor, packing: Packing) -> Tensor:
        """[M, H] -> [M, H]."""
        if self.norm_first:
            return self._pre_norm(tokens, packing)
        return self._post_norm(tokens, packing)

    def _pre_norm(self, tokens: Tensor, packing: Packing) -> Tensor:
        tokens = tokens.float()
        hidden = self.attention_norm(tokens).to(self.dtype)
        hidden = self._attend(hidden, packing)
        tokens = tokens + self.out_proj(hidden)
        hidden = self.output_norm(tokens).to(self.dtype)
        hidden = self.fc1.with_gelu(hidden)
        hidden = self.fc2(hidden)
        return tokens + hidden

    def _post_norm(self, tokens: Tensor, packing: Packing) -> Tensor:
        tokens = tokens.to(self.dtype)
        hidden = self._attend(tokens, packing)
        hidden = self.out_proj.with_residual(hidden, tokens)
        tokens = self.attention_norm(hidden)
        hidden = self.fc1.with_gelu(tokens)
        hidden = self.fc2.with_residual(hidden, tokens)
        return self.output_norm(hidden)

    def _attend(self, tokens: Tensor, packing: Packing) -> Tensor:
        qkv = self.qkv_proj(tokens).unflatten(1, (3, self.heads, -1))
        query, key, value = qkv.unbind(1)
        return packing.attend(query, key, value, 0.0).flatten(1)
