"""The transformer encoder that the backbones share.

Padding is dropped on entry, so the linear layers see M real tokens rather than N x S positions.
The last layer runs only for the rows that are asked for.

Shape letters: N sequences, S positions, M real tokens, Q rows asked for, H hidden size, E heads, F size of a head.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from mmf_dpt.modules.dropout import Dropout
from mmf_dpt.modules.packing import Packing

# Maps the last layer's log-attention [N, E, Q, S] to another.
AttentionTransform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class EncoderConfig:
    """An encoder's sizes and rates. `norm_first` puts each LayerNorm before its block, as in ViT."""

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

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.heads = config.heads
        self.norm_first = config.norm_first
        self.compiles = False  # Set by `compile_layers`.
        self.query = nn.Linear(size, size)
        self.key = nn.Linear(size, size)
        self.value = nn.Linear(size, size)
        self.out_proj = nn.Linear(size, size)
        self.attention_norm = nn.LayerNorm(size, config.norm_eps)
        self.fc1 = nn.Linear(size, config.inner_size)
        self.activation = ACT2FN[config.activation]
        self.fc2 = nn.Linear(config.inner_size, size)
        self.output_norm = nn.LayerNorm(size, config.norm_eps)
        self.dropout = Dropout(config.dropout)
        self.attention_dropout = Dropout(config.attention_dropout)

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Every token attends to its sequence: [M, H] -> [M, H]."""
        inputs = self._before_attention(tokens)
        query = self.query(inputs).unflatten(1, (self.heads, -1))
        key = self.key(inputs).unflatten(1, (self.heads, -1))
        value = self.value(inputs).unflatten(1, (self.heads, -1))
        dropout_rate = self.attention_dropout.p if self.training else 0.0
        attended = packing.attend(query, key, value, dropout_rate).flatten(1)
        if self.compiles and self.training:
            return _compiled(Layer._after_attention)(self, tokens, attended)
        return self._after_attention(tokens, attended)

    def forward_rows(
        self, tokens: Tensor, packing: Packing, rows: Tensor, adjust: AttentionTransform | None
    ) -> tuple[Tensor, Tensor]:
        """Only `rows` [N, Q] attend. Returns their states [N, Q, H] and their attention [N, E, Q, S].

        No token needs a key or a value: q . (Wx + b) is qW . x + q . b, and a sum of values is the value of the sum.
        """
        row_tokens = packing.select(tokens, rows)
        inputs = packing.unpack(self._before_attention(tokens))
        row_inputs = self._before_attention(row_tokens)
        query = self._split_heads(self.query(row_inputs))
        key_weight, key_bias = self._weights_by_head(self.key)
        value_weight, value_bias = self._weights_by_head(self.value)

        projected_query = torch.einsum("neqf,efh->neqh", query, key_weight)
        scores = torch.einsum("neqh,nsh->neqs", projected_query, inputs)
        scores = scores + (query * key_bias).sum(-1, keepdim=True)
        log_attention = _scaled_log_softmax(scores, query.shape[-1], packing.mask)
        if adjust:
            log_attention = adjust(log_attention)
        attention = log_attention.exp()

        weights = self.attention_dropout(attention)
        weighted_inputs = torch.einsum("neqs,nsh->neqh", weights.to(inputs.dtype), inputs)
        attended = torch.einsum("neqh,efh->neqf", weighted_inputs, value_weight)
        attended = attended + weights.sum(-1, keepdim=True) * value_bias
        attended = self._merge_heads(attended.to(query.dtype))
        return self._after_attention(row_tokens, attended), attention

    def _weights_by_head(self, projection: nn.Linear) -> tuple[Tensor, Tensor]:
        """A projection's weight [E, F, H] and its bias [E, 1, F]."""
        weight = projection.weight.unflatten(0, (self.heads, -1))
        bias = projection.bias.view(self.heads, 1, -1)
        return weight, bias

    def _before_attention(self, tokens: Tensor) -> Tensor:
        """The input to the three projections, in the matmuls' precision: autocast would convert it for each."""
        inputs = self.attention_norm(tokens) if self.norm_first else tokens
        device_type = tokens.device.type
        if torch.is_autocast_enabled(device_type):
            return inputs.to(torch.get_autocast_dtype(device_type))
        return inputs

    def _after_attention(self, tokens: Tensor, attended: Tensor) -> Tensor:
        """The layer's output, from its input and the concatenated heads. All are [..., H]."""
        states = tokens + self.dropout(self.out_proj(attended))
        if self.norm_first:
            return states + self._feed_forward(self.output_norm(states))
        states = self.attention_norm(states)
        return self.output_norm(states + self._feed_forward(states))

    def _feed_forward(self, states: Tensor) -> Tensor:
        hidden = self.activation(self.fc1(states))
        return self.dropout(self.fc2(hidden))

    def _split_heads(self, states: Tensor) -> Tensor:
        """Into heads: [N, Q, H] -> [N, E, Q, F]."""
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _merge_heads(self, states: Tensor) -> Tensor:
        """The heads: [N, E, Q, F] -> [N, Q, H]."""
        return states.transpose(1, 2).flatten(2)


class Encoder(nn.Module):
    """A stack of layers."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers - 1))
        self.last = Layer(config)
        self.norm = nn.LayerNorm(config.hidden_size, config.norm_eps) if config.norm_first else nn.Identity()

    def layer_names(self) -> list[str]:
        """The layers' names in the state dict, from first to last."""
        names = [f"layers.{number}" for number in range(len(self.layers))]
        return [*names, "last"]

    def all_states(self, tokens: Tensor, packing: Packing) -> Tensor:
        """The last layer's states of every real token: [M, H] -> [M, H]."""
        for layer in (*self.layers, self.last):
            tokens = layer(tokens, packing)
        return self.norm(tokens)

    def forward(
        self, inputs: Tensor, mask: Tensor, rows: Tensor, adjust: AttentionTransform | None = None
    ) -> tuple[Tensor, Tensor]:
        """Encode `inputs` [N, S, H], whose `mask` [N, S] may have gaps, for `rows` [N, Q].

        Returns the rows' states [N, Q, H] and their attention in the last layer [N, E, Q, S].
        """
        packing = Packing(mask)
        tokens = packing.pack(inputs)
        for layer in self.layers:
            tokens = layer(tokens, packing)
        states, attention = self.last.forward_rows(tokens, packing, rows, adjust)
        return self.norm(states), attention


def compile_layers(model: nn.Module) -> bool:
    """Have torch.compile fuse what follows attention, in training. Returns whether `model` has such layers."""
    layers = [module for module in model.modules() if isinstance(module, Layer)]
    for layer in layers:
        layer.compiles = True
    return bool(layers)


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function`, compiled. One program serves all layers and any number of tokens."""
    return torch.compile(function, dynamic=True)


def log_attention_weights(query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
    """The log-attention [N, E, Q, S], in fp32, of `query` [N, E, Q, F] on `key` [N, E, S, F] under `mask` [N, S]."""
    return _scaled_log_softmax(query @ key.mT, query.shape[-1], mask)


def _scaled_log_softmax(dot_products: Tensor, head_size: int, mask: Tensor) -> Tensor:
    scores = dot_products.float() * head_size**-0.5
    scores = scores.masked_fill(~mask[:, None, None], torch.finfo(scores.dtype).min)
    return scores.log_softmax(-1)


def redistribute(log_attention: Tensor, mask: Tensor, refine: AttentionTransform) -> Tensor:
    """`log_attention` [N, E, Q, S], after `refine` has shared out the weight on its last R positions.

    `mask` [N, R] marks the real ones. Their total stays as it is, and so does the weight of every other position.
    """
    image_start = log_attention.shape[-1] - mask.shape[1]
    text, image = log_attention.tensor_split([image_start], dim=-1)
    log_total = image.logsumexp(-1, keepdim=True)
    refined = refine(image - log_total) + log_total
    refined = refined.masked_fill(~mask[:, None, None], torch.finfo(image.dtype).min)
    return torch.cat([text, refined], dim=-1)
