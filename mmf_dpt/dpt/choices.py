"""Questions that carry their own choices, which are then their only candidates.

Shape letters: B questions, C listed answers, W written ones for each question, N choices, U distinct ones of a batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.modules.tensors import NO_INDEX, pad_rows

# A question with up to so many has each read to its end, and verified. Of more, a beam search finds the likeliest.
MOST_EXACT_CHOICES = 16


def in_fixed_order(choices: Sequence[str] | None) -> tuple[str, ...]:
    """The distinct choices by their keys, so that the order in which they were given can change nothing."""
    by_key = {answer_key(choice): choice for choice in sorted(choices or (), reverse=True)}
    return tuple(by_key[key] for key in sorted(by_key))


@dataclass(frozen=True)
class Choices:
    """Each of B questions' own choices. One without has none."""

    texts: Sequence[str]  # [U]
    index: Tensor  # [B, N]: into `texts`, or NO_INDEX
    listed: Tensor  # [B, N]: each one's label in the answer list, or NO_INDEX

    @classmethod
    def of(cls, choices: Sequence[Sequence[str]], label_by_key: Mapping[str, int], device: torch.device) -> "Choices":
        places: dict[str, int] = {}
        index = [[places.setdefault(choice, len(places)) for choice in own] for own in choices]
        listed = [[label_by_key.get(answer_key(choice), NO_INDEX) for choice in own] for own in choices]
        return cls(list(places), pad_rows(index, NO_INDEX).to(device), pad_rows(listed, NO_INDEX).to(device))

    @property
    def mask(self) -> Tensor:
        """[B, N]"""
        return self.index != NO_INDEX

    @property
    def has_any(self) -> Tensor:
        """[B]"""
        return self.mask.any(1)

    def labels(self, first_unlisted: int) -> Tensor:
        """[B, N]: a choice that is not listed, and any padding, gets a column of its own from `first_unlisted` on."""
        own = first_unlisted + torch.arange(self.index.shape[1], device=self.index.device)
        return torch.where(self.listed == NO_INDEX, own, self.listed)

    def spread(self, others: Tensor, values: Tensor, fill: float) -> Tensor:
        """[B, C + W + N]: a question's `values` [B, N] under its labels. One without choices keeps its `others`."""
        kept = F.pad(others.masked_fill(self.has_any[:, None], fill), (0, values.shape[1]), value=fill)
        return kept.scatter(1, self.labels(others.shape[1]), values.to(kept.dtype).masked_fill(~self.mask, fill))
