"""A model's answer to one question, with the scores that it was chosen by."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp

from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.dpt.likelihood import WrittenAnswer
from mmf_dpt.dpt.model import DptOutput
from mmf_dpt.dpt.rerank import NEVER
from mmf_dpt.errors import UserError
from mmf_dpt.model.batch import Batch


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


def decode_answers(batch: Batch, output: DptOutput, answers: Sequence[str], top_k: int) -> list[Answer]:
    """Each question's answer, with its `top_k` best candidates from the list `answers`."""
    require_top_k(top_k)
    decoded = []
    for row, (question, declaration) in enumerate(zip(batch.questions, batch.declarations, strict=True)):
        candidates = _ranked_candidates(output, row, answers, top_k)
        decoded.append(Answer(question, declaration, candidates[0].answer, candidates[:top_k]))
    return decoded


def _ranked_candidates(output: DptOutput, row: int, answers: Sequence[str], top_k: int) -> list[Candidate]:
    """The reranked answers by their score, and then at least `top_k` others by p1."""
    p1 = output.mlm_logits[row].float().softmax(0).tolist()
    scores = output.scores[row].tolist()
    p2: dict[int, float] = {}
    if output.candidates is not None and output.itm_logits is not None:
        p2 = dict(zip(output.candidates[row].tolist(), output.itm_logits[row].sigmoid().tolist(), strict=True))
    reranked = sorted(p2, key=lambda label: -scores[label])
    by_p1 = output.mlm_logits[row].sort(descending=True, stable=True).indices[: top_k + len(p2)].tolist()
    labels = reranked + [label for label in by_p1 if label not in p2]
    possible = [label for label in labels if output.mlm_logits[row, label] > NEVER]
    return [Candidate(answers[label], scores[label], p1[label], p2.get(label)) for label in possible]


def decode_written(batch: Batch, written: Sequence[Sequence[WrittenAnswer]], tokenizer: Tokenizer) -> list[Answer]:
    """Each question's answer, from those that a decoder wrote for it. Their p1 is a share of all possible texts."""
    decoded = []
    for question, declaration, answers in zip(batch.questions, batch.declarations, written, strict=True):
        candidates = []
        for answer in answers:
            p1 = exp(answer.log_likelihood)
            candidates.append(Candidate(tokenizer.decode(answer.tokens), p1, p1, None))
        decoded.append(Answer(question, declaration, candidates[0].answer, candidates))
    return decoded


def require_top_k(top_k: int) -> None:
    if top_k < 1:
        raise UserError(f"top_k must be at least 1, not {top_k}.")
