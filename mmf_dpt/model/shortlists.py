"""Each question's candidates with their named scores, for a model with a fitted combiner.

Its scores each propose their own candidates, in their own spellings. So a candidate is known by its answer's key.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import exp

import torch
from torch import Tensor

from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.dpt.choices import MOST_EXACT_CHOICES
from mmf_dpt.dpt.fitted_combiner import NamedScores, Proposed
from mmf_dpt.dpt.likelihood import WrittenAnswer
from mmf_dpt.dpt.model import DptOutput
from mmf_dpt.dpt.rerank import top_candidates
from mmf_dpt.dpt.scores import LISTED, P1, P2, PRETRAINED, SMALLEST_PROBABILITY, START
from mmf_dpt.model.answers import (
    FIRST_CHOICE,
    WRITTEN_ANSWER_WIDTH,
    AnswerNames,
    Candidate,
    candidate_of,
    require_finite_scores,
)
from mmf_dpt.model.batch import Batch
from mmf_dpt.model.confidence import Confidence, Evidence
from mmf_dpt.model.untrained import Untrained
from mmf_dpt.modules.tensors import NO_INDEX, length_mask

CANDIDATES_OF_A_SCORE = 8


@dataclass
class Shortlists:
    """The `scores` of some questions. Once the model's fits have run, START holds its final probabilities."""

    names: AnswerNames
    scores: list[NamedScores]
    choices: Sequence[Sequence[str]]  # Of each question.
    _tokens: dict[str, list[int]] = field(default_factory=dict)  # Of each candidate that is not listed.

    @classmethod
    def for_batch(cls, names: AnswerNames, batch: Batch) -> "Shortlists":
        count = len(batch.prompts.ids)
        return cls(names, [{} for _ in range(count)], batch.choices or [()] * count)

    def add_untrained(self, untrained: Untrained, batch: Batch, writes: bool) -> None:
        """Add the score PRETRAINED: of a question's own choices; else of its own words if it `writes`, or the list."""
        if writes and not all(self.choices):
            self._add_written(untrained.write(batch))
        if batch.choices or not writes:
            self.add_output(untrained.rank(batch), PRETRAINED, only_with_choices=writes)

    def _add_written(self, written: Sequence[Sequence[WrittenAnswer]]) -> None:
        require_finite_scores(torch.tensor([answer.log_likelihood for answers in written for answer in answers]))
        for row, answers in enumerate(written):
            keys = [self._key_of(row, [len(self.names.listed), *answer.tokens]) for answer in answers]
            self._add(row, PRETRAINED, keys, [exp(answer.log_likelihood) for answer in answers])

    def add_output(self, output: DptOutput, p1_name: str = P1, only_with_choices: bool = False) -> None:
        """Add p1 of the best answers, and each other score that `output` has of its candidates."""
        require_finite_scores(output.scores)
        counts = torch.tensor([MOST_EXACT_CHOICES if own else CANDIDATES_OF_A_SCORE for own in self.choices])
        if only_with_choices:
            counts *= torch.tensor(list(map(bool, self.choices)))
        labels = top_candidates(output.mlm_logits, int(counts.max()))
        is_kept = output.is_allowed.gather(1, labels) & length_mask(counts.to(labels.device), labels.shape[1])
        p1 = output.mlm_logits.float().softmax(1).gather(1, labels)
        self._add_tensor(p1_name, output, labels, p1, is_kept)
        if candidates := output.candidates:
            for name, scored in candidates.scores.items():
                if name != P1:
                    self._add_tensor(name, output, candidates.labels, scored.probabilities, scored.mask)

    def _add_tensor(self, name: str, output: DptOutput, labels: Tensor, values: Tensor, mask: Tensor) -> None:
        encoded = torch.stack([self.names.encode(output, column).reshape(len(column), -1) for column in labels.T], 1)
        for row, (answers, own_values, is_scored) in enumerate(
            zip(encoded.cpu(), values.cpu(), mask.cpu(), strict=True)
        ):
            keys = [self._key_of(row, answer) for answer in answers[is_scored].tolist()]
            if keys or name not in self.scores[row]:
                self._add(row, name, keys, own_values[is_scored].tolist())

    def _add(self, row: int, name: str, keys: Sequence[str], values: Sequence[float]) -> None:
        """Of two spellings of one answer, the likelier counts."""
        proposed: dict[str, float] = {}
        for key, value in zip(keys, values, strict=True):
            proposed[key] = max(value, proposed.get(key, 0.0))
        self.scores[row] = {**self.scores[row], name: proposed}

    def _key_of(self, row: int, encoded: Sequence[int]) -> str:
        """Of an answer as `AnswerNames.encode` gives it."""
        key = answer_key(self.names.text_of(encoded, self.choices[row]))
        if encoded[0] >= len(self.names.listed) and key not in self.names.label_by_key:
            self._tokens.setdefault(key, [token for token in encoded[1:] if token != NO_INDEX])
        return key

    def _encoded(self, row: int, key: str) -> list[int]:
        if own := self.choices[row]:
            label, tokens = FIRST_CHOICE - list(map(answer_key, own)).index(key), []
        else:
            label, tokens = self.names.label_by_key.get(key, len(self.names.listed)), self._tokens.get(key, [])
        return [label, *tokens, *[NO_INDEX] * (WRITTEN_ANSWER_WIDTH - len(tokens))]

    def best(self, name: str, count: int) -> Tensor:
        """Each question's `count` best answers by a score, as `AnswerNames.encode` gives them. The last may repeat."""
        ranked = [_ranked(scores[name]) for scores in self.scores]
        padded = [(keys + keys[-1:] * count)[:count] for keys in ranked]
        return torch.tensor([[self._encoded(row, key) for key in keys] for row, keys in enumerate(padded)])

    def outputs(self, confidence: Confidence, count: int) -> dict[str, Tensor]:
        """The tensors that metrics read, by name, with a shortlist of `count` answers. They give no loss."""
        ranked = self.best(START, count)
        outputs = {"answer": ranked[:, 0], "shortlist": ranked, "scores": self._listed_probabilities()}
        outputs["mlm_answer"] = self.best(P1 if P1 in self.scores[0] else PRETRAINED, 1)[:, 0]
        if PRETRAINED in self.scores[0]:
            outputs["untrained_answer"] = self.best(PRETRAINED, 1)[:, 0]
        return outputs | confidence.outputs(self.evidence())

    def _listed_probabilities(self) -> Tensor:
        """The final probabilities [B, C] of the listed answers."""
        probabilities = torch.zeros(len(self.scores), len(self.names.listed))
        for row, scores in zip(probabilities.numpy(), self.scores, strict=True):
            for key in scores[START].keys() & self.names.label_by_key.keys():
                row[self.names.label_by_key[key]] = scores[START][key]
        return probabilities

    def evidence(self) -> Tensor:
        return evidence_in([scores[START] for scores in self.scores], list(map(bool, self.choices)))

    def candidates(self, row: int, top_k: int) -> list[Candidate]:
        """One question's best. Their p1 is the tuned model's if that counts, and else the pretrained one's."""
        scores = self.scores[row]
        shown = [name for name in scores if name not in (START, LISTED, P2)]
        p1 = scores[P1] if P1 in scores else scores[PRETRAINED]
        candidates = []
        for key in _ranked(scores[START])[:top_k]:
            values = {name: scores[name].get(key, 0.0) for name in shown} | {P1: p1.get(key, 0.0)}
            if key in scores.get(P2, ()):
                values[P2] = scores[P2][key]
            text = self.names.text_of(self._encoded(row, key), self.choices[row])
            candidates.append(candidate_of(text, scores[START][key], values))
        return candidates


def evidence_in(proposed: Sequence[Proposed], has_choices: Sequence[bool]) -> Tensor:
    """What a `Confidence` reads: the log-odds of each question's best probability, in the place of p1's.

    One of a question's own choices is right, so its probability is its share among those.
    """
    totals = [sum(each.values()) if is_closed else 1 for each, is_closed in zip(proposed, has_choices, strict=True)]
    best = torch.tensor([max(each.values()) for each in proposed]) / torch.tensor(totals)
    zeros = torch.zeros_like(best)
    return Evidence(best.logit(SMALLEST_PROBABILITY), zeros, zeros, torch.tensor(has_choices).float()).stack()


def _ranked(proposed: Proposed) -> list[str]:
    return sorted(proposed, key=proposed.__getitem__, reverse=True)
