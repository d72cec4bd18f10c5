"""Scaled dot-product attention, in the form that is fastest on the device.

Shape letters: N texts, E heads, T queries, S keys, F size of a head.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.modules.dropout import dropout

LOGITS_AT_ONCE = 2**19  # What a CPU's cache holds.


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, dropout_rate: float = 0) -> Tensor:
    """[N, E, T, F], from `query` [N, E, T, F] and `key` and `value` [N, E, S, F]. `mask` is the same for all heads."""
    if not _is_faster_in_steps(query):
        return F.scaled_dot_product_attention(query, key, value, mask, dropout_rate)
    texts, _, length, _ = query.shape
    heads = max(LOGITS_AT_ONCE // (texts * length * key.shape[2]), 1)
    groups = zip(query.split(heads, 1), key.split(heads, 1), value.split(heads, 1), strict=True)
    return torch.cat([_in_steps(*group, mask, dropout_rate) for group in groups], dim=1)


def _is_faster_in_steps(query: Tensor) -> bool:
    """On a CPU in bf16, torch's fused kernel is slow. With Intel's matrix unit only its gradient is."""
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return False
    return query.requires_grad or not torch.cpu.get_capabilities().get("amx_bf16")


def _in_steps(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout_rate: float) -> Tensor:
    logits = (query * query.shape[-1] ** -0.5) @ key.mT
    if mask is not None:
        logits = logits + torch.where(mask, 0, logits.new_tensor(torch.finfo(logits.dtype).min / 2))
    return dropout(logits.softmax(-1), dropout_rate) @ value
