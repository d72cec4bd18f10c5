"""An encoder layer for answering in half precision: its weights are converted once, and each product does more.

Shape letters: M real tokens, H hidden size.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.modules.matmul import Matmul, OneDnnMatmul, has_one_dnn
from mmf_dpt.modules.packing import Packing


class Norm:
    def __init__(self, dtype: torch.dtype, norm: nn.LayerNorm) -> None:
        self.arguments = norm.normalized_shape, norm.weight.to(dtype), norm.bias.to(dtype), norm.eps

    def __call__(self, inputs: Tensor) -> Tensor:
        return F.layer_norm(inputs, *self.arguments)


class FusedLayer:
    """What `encoder.Layer` computes, with the weights that it has now. Autocast must be off.

    Where the norms come first the residual is a long sum, and so stays in fp32.
    """

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        product = OneDnnMatmul if has_one_dnn(dtype, layer.out_proj.weight.device) else Matmul
        self.heads, self.norm_first, self.dtype = layer.heads, layer.norm_first, dtype
        self.project = product(dtype, layer.query, layer.key, layer.value)
        self.out_proj, self.fc1, self.fc2 = (product(dtype, part) for part in (layer.out_proj, layer.fc1, layer.fc2))
        residual = torch.float32 if self.norm_first else dtype
        self.attention_norm, self.output_norm = Norm(residual, layer.attention_norm), Norm(residual, layer.output_norm)

    def __call__(self, tokens: Tensor, packing: Packing) -> Tensor:
        """[M, H] -> [M, H]."""
        if self.norm_first:
            tokens = tokens.float()
            tokens = tokens + self.out_proj(self._attend(self.attention_norm(tokens).to(self.dtype), packing))
            return tokens + self.fc2(self.fc1.gelu(self.output_norm(tokens).to(self.dtype)))
        tokens = tokens.to(self.dtype)
        tokens = self.attention_norm(self.out_proj.plus(self._attend(tokens, packing), tokens))
        return self.output_norm(self.fc2.plus(self.fc1.gelu(tokens), tokens))

    def _attend(self, tokens: Tensor, packing: Packing) -> Tensor:
        query, key, value = self.project(tokens).unflatten(1, (3, self.heads, -1)).unbind(1)
        return packing.attend(query, key, value, 0.0).flatten(1)
