"""Prompts in BERT's frame: `[CLS] question Answer: declaration [SEP]`, the DPT paper's equation 1."""

from collections.abc import Sequence
from typing import TypedDict

import torch

from mmf_dpt.backbones.batches import TextBatch
from mmf_dpt.backbones.tokenizer import Encoding, Tokenizer
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.errors import UserError
from mmf_dpt.modules.tensors import NO_INDEX, length_mask, pad_rows

# Table 2's prompts, and the declaration without its question.
FORMS = ("declaration", "declaration_only", "mask", "dynamic")
DYNAMIC_TOKENS = 16


class Prompt(TypedDict):
    """One tokenized prompt."""

    ids: list[int]
    word_index: list[int]  # Which word of the question each token is from; NO_INDEX outside the question.
    blank: int  # The position of [MASK]; 0 in the baseline's prompt, which has none.


class PromptBuilder:
    """Builds prompts that still fit the backbone with `answer_length` tokens in place of the mask.

    With `ends_question`, a [SEP] stands between a question and what follows it.
    """

    def __init__(
        self, tokenizer: Tokenizer, answer_length: int, form: str = "declaration", ends_question: bool = False
    ) -> None:
        self.tokenizer = tokenizer
        self.form = form
        self._cue = [] if form == "declaration_only" else tokenizer.encode([" Answer:"])[0].ids
        if ends_question and self._cue:
            self._cue = [tokenizer.sep_id, *self._cue]
        if form == "dynamic":
            self._cue += range(tokenizer.size, tokenizer.size + DYNAMIC_TOKENS)
        self._room = tokenizer.max_length - 2 - len(self._cue) - answer_length
        if self._room < 1:
            raise UserError(
                f"An answer of {answer_length} tokens leaves a question no room "
                f"in the {tokenizer.max_length} that the backbone reads."
            )

    def plain(self, questions: Sequence[str]) -> list[Prompt]:
        """The baseline's `[CLS] question [SEP]`."""
        room = self.tokenizer.max_length - 2
        return [self._frame(question, room, [], None) for question in self.tokenizer.encode(questions)]

    def declared(self, questions: Sequence[str], declarations: Sequence[str]) -> list[Prompt]:
        """Each question with its declaration, which has one [MASK]."""
        if self.form == "declaration_only":
            questions = [""] * len(questions)
        else:
            declarations = [f" {declaration}" for declaration in declarations]
        halves = [split_at_mask(declaration) for declaration in declarations]
        encoded_questions = self.tokenizer.encode(questions)
        before_masks = self.tokenizer.encode([before for before, _ in halves])
        after_masks = self.tokenizer.encode([after for _, after in halves])
        parts = zip(encoded_questions, before_masks, after_masks, strict=True)
        return [self._truncate(question, before.ids, after.ids) for question, before, after in parts]

    def _truncate(self, question: Encoding, before: list[int], after: list[int]) -> Prompt:
        """Shorten the longer of question and declaration: the first from its end, the second towards its mask."""
        question_length, _ = _share(self._room, len(question.ids), len(before) + len(after))
        left, right = _share(self._room - question_length, len(before), len(after))
        lead = self._cue + before[len(before) - left :]
        return self._frame(question, question_length, [*lead, self.tokenizer.mask_id, *after[:right]], len(lead))

    def _frame(self, question: Encoding, length: int, rest: list[int], blank: int | None) -> Prompt:
        """[CLS], the first `length` tokens of the question, `rest` with its mask at `blank`, and [SEP]."""
        start = [self.tokenizer.cls_id, *question.ids[:length]]
        return Prompt(
            ids=[*start, *rest, self.tokenizer.sep_id],
            word_index=[NO_INDEX, *question.words[:length], *[NO_INDEX] * (len(rest) + 1)],
            blank=0 if blank is None else len(start) + blank,
        )


def split_at_mask(declaration: str) -> list[str]:
    """The text before the declaration's one [MASK], and the text after it."""
    if declaration.count(MASK) != 1:
        raise UserError(f"A declaration needs exactly one {MASK}, unlike '{declaration.strip()}'.")
    return declaration.split(MASK)


def _share(room: int, first: int, second: int) -> tuple[int, int]:
    """How much of two lengths fits into `room`, when the longer one gives way first."""
    kept = min(first, max(room - second, (room + 1) // 2))
    return kept, min(second, room - kept)


def batch_prompts(prompts: Sequence[Prompt], image_index: Sequence[int] | None = None) -> TextBatch:
    """Padded prompts, each with its blank as its output position. By default prompt n is about image n."""
    ids = pad_rows([prompt["ids"] for prompt in prompts])
    lengths = torch.tensor([len(prompt["ids"]) for prompt in prompts])
    question_index = torch.arange(len(prompts))
    return TextBatch(
        ids=ids,
        mask=length_mask(lengths, ids.shape[1]),
        word_index=pad_rows([prompt["word_index"] for prompt in prompts], NO_INDEX),
        question_index=question_index,
        image_index=question_index if image_index is None else torch.tensor(image_index),
        output_positions=torch.tensor([[prompt["blank"]] for prompt in prompts]),
    )
