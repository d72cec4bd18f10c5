"""Short trials that show how a chat model can be run. They wait for its first use, when it is on its device."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mmf_dpt.backbones.chat.attention import TREE_ATTENTION
from mmf_dpt.backbones.chat.prefixes import PhotoPrefix
from mmf_dpt.backbones.chat.trees import Reader, SharingReader, Tree
from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, first_line, is_out_of_memory
from mmf_dpt.modules.int8 import int8_matmuls

EXACT_LOGITS = 8
TRIAL_PREFIX = (20, 21, 22)
TRIAL_TEXTS = [(0, (23, 24, 25)), (0, (23, 26))]


class TriedModel:
    """A `model`, with the fastest `reader` and the fastest way to its logits that give its own results."""

    def __init__(self, model: PreTrainedModel, may_share: bool) -> None:
        self.model = model
        self.may_share = may_share

    @cached_property
    def reader(self) -> Reader:
        """One that shares prefixes, if all layers are self-attention and a trial gives the plain path's states."""
        decoder = self.model.get_decoder()
        with self._trying():
            _, expected = _trial(Reader(self.model))
            if not self.may_share:
                return Reader(self.model)
            usual_attention = decoder.get_correct_attn_implementation(None)
            decoder.set_attn_implementation(TREE_ATTENTION)
            with suppress(TypeError, ValueError, AttributeError, KeyError):  # Layers that do not take what it passes.
                tree, states = _trial(SharingReader(self.model))
                if len(tree.prefix_memory) == decoder.config.num_hidden_layers and _agree(states, expected):
                    return SharingReader(self.model)
        decoder.set_attn_implementation(usual_attention)
        notice("This model's layers cannot share a photo's work exactly, so each text takes a pass of all of them.")
        return Reader(self.model)

    def token_logits(self, states: Tensor) -> Tensor:
        """The scores [M, V] of the token after each of the last layer's `states` [M, H]."""
        return (self._head_logits(states) if self.head_is_last else self._model_logits(states)).float()

    @cached_property
    def head_is_last(self) -> bool:
        """False for a model that scales or caps its logits."""
        with self._trying():
            states = torch.linspace(-4, 4, self.model.get_output_embeddings().in_features, device=self.model.device)
            return _agree(self._head_logits(states[None]), self._model_logits(states[None]))

    def _head_logits(self, states: Tensor) -> Tensor:
        """In half precision close answers would round into ties, so the best few logits are taken again in fp32."""
        head = self.model.get_output_embeddings()
        logits = head(states.to(head.weight)).float()
        if head.weight.dtype == torch.float32:
            return logits
        best = logits.topk(min(EXACT_LOGITS, logits.shape[1])).indices
        exact = (head.weight[best].float() * states.float()[:, None]).sum(2)
        return logits.scatter(1, best, exact if head.bias is None else exact + head.bias[best])

    def _model_logits(self, states: Tensor) -> Tensor:
        """A pass over one token, whose head is given `states` instead."""
        head = self.model.get_output_embeddings()
        token = torch.tensor([TRIAL_PREFIX[:1]], device=self.model.device)
        with head.register_forward_pre_hook(lambda *_: states.to(head.weight)[None]):
            return self.model(input_ids=token, use_cache=False).logits[0]

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """In the weights' own precision and without dropout. A failure is the model's refusal."""
        decoder = self.model.get_decoder()
        was_training = decoder.training
        decoder.eval()
        try:
            with torch.no_grad(), torch.autocast(self.model.device.type, enabled=False), int8_matmuls(enabled=False):
                yield
        except Exception as error:
            if isinstance(error, UserError) or is_out_of_memory(error):
                raise
            place = f"{type(self.model).__name__} cannot be run on the device {self.model.device.type}"
            raise UserError(f"{place}. {type(error).__name__}: {first_line(error)}") from error
        finally:
            decoder.train(was_training)


def _trial(reader: Reader) -> tuple[Tree, Tensor]:
    """The tree and the states of two texts that share a beginning, after a prefix without an image."""
    ids = torch.tensor([TRIAL_PREFIX])
    tree = reader.start(PhotoPrefix({"input_ids": ids, "attention_mask": torch.ones_like(ids)}))
    return tree, reader.read([tree], TRIAL_TEXTS)[1]


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    tolerance = 1e-4 if theirs.dtype == torch.float32 else 0.05
    return bool((ours - theirs).float().norm() <= tolerance * theirs.float().norm())
