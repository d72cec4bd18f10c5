"""Why a run's answers were wrong, and how well its confidence knew it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.files.tables import Row
from mmf_dpt.report.runs import Run
from mmf_dpt.scoring.scored import ERRORS, Reliability

SHOWN_CONFUSIONS = 10
SHOWN_MISTAKES = 20


@dataclass(frozen=True)
class Mistake:
    """One wrong answer."""

    row: Row
    answer: str
    confidence: float
    error: str


@dataclass(frozen=True)
class ErrorAnalysis:
    """Of one run. Without its scored.csv, only the `confusions` are known."""

    wrong: int
    confusions: list[tuple[tuple[str, str], int]]  # A true answer and the given one, and how often.
    causes: dict[str, int]
    surest_mistakes: list[Mistake]
    reliability: Reliability | None

    @classmethod
    def of(cls, run: Run, rows: Sequence[Row], soft_scores: NDArray[np.float64]) -> "ErrorAnalysis":
        wrong = [row for row, score in zip(rows, soft_scores, strict=True) if not score]
        confusions = Counter((row["answer"], run.answers[row["id"]]) for row in wrong).most_common(SHOWN_CONFUSIONS)
        if not run.scored:
            return cls(len(wrong), confusions, {}, [], None)
        confidences = {row["id"]: float(run.scored[row["id"]]["confidence"]) for row in rows}
        mistakes = [
            Mistake(row, run.answers[row["id"]], confidences[row["id"]], run.scored[row["id"]]["error"])
            for row in wrong
        ]
        counts = Counter(mistake.error for mistake in mistakes)
        return cls(
            wrong=len(wrong),
            confusions=confusions,
            causes={error: counts[error] for error in ERRORS},
            surest_mistakes=sorted(mistakes, key=lambda mistake: -mistake.confidence)[:SHOWN_MISTAKES],
            reliability=Reliability.of(np.array(list(confidences.values())), soft_scores),
        )
