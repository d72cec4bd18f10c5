"""Answers as tokens, and prompts with an answer in their blank (equations 5 and 6).

Shape letters: N texts, T tokens, C answers, P tokens of the longest answer, V vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from sys import maxsize

import torch
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.backbones.batches import TextBatch
from mmf_dpt.backbones.processor import Processor
from mmf_dpt.modules.tensors import NO_INDEX, TensorGroup, pad_rows

# A prompt keeps room for an answer of so many tokens. A longer one gets what its prompt leaves, and costs no other.
RESERVED_TOKENS = 4


@dataclass(frozen=True)
class AnswerTokens(TensorGroup):
    """N answers as they stand in the blank."""

    ids: Tensor  # [N, P]
    lengths: Tensor  # [N]

    @classmethod
    def of(cls, processor: Processor, answers: Sequence[str]) -> "AnswerTokens":
        return cls.of_ids(processor.encode_answers(answers))

    @classmethod
    def of_ids(cls, answers: Sequence[Sequence[int]]) -> "AnswerTokens":
        return cls(pad_rows(answers), torch.tensor([len(ids) for ids in answers]))

    def cut_to(self, room: Tensor) -> "AnswerTokens":
        """Each answer's first `room` [N] tokens, padded only to the longest of those."""
        lengths = self.lengths.minimum(room)
        return AnswerTokens(self.ids[:, : int(lengths.max())], lengths)

    def after_each(self, earlier: "AnswerTokens | None", questions: int) -> "AnswerTokens":
        """For answers that are listed question by question: each question's `earlier` ones, and then its own."""
        if earlier is None:
            return self
        both = earlier.followed_by(self)
        parts = torch.arange(len(both.lengths), device=self.ids.device).split([len(earlier.lengths), len(self.lengths)])
        order = torch.cat([part.view(questions, -1) for part in parts], dim=1).flatten()
        return AnswerTokens(both.ids[order], both.lengths[order])

    def followed_by(self, others: "AnswerTokens") -> "AnswerTokens":
        longest = max(self.ids.shape[1], others.ids.shape[1])
        ids = [F.pad(part.ids, (0, longest - part.ids.shape[1])) for part in (self, others)]
        return AnswerTokens(torch.cat(ids), torch.cat([self.lengths, others.lengths]))


def answer_means(table: Tensor, processor: Processor, answers: Sequence[str]) -> Tensor:
    """For each answer, the mean [C, ...] of its tokens' rows in `table` [V, ...]."""
    encoded = processor.encode_answers(answers)
    ids = torch.tensor([token for answer in encoded for token in answer], device=table.device)
    starts = torch.tensor([0, *accumulate(map(len, encoded[:-1]))], device=table.device)
    means = F.embedding_bag(ids, table.reshape(len(table), -1), starts, mode="mean")
    return means.view(len(answers), *table.shape[1:])


def fill_blanks(prompts: TextBatch, rows: Tensor, answers: AnswerTokens, max_length: int = maxsize) -> TextBatch:
    """Equation 5: text n is prompt `rows[n]` with answer n's tokens in place of its mask.

    Its output position is the answer's first token. An answer that would make a text longer than `max_length` is cut.
    """
    prompt_lengths = prompts.mask[rows].sum(1)
    if answers.ids.shape[1] > RESERVED_TOKENS:
        answers = answers.cut_to(max_length - prompt_lengths + 1)
    blank = prompts.output_positions[rows]
    length = answers.lengths[:, None]
    width = prompts.ids.shape[1]
    longest = answers.ids.shape[1]

    position = torch.arange(min(width + longest - 1, max_length), device=rows.device)
    offset = position - blank
    in_answer = (offset >= 0) & (offset < length)
    answer_ids = answers.ids.gather(1, offset.clamp(0, longest - 1))

    # Where in the prompt each position comes from: what follows the blank moves right by the answer's extra tokens.
    shifted = (position - length + 1).maximum(blank)
    origin = torch.where(offset < 0, position, shifted).clamp(max=width - 1)
    mask = position < prompt_lengths[:, None] + length - 1
    return TextBatch(
        ids=torch.where(in_answer, answer_ids, prompts.ids[rows].gather(1, origin)),
        mask=mask,
        word_index=prompts.word_index[rows].gather(1, origin).masked_fill(~mask, NO_INDEX),
        question_index=prompts.question_index[rows],
        image_index=prompts.image_index[rows],
        output_positions=blank,
    )
