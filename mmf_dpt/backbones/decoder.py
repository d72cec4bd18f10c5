"""A backbone's own decoder, which writes an answer token by token.

Shape letters: N texts, M answers that are being written, P tokens, H hidden size, V vocabulary.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor, nn

from mmf_dpt.backbones.batches import BackboneOutput
from mmf_dpt.modules.packing import Packing


@dataclass(frozen=True)
class Hypotheses:
    """M unfinished answers of equal length. A decoder subclasses it to keep their keys and values."""

    states: Tensor  # [M, H]: the decoder's last state, from which the next token is predicted
    text_index: Tensor  # [M]: which of the N texts each answers


Output = TypeVar("Output", bound=BackboneOutput)
Written = TypeVar("Written", bound=Hypotheses)


class AnswerDecoder(nn.Module, ABC, Generic[Output, Written]):
    """An answer is the tokens that the processor's `encode_replies` gives, and then `end_id`."""

    end_id: int
    other_end_ids: Sequence[int] = ()  # At which an answer in its own words ends too.
    answer_floor = 0.0  # A free answer is not written if its first token is under this share of the likeliest.

    @property
    def end_ids(self) -> list[int]:
        return [self.end_id, *self.other_end_ids]

    @abstractmethod
    def start(self, output: Output) -> Written:
        """An empty answer to each of the N texts for which the backbone gave `output`."""

    @abstractmethod
    def extend(self, hypotheses: Written, parents: Tensor, tokens: Tensor) -> Written:
        """New hypotheses: number m is number `parents[m]` of `hypotheses`, followed by `tokens[m]`."""

    @abstractmethod
    def teacher_forced(self, output: Output, text_index: Tensor, tokens: Tensor, packing: Packing) -> Tensor:
        """In one pass, the state before each of the `tokens` [M, P] of whole answers to the texts `text_index` [M].

        The states are packed by `packing`, which leaves out the padding.
        """

    @abstractmethod
    def token_logits(self, states: Tensor) -> Tensor:
        """The scores [M, V] of the token that follows each of `states` [M, H]."""
