"""The textual input: `[CLS] question Answer: declaration [SEP]` (equation 1), and the same filled in (6).

Shape letters: B questions, N texts, T tokens, C answers, P tokens of the longest answer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import torch
from torch import Tensor

from mmf_dpt.backbones.batching import length_mask, pad_rows
from mmf_dpt.backbones.interface import NO_INDEX, TextBatch, masked_mean
from mmf_dpt.backbones.tokenizer import Pieces, Tokenizer
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.errors import UserError

# Table 2's prompts, and the declaration without its question.
FORMS = ("declaration", "declaration_only", "mask", "dynamic")
DYNAMIC_TOKENS = 16


class Prompt(TypedDict):
    ids: list[int]
    word_index: list[int]
    blank: int  # The position of [MASK]; 0 in the baseline's prompt, which has none.


@dataclass(frozen=True)
class AnswerTokens:
    ids: Tensor  # [N, P]
    lengths: Tensor  # [N]


def answer_tokens(tokenizer: Tokenizer, answers: Sequence[str]) -> list[list[int]]:
    return [pieces.ids or [tokenizer.unknown_id] for pieces in tokenizer.encode(answers)]


def batch_answers(tokenizer: Tokenizer, answers: Sequence[str]) -> AnswerTokens:
    tokens = answer_tokens(tokenizer, answers)
    return AnswerTokens(pad_rows(tokens), torch.tensor([len(row) for row in tokens]))


def answer_means(table: Tensor, tokenizer: Tokenizer, answers: Sequence[str]) -> Tensor:
    """For each answer, the mean [C, ...] of its tokens' rows in `table` [V, ...]."""
    tokens = batch_answers(tokenizer, answers)
    ids, lengths = tokens.ids.to(table.device), tokens.lengths.to(table.device)
    return masked_mean(table[ids], length_mask(lengths, ids.shape[1]))


class PromptBuilder:
    """Builds prompts that still fit the backbone with `answer_length` tokens in place of the mask."""

    def __init__(self, tokenizer: Tokenizer, answer_length: int, form: str = "declaration") -> None:
        self.tokenizer, self.form = tokenizer, form
        self._cue = [] if form == "declaration_only" else tokenizer.encode(["Answer:"])[0].ids
        if form == "dynamic":
            self._cue += range(tokenizer.size, tokenizer.size + DYNAMIC_TOKENS)
        self._room = tokenizer.max_length - 2 - len(self._cue) - answer_length
        if self._room < 1:
            raise UserError(
                f"The longest answer has {answer_length} tokens, which leaves a question no room "
                f"in the {tokenizer.max_length} that the backbone reads."
            )

    def plain(self, questions: Sequence[str]) -> list[Prompt]:
        """The baseline's `[CLS] question [SEP]`."""
        room = self.tokenizer.max_length - 2
        return [self._frame(question, room, [], None) for question in self.tokenizer.encode(questions)]

    def declared(self, questions: Sequence[str], declarations: Sequence[str]) -> list[Prompt]:
        if self.form == "declaration_only":
            questions = [""] * len(questions)
        halves = [declaration.split(MASK) for declaration in declarations]
        for declaration, parts in zip(declarations, halves, strict=True):
            if len(parts) != 2:
                raise UserError(f"A declaration needs exactly one {MASK}, unlike '{declaration}'.")
        columns = [self.tokenizer.encode(texts) for texts in (questions, *zip(*halves, strict=True))]
        return [self._fit(question, before.ids, after.ids) for question, before, after in zip(*columns, strict=True)]

    def _fit(self, question: Pieces, before: list[int], after: list[int]) -> Prompt:
        """Shorten the longer of question and declaration: the first from its end, the second towards its mask."""
        kept, _ = _share(self._room, len(question.ids), len(before) + len(after))
        left, right = _share(self._room - kept, len(before), len(after))
        lead = self._cue + before[len(before) - left :]
        return self._frame(question, kept, [*lead, self.tokenizer.mask_id, *after[:right]], len(lead))

    def _frame(self, question: Pieces, kept: int, rest: list[int], blank: int | None) -> Prompt:
        head = [self.tokenizer.start_id, *question.ids[:kept]]
        return Prompt(
            ids=[*head, *rest, self.tokenizer.end_id],
            word_index=[NO_INDEX, *question.words[:kept], *[NO_INDEX] * (len(rest) + 1)],
            blank=0 if blank is None else len(head) + blank,
        )


def _share(room: int, first: int, second: int) -> tuple[int, int]:
    """How much of two lengths fits into `room`, when the longer one gives way first."""
    kept = min(first, max(room - second, (room + 1) // 2))
    return kept, min(second, room - kept)


def batch_prompts(prompts: Sequence[Prompt]) -> TextBatch:
    """Prompt b is read against image b, and asks for the state of its blank."""
    ids = pad_rows([prompt["ids"] for prompt in prompts])
    return TextBatch(
        ids=ids,
        mask=length_mask(torch.tensor([len(prompt["ids"]) for prompt in prompts]), ids.shape[1]),
        word_index=pad_rows([prompt["word_index"] for prompt in prompts], NO_INDEX),
        image_index=torch.arange(len(prompts)),
        asked=torch.tensor([[prompt["blank"]] for prompt in prompts]),
    )


def fill_blanks(prompts: TextBatch, rows: Tensor, answers: AnswerTokens) -> TextBatch:
    """Equation 5: text n is prompt `rows[n]` with all of answer n's tokens in place of its mask.

    The token asked for is the answer's first.
    """
    blank, length = prompts.asked[rows], answers.lengths[:, None]
    width, longest = prompts.ids.shape[1], answers.ids.shape[1]
    position = torch.arange(width + longest - 1, device=rows.device)
    offset = position - blank
    origin = torch.where(offset < 0, position, (position - length + 1).maximum(blank)).clamp(max=width - 1)
    filler = answers.ids.gather(1, offset.clamp(0, longest - 1))
    mask = position < prompts.mask[rows].sum(1, keepdim=True) + length - 1
    return TextBatch(
        ids=torch.where((offset >= 0) & (offset < length), filler, prompts.ids[rows].gather(1, origin)),
        mask=mask,
        word_index=prompts.word_index[rows].gather(1, origin).masked_fill(~mask, NO_INDEX),
        image_index=prompts.image_index[rows],
        asked=blank,
    )
