"""A run's table of every scored question, and what it tells about the model's confidence and its errors."""

import csv
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.data.questions.matching import Rule, accepted_answers, answer_key
from mmf_dpt.data.sheets.writing import write_sheet
from mmf_dpt.files.runs import SCORED_FILE
from mmf_dpt.files.tables import Row

COLUMNS = ("id", "image", "question", "truth", "answer", "confidence", "correct", "error")
CALIBRATION_BINS = 10

# Why an answer was wrong. K is the number of candidates.
UNLISTED = "cannot give that answer"
UNWRITTEN = "not listed, and not written"
NOT_A_CANDIDATE = "not among the K"
OUTRANKED = "among the K, but not first"
RERANKED_AWAY = "reranked away"
ERRORS = (UNLISTED, UNWRITTEN, NOT_A_CANDIDATE, OUTRANKED, RERANKED_AWAY)


def scored_row(
    row: Row,
    answer: str,
    confidence: float,
    candidates: Sequence[str],
    listed: Collection[str],
    writes: bool,
    rule: Rule,
) -> dict[str, Any]:
    """One question's row. `candidates` are the best K by p1, and `listed` the keys of all answers."""
    score = rule(row, answer)
    return {
        "id": row["id"],
        "image": row["image_id"],
        "question": row["question"],
        "truth": " | ".join(accepted_answers(row)),
        "answer": answer,
        "confidence": round(confidence, 4),
        "correct": score_cell(score),
        "error": "" if score else _error(row, candidates, listed, writes, rule),
    }


def score_cell(score: float) -> float:
    """1, 0, or VQA's share between them."""
    return int(score) if score in (0, 1) else round(score, 4)


def _error(row: Row, candidates: Sequence[str], listed: Collection[str], writes: bool, rule: Rule) -> str:
    are_right = [rule(row, candidate) > 0 for candidate in candidates]
    if any(are_right):
        return RERANKED_AWAY if are_right[0] else OUTRANKED
    if row.get("choices") or any(answer_key(truth) in listed for truth in row["answers"] or accepted_answers(row)):
        return NOT_A_CANDIDATE
    return UNWRITTEN if writes else UNLISTED


def write_scored(folder: Path, rows: Callable[[], Iterable[Mapping[str, Any]]]) -> None:
    """Confidences that are not calibrated get a column that says so."""
    columns = COLUMNS if all(row["calibrated"] for row in rows()) else (*COLUMNS, "calibrated")
    write_sheet(folder / SCORED_FILE, columns, ([row[name] for name in columns] for row in rows()))


def read_scored(folder: Path) -> list[dict[str, str]]:
    """A run of release 1, or of one of MMF's models, has none."""
    if not (folder / SCORED_FILE).is_file():
        return []
    with (folder / SCORED_FILE).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@dataclass(frozen=True)
class Reliability:
    """How well confidences tell right answers from wrong ones, in percent."""

    calibration_error: float  # The expected one, over ten bins of equal width.
    surest_third: float  # Its accuracy.
    accuracy_by_coverage: NDArray[np.float64]  # Entry n is the accuracy of the surest n + 1 answers.

    @classmethod
    def of(cls, confidences: NDArray[np.float64], soft_scores: NDArray[np.float64]) -> "Reliability":
        bins = np.minimum(confidences * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        gaps = np.bincount(bins, weights=confidences - soft_scores)
        surest_first = soft_scores[np.argsort(-confidences, kind="stable")]
        by_coverage = 100 * surest_first.cumsum() / np.arange(1, len(surest_first) + 1)
        third = max(len(surest_first) // 3, 1)
        return cls(float(100 * np.abs(gaps).sum() / len(bins)), float(by_coverage[third - 1]), by_coverage)
