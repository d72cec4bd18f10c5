"""The transformer encoder that the backbones share.

Padding is dropped on entry, so the linear layers see M real tokens rather than N x S positions.
The last layer runs only for the rows that are asked for.

Shape letters: N sequences, S positions, M real tokens, Q rows asked for, H hidden size, E heads, F size of a head.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from mmf_dpt.modules.dropout import Dropout
from mmf_dpt.modules.fused import FusedLayer
from mmf_dpt.modules.matmul import Linear
from mmf_dpt.modules.packing import Packing

# Maps the last layer's log-attention [N, E, Q, S] to another.
Adjust = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class EncoderConfig:
    layers: int
    hidden_size: int
    heads: int
    inner_size: int
    activation: str
    norm_eps: float
    dropout: float
    attention_dropout: float
    norm_first: bool = False


class Layer(nn.Module):
    """BERT's block: attention and a feed-forward network, each with a LayerNorm after it or, as in ViT, before."""

    def __init__(self, shape: EncoderConfig) -> None:
        super().__init__()
        size = shape.hidden_size
        self.heads, self.norm_first, self.compiles = shape.heads, shape.norm_first, False
        self.query, self.key, self.value, self.out_proj = (Linear(size, size) for _ in range(4))
        self.attention_norm = nn.LayerNorm(size, shape.norm_eps)
        self.fc1 = Linear(size, shape.inner_size)
        self.activation = ACT2FN[shape.activation]
        self.fc2 = Linear(shape.inner_size, size)
        self.output_norm = nn.LayerNorm(size, shape.norm_eps)
        self.dropout = Dropout(shape.dropout)
        self.attention_dropout = Dropout(shape.attention_dropout)

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Every token attends to its sequence: [M, H] -> [M, H]."""
        inputs = self._before_attention(tokens)
        query, key, value = (part(inputs).unflatten(1, (self.heads, -1)) for part in (self.query, self.key, self.value))
        attended = packing.attend(query, key, value, self.attention_dropout.p if self.training else 0.0)
        finish = _compiled(Layer._finish) if self.compiles and self.training else Layer._finish
        return finish(self, tokens, attended.flatten(1))

    def forward_rows(
        self, tokens: Tensor, packing: Packing, rows: Tensor, adjust: Adjust | None
    ) -> tuple[Tensor, Tensor]:
        """Only `rows` [N, Q] attend. Returns their states [N, Q, H] and their attention [N, E, Q, S].

        No token needs a key or a value: q . (Wx + b) is qW . x + q . b, and a sum of values is the value of the sum.
        """
        asking, inputs = packing.select(tokens, rows), packing.unpack(self._before_attention(tokens))
        query = self._split(self.query(self._before_attention(asking)))
        (key, key_bias), (value, value_bias) = self._by_head(self.key), self._by_head(self.value)
        scores = torch.einsum("neqh,nsh->neqs", torch.einsum("neqf,efh->neqh", query, key), inputs)
        log_attention = _log_attention(scores + (query * key_bias).sum(-1, True), query.shape[-1], packing.mask)
        attention = (adjust(log_attention) if adjust else log_attention).exp()
        weights = self.attention_dropout(attention)
        mixed = torch.einsum("neqs,nsh->neqh", weights.to(inputs.dtype), inputs)
        attended = torch.einsum("neqh,efh->neqf", mixed, value) + weights.sum(-1, True) * value_bias
        return self._finish(asking, self._join(attended.to(query.dtype))), attention

    def _by_head(self, part: nn.Linear) -> tuple[Tensor, Tensor]:
        """Its weight [E, F, H] and its bias [E, 1, F]."""
        return part.weight.unflatten(0, (self.heads, -1)), part.bias.view(self.heads, 1, -1)

    def _before_attention(self, tokens: Tensor) -> Tensor:
        """In the precision of the products, so that autocast need not convert it for each of the three."""
        inputs, device = self.attention_norm(tokens) if self.norm_first else tokens, tokens.device.type
        return inputs.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else inputs

    def _finish(self, inputs: Tensor, attended: Tensor) -> Tensor:
        states = inputs + self.dropout(self.out_proj(attended))
        if self.norm_first:
            return states + self._feed_forward(self.output_norm(states))
        states = self.attention_norm(states)
        return self.output_norm(states + self._feed_forward(states))

    def _feed_forward(self, states: Tensor) -> Tensor:
        return self.dropout(self.fc2(self.activation(self.fc1(states))))

    def _split(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _join(self, states: Tensor) -> Tensor:
        return states.transpose(1, 2).flatten(2)


class Encoder(nn.Module):
    def __init__(self, shape: EncoderConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers - 1))
        self.last = Layer(shape)
        self.norm = nn.LayerNorm(shape.hidden_size, shape.norm_eps) if shape.norm_first else nn.Identity()
        self._can_fuse = shape.activation == "gelu"
        self._fused: tuple[object, list[FusedLayer]] | None = None

    def train(self, mode: bool = True) -> "Encoder":
        """Some optimizers change a weight and not its version."""
        self._fused = None
        return super().train(mode)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        """A weight that was made in inference mode has no version."""
        self._fused = None
        super()._load_from_state_dict(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_fused": None}

    def layer_names(self) -> list[str]:
        return [*(f"layers.{number}" for number in range(len(self.layers))), "last"]

    def all_states(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Of every real token: [M, H] -> [M, H]."""
        for layer in (*self.layers, self.last):
            tokens = layer(tokens, packing)
        return self.norm(tokens)

    def forward(
        self, inputs: Tensor, mask: Tensor, rows: Tensor, adjust: Adjust | None = None
    ) -> tuple[Tensor, Tensor]:
        """Encode `inputs` [N, S, H], whose `mask` [N, S] may have gaps, for `rows` [N, Q].

        Returns the rows' states [N, Q, H] and their attention in the last layer [N, E, Q, S].
        """
        packing = Packing(mask)
        tokens = self._before_last(packing.pack(inputs), packing)
        states, attention = self.last.forward_rows(tokens, packing, rows, adjust)
        return self.norm(states), attention

    def _before_last(self, tokens: Tensor, packing: Packing) -> Tensor:
        device = tokens.device.type
        answers = not (self.training or torch.is_grad_enabled())
        fuses = self._can_fuse and answers and torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False) if fuses else nullcontext():
            for layer in self._fused_layers(torch.get_autocast_dtype(device)) if fuses else self.layers:
                tokens = layer(tokens, packing)
        return tokens

    def _fused_layers(self, dtype: torch.dtype) -> list[FusedLayer]:
        weights = self.layers.parameters()
        key = dtype, [(weight.data_ptr(), weight.is_inference() or weight._version) for weight in weights]
        if self._fused is None or self._fused[0] != key:
            self._fused = key, [FusedLayer(layer, dtype) for layer in self.layers]
        return self._fused[1]


def compile_layers(model: nn.Module) -> bool:
    """Have torch.compile fuse what follows attention, in training. Returns whether `model` has such layers."""
    layers = [module for module in model.modules() if isinstance(module, Layer)]
    for layer in layers:
        layer.compiles = True
    return bool(layers)


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """One program serves all layers and any number of tokens."""
    return torch.compile(function, dynamic=True)


def log_attention_of(query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
    """[N, E, Q, S] in fp32, of each head's queries and of the keys that `mask` [N, S] marks."""
    return _log_attention(query @ key.mT, query.shape[-1], mask)


def _log_attention(products: Tensor, head_size: int, mask: Tensor) -> Tensor:
    scores = products.float() * head_size**-0.5
    return scores.masked_fill(~mask[:, None, None], torch.finfo(scores.dtype).min).log_softmax(-1)


def redistribute(log_attention: Tensor, mask: Tensor, refine: Adjust) -> Tensor:
    """Let `refine` share out the weight on the last R positions, which `mask` [N, R] describes.

    Their total stays as it is, and so does the weight of every other position.
    """
    rest, image = log_attention.tensor_split([log_attention.shape[-1] - mask.shape[1]], dim=-1)
    total = image.logsumexp(-1, keepdim=True)
    refined = (refine(image - total) + total).masked_fill(~mask[:, None, None], torch.finfo(image.dtype).min)
    return torch.cat([rest, refined], dim=-1)
