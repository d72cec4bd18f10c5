"""A model's answer to one question, with the scores that it was chosen by."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.questions.matching import answer_key, labels_by_key
from mmf_dpt.dpt.likelihood import LONGEST_WRITTEN_ANSWER
from mmf_dpt.dpt.model import DptOutput
from mmf_dpt.dpt.scores import P1, P2
from mmf_dpt.errors import UserError
from mmf_dpt.model.batch import Batch, OwnChoices
from mmf_dpt.model.confidence import Confidence
from mmf_dpt.modules.tensors import NO_INDEX, length_mask

# Spelled for the blank, an answer may take more tokens than the decoder wrote.
WRITTEN_ANSWER_WIDTH = 4 * LONGEST_WRITTEN_ANSWER
FIRST_CHOICE = -2


@dataclass(frozen=True)
class Candidate:
    """One possible answer and its scores."""

    answer: str
    score: float  # The total that ranks it: p1 + p2 and any other score, or a fitted combiner's probability.
    mlm: float  # p1
    itm: float | None  # p2. None for an answer that was not reranked.


@dataclass(frozen=True)
class OwnScoredCandidate(Candidate):
    """A candidate that has other scores too: the user's, the pretrained model's or the fitted head's."""

    own_scores: dict[str, float]


@dataclass(frozen=True)
class Answer:
    """The answer to one question, and the candidates for it."""

    question: str
    declaration: str | None  # None where the model's prompt has none.
    answer: str
    candidates: list[Candidate]  # The best first.
    confidence: float = nan  # The chance that `answer` is right, from 0 to 1.
    calibrated: bool = False  # If not, the confidence is only the answer's p1.

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Answer":
        """From what `asdict` gave."""
        candidates = [
            (OwnScoredCandidate if "own_scores" in each else Candidate)(**each) for each in fields["candidates"]
        ]
        return cls(**{**fields, "candidates": candidates})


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
    def label_by_key(self) -> dict[str, int]:
        """The first listed answer with each key."""
        return labels_by_key(self.listed)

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
        A question's own choice n has the label FIRST_CHOICE - n.
        """
        codes = labels
        if output.choices is not None:
            is_chosen, place = (output.choices == labels[:, None]).max(1)
            codes = torch.where(is_chosen, FIRST_CHOICE - place, labels)
        if not (output.has_own_words and output.written):
            return codes if output.choices is None else torch.where(codes < len(self.listed), codes, 0)
        questions = torch.arange(len(labels), device=labels.device)
        written_for_each = len(output.written.lengths) // len(labels)
        rows = questions * written_for_each + (labels - len(self.listed)).clamp(min=0)
        ids = output.written.ids[rows]
        ids = ids.masked_fill(~length_mask(output.written.lengths[rows], ids.shape[1]), NO_INDEX)
        ids = F.pad(ids, (0, WRITTEN_ANSWER_WIDTH - ids.shape[1]), value=NO_INDEX)
        return torch.cat([codes[:, None], ids], dim=1)

    def texts(self, output: DptOutput, labels: Tensor, choices: OwnChoices = ()) -> list[tuple[str, ...]]:
        """The texts of each question's answers `labels` [B, K]."""
        return list(zip(*(self.decode(self.encode(output, column), choices) for column in labels.T), strict=True))

    def decode(self, encoded: Tensor, choices: OwnChoices = ()) -> list[str]:
        """The texts of what `encode` gave for some questions, with each one's `choices` if any has some."""
        answers = encoded.reshape(len(encoded), -1).tolist()
        return [self.text_of(answer, own) for answer, own in zip(answers, choices or [()] * len(answers), strict=True)]

    def text_of(self, encoded: Sequence[int], choices: Sequence[str] = ()) -> str:
        """From a label, and the tokens of an answer that is not listed."""
        label, *ids = encoded
        if label <= FIRST_CHOICE:
            return choices[FIRST_CHOICE - label]
        is_listed = label < len(self.listed)
        return self.spell(self.listed[label] if is_listed else self.tokenizer.decode([i for i in ids if i != NO_INDEX]))


def require_finite_scores(scores: Tensor) -> None:
    """Refuse scores that are NaN, of which the first answer would pass for the best."""
    if scores.isnan().any():
        raise UserError("The model's scores are not numbers. Its training has diverged, or its precision overflows.")


def best_candidates(output: DptOutput, names: AnswerNames, choices: OwnChoices, top_k: int) -> list[list[Candidate]]:
    """Each question's `top_k` best."""
    require_finite_scores(output.scores)
    rankings = torch.stack([_ranking(output, row, top_k) for row in range(len(output.scores))])
    texts = names.texts(output, rankings, choices)
    return [_candidates(output, row, rankings[row].tolist(), answers) for row, answers in enumerate(texts)]


def answers_of(
    batch: Batch, candidates: Sequence[list[Candidate]], evidence: Tensor, confidence: Confidence
) -> list[Answer]:
    """Each question's answer, which is the first of its `candidates`."""
    columns = (
        batch.questions,
        batch.declarations,
        candidates,
        confidence(evidence).tolist(),
        confidence.covers(evidence).tolist(),
    )
    return [
        Answer(question, declaration, best[0].answer, best, chance, is_calibrated)
        for question, declaration, best, chance, is_calibrated in zip(*columns, strict=True)
    ]


def _ranking(output: DptOutput, row: int, top_k: int) -> Tensor:
    """The labels of one question's `top_k` best answers: the reranked by their score, and then the others by p1."""
    by_p1 = output.mlm_logits[row].sort(descending=True, stable=True).indices
    if output.candidates is None:
        return by_p1[:top_k]
    candidates = output.candidates.labels[row, output.candidates.is_allowed[row]]
    reranked = candidates[output.scores[row, candidates].sort(descending=True, stable=True).indices]
    return torch.cat([reranked, by_p1[~torch.isin(by_p1, candidates)]])[:top_k]


def _candidates(output: DptOutput, row: int, labels: Sequence[int], answers: Sequence[str]) -> list[Candidate]:
    """One question's `answers` with their scores, less those that the model may not give."""
    p1 = output.mlm_logits[row].float().softmax(0)
    scores = {label: {P1: p1[label].item()} for label in labels if output.is_allowed[row, label]}
    if candidates := output.candidates:
        ranks = {label: rank for rank, label in enumerate(candidates.labels[row].tolist())}
        for name, scored in candidates.scores.items():
            probabilities, mask = scored.probabilities[row].tolist(), scored.mask[row].tolist()
            for label in scores.keys() & ranks.keys():
                if mask[ranks[label]]:
                    scores[label][name] = probabilities[ranks[label]]
    return [
        candidate_of(answer, output.scores[row, label].item(), scores[label])
        for label, answer in zip(labels, answers, strict=True)
        if label in scores
    ]


def candidate_of(answer: str, total: float, scores: Mapping[str, float]) -> Candidate:
    """From its `scores` by name."""
    own = {name: value for name, value in scores.items() if name not in (P1, P2)}
    fields = (answer, total, scores[P1], scores.get(P2))
    return OwnScoredCandidate(*fields, own) if own else Candidate(*fields)
