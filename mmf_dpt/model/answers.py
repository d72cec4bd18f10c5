"""A model's answer to one question, with the scores that it was chosen by."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan

import torch
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.dpt.likelihood import LONGEST_WRITTEN_ANSWER
from mmf_dpt.dpt.model import DptOutput
from mmf_dpt.dpt.rerank import NEVER
from mmf_dpt.errors import UserError
from mmf_dpt.model.batch import Batch
from mmf_dpt.model.confidence import Confidence, evidence_of
from mmf_dpt.modules.tensors import NO_INDEX, length_mask

# Spelled for the blank, an answer may take more tokens than the decoder wrote.
WRITTEN_ANSWER_WIDTH = 4 * LONGEST_WRITTEN_ANSWER


@dataclass(frozen=True)
class Candidate:
    """One possible answer and its scores."""

    answer: str
    score: float  # mlm + itm
    mlm: float  # p1
    itm: float | None  # p2. None for an answer that was not reranked.


@dataclass(frozen=True)
class Answer:
    """The answer to one question, and the candidates for it."""

    question: str
    declaration: str | None  # None where the model's prompt has none.
    answer: str
    candidates: list[Candidate]  # The best first.
    confidence: float = nan  # The chance that `answer` is right, from 0 to 1.
    calibrated: bool = False  # If not, the confidence is only the answer's p1.


@dataclass(frozen=True)
class AnswerNames:
    """Turns a model's choices into text: an answer of the list `listed`, or one that its decoder wrote.

    An answer is spelled as it is `in_table`, the user's table that is being answered, and else as it is listed.
    """

    listed: Sequence[str]
    tokenizer: Tokenizer
    in_table: Sequence[str] = ()

    def spell(self, answer: str) -> str:
        """The user's spelling of `answer`. A decoder may be unable to write it, as with "café" in lower-case ASCII."""
        key = answer_key(answer)
        if answer in self._listed_set or key in self._table_by_key:
            return self._table_by_key.get(key, answer)
        return self._written_by_key.get(key, answer)

    @cached_property
    def _listed_set(self) -> set[str]:
        return set(self.listed)

    @cached_property
    def _table_by_key(self) -> dict[str, str]:
        return {answer_key(answer): answer for answer in reversed(self.in_table)}

    @cached_property
    def _written_by_key(self) -> dict[str, str]:
        """By its own key, each listed answer; and by what the decoder makes of it, each that no other comes out as."""
        known = {answer_key(answer): answer for answer in reversed(self.listed)} | self._table_by_key
        meant = defaultdict(list)
        for answer, encoding in zip(known.values(), self.tokenizer.encode(list(known.values())), strict=True):
            if self.tokenizer.unk_id not in encoding.ids:
                meant[answer_key(self.tokenizer.decode(encoding.ids))].append(answer)
        return {key: answers[0] for key, answers in meant.items() if len(answers) == 1} | known

    def encode(self, output: DptOutput, labels: Tensor) -> Tensor:
        """One answer [B] of each question's, in a form that can be gathered over batches.

        That is its label, unless the model writes answers. Then it is a row: the label, and a written answer's tokens.
        """
        if output.written is None:
            return labels
        questions = torch.arange(len(labels), device=labels.device)
        written_for_each = len(output.written.lengths) // len(labels)
        rows = questions * written_for_each + (labels - len(self.listed)).clamp(min=0)
        ids = output.written.ids[rows]
        ids = ids.masked_fill(~length_mask(output.written.lengths[rows], ids.shape[1]), NO_INDEX)
        ids = F.pad(ids, (0, WRITTEN_ANSWER_WIDTH - ids.shape[1]), value=NO_INDEX)
        return torch.cat([labels[:, None], ids], dim=1)

    def decode(self, encoded: Tensor) -> list[str]:
        """The texts of what `encode` gave."""
        texts = []
        for label, *ids in encoded.reshape(len(encoded), -1).tolist():
            is_listed = label < len(self.listed)
            text = self.listed[label] if is_listed else self.tokenizer.decode([i for i in ids if i != NO_INDEX])
            texts.append(self.spell(text))
        return texts


def require_finite_scores(scores: Tensor) -> None:
    """Refuse scores that are NaN, of which the first answer would pass for the best."""
    if scores.isnan().any():
        raise UserError("The model's scores are not numbers. Its training has diverged, or its precision overflows.")


def decode_answers(
    batch: Batch, output: DptOutput, names: AnswerNames, confidence: Confidence, top_k: int
) -> list[Answer]:
    """Each question's answer, with its `top_k` best candidates."""
    if top_k < 1:
        raise UserError(f"top_k must be at least 1, not {top_k}.")
    require_finite_scores(output.scores)
    rankings = torch.stack([_ranking(output, row, top_k) for row in range(len(batch.questions))])
    texts = zip(*(names.decode(names.encode(output, labels)) for labels in rankings.T), strict=True)
    chances = confidence(evidence_of(output)).tolist()
    decoded = []
    for row, answers in enumerate(texts):
        candidates = _candidates(output, row, rankings[row].tolist(), answers)
        answer = Answer(
            question=batch.questions[row],
            declaration=batch.declarations[row],
            answer=candidates[0].answer,
            candidates=candidates,
            confidence=chances[row],
            calibrated=confidence.is_calibrated,
        )
        decoded.append(answer)
    return decoded


def _ranking(output: DptOutput, row: int, top_k: int) -> Tensor:
    """The labels of one question's `top_k` best answers: the reranked by their score, and then the others by p1."""
    by_p1 = output.mlm_logits[row].sort(descending=True, stable=True).indices
    if output.candidates is None:
        return by_p1[:top_k]
    candidates = output.candidates[row]
    reranked = candidates[output.scores[row, candidates].sort(descending=True, stable=True).indices]
    return torch.cat([reranked, by_p1[~torch.isin(by_p1, candidates)]])[:top_k]


def _candidates(output: DptOutput, row: int, labels: Sequence[int], answers: Sequence[str]) -> list[Candidate]:
    """One question's `answers` with their scores, less those that the model may not give."""
    logits = output.mlm_logits[row].float()
    p1 = logits.softmax(0)
    p2: dict[int, float] = {}
    if output.candidates is not None and output.itm_logits is not None:
        had_a_pass = output.itm_logits[row] != NEVER
        verified = output.candidates[row, had_a_pass].tolist()
        p2 = dict(zip(verified, output.itm_logits[row, had_a_pass].sigmoid().tolist(), strict=True))
    return [
        Candidate(answer, output.scores[row, label].item(), p1[label].item(), p2.get(label))
        for label, answer in zip(labels, answers, strict=True)
        if logits[label] > NEVER
    ]
