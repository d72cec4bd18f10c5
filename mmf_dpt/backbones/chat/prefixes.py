"""A prefix is a chat's S tokens up to the question, the image's among them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from transformers import BatchFeature, PreTrainedModel

from mmf_dpt.errors import UserError
from mmf_dpt.modules.reuse import replayed_tower

Tokens = tuple[int, ...]


class _DecoderReached(Exception):
    """Ends a forward pass before the language model, and carries that one's arguments."""


@dataclass(frozen=True)
class PhotoPrefix:
    """A prefix as the processor's `inputs`. The image tower runs on them once, and its outputs are kept."""

    inputs: Mapping[str, Any]
    tower_outputs: list[Any] = field(default_factory=list)

    @torch.no_grad()
    def decoder_inputs(self, model: PreTrainedModel, tokens: Tokens = ()) -> dict[str, Any]:
        """What the model gives its language model for this prefix and then `tokens`."""
        inputs = BatchFeature(self._followed_by(tokens)).to(device=model.device, dtype=model.dtype)

        def intercept(_module: nn.Module, _positional: object, arguments: dict[str, Any]) -> NoReturn:
            raise _DecoderReached(arguments)

        interception = model.get_decoder().register_forward_pre_hook(intercept, with_kwargs=True)
        with interception, replayed_tower(model, self.tower_outputs):
            try:
                model(**inputs, use_cache=False)
            except _DecoderReached as reached:
                return reached.args[0]
        raise UserError(f"{type(model).__name__} does not call its language model, so it cannot be a backbone.")

    def _followed_by(self, tokens: Tokens) -> dict[str, Any]:
        ids = self.inputs["input_ids"]
        longer = dict(self.inputs)
        for name, value in self.inputs.items():
            if isinstance(value, Tensor) and value.shape[:2] == ids.shape:
                last = torch.zeros_like(value[:, -1:]) if name.endswith("type_ids") else value[:, -1:]
                longer[name] = torch.cat([value, *[last] * len(tokens)], dim=1)
        return {**longer, "input_ids": torch.cat([ids, ids.new_tensor([tokens])], dim=1)}


@dataclass(frozen=True)
class CachedPrefix:
    """A prefix as `ChatTower`'s `states` [S, H + axes]: each token's embedding, and then its position on each axis."""

    states: Tensor

    def decoder_inputs(self, model: PreTrainedModel, tokens: Tokens = ()) -> dict[str, Any]:
        """As for a `PhotoPrefix`."""
        words = model.get_input_embeddings()(self.states.new_tensor(tokens, dtype=torch.long))
        embedded = torch.cat([self.states[:, : words.shape[1]].to(words.dtype), words])
        positions = self.states[:, words.shape[1] :].T.long()
        following = positions.max() + 1 + torch.arange(len(tokens), device=positions.device)
        positions = torch.cat([positions, following.expand(len(positions), -1)], dim=1)
        positions = positions[:, None] if len(positions) > 1 else positions
        mask = torch.ones_like(embedded[None, :, 0], dtype=torch.long)
        return {"inputs_embeds": embedded[None], "position_ids": positions, "attention_mask": mask, "use_cache": False}


def embeddings_in(decoder_inputs: Mapping[str, Any], model: PreTrainedModel) -> Tensor:
    """The tokens' vectors [S, H]. A language model that reads the image by cross-attention is given only their ids."""
    embedded = decoder_inputs.get("inputs_embeds")
    return (model.get_input_embeddings()(decoder_inputs["input_ids"]) if embedded is None else embedded)[0]


def token_positions(decoder_inputs: Mapping[str, Any], embedded: Tensor) -> Tensor:
    """The position [axes, S] of each of the `embedded` tokens. Some models place an image's by row and column."""
    given = decoder_inputs.get("position_ids")
    positions = torch.arange(len(embedded), device=embedded.device) if given is None else given
    return positions.reshape(-1, len(embedded))
