"""Why a run's answers were wrong, and how well its confidence knew it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.files.tables import Row
from mmf_dpt.report.next_steps import Threshold
from mmf_dpt.report.runs import Run
from mmf_dpt.scoring.scored import ERRORS, Reliability
from mmf_dpt.sequences import distinct

SHOWN_CONFUSIONS = 10
PHOTOS_OF_A_CONFUSION = 4
SHOWN_MISTAKES = 20


@dataclass(frozen=True)
class Mistake:
    """One wrong answer."""

    row: Row
    answer: str
    confidence: float
    error: str


@dataclass(frozen=True)
class Confusion:
    """An `answer` that was given so many `times` where the `truth` was another, with some of those rows."""

    truth: str
    answer: str
    times: int
    examples: list[Row]


@dataclass(frozen=True)
class ErrorAnalysis:
    """Of one run. Without its scored.csv, only the `confusions` are known."""

    wrong: int
    confusions: list[Confusion]
    causes: dict[str, int] = field(default_factory=dict)
    surest_mistakes: list[Mistake] = field(default_factory=list)
    reliability: Reliability | None = None
    thresholds: dict[float, Threshold | None] = field(default_factory=dict)  # By the wanted accuracy.

    @classmethod
    def of(
        cls, run: Run, rows: Sequence[Row], soft_scores: NDArray[np.float64], wanted_accuracies: Sequence[float]
    ) -> "ErrorAnalysis":
        wrong = [row for row, score in zip(rows, soft_scores, strict=True) if not score]
        confusions = _commonest_confusions(run, wrong)
        if not run.scored:
            return cls(len(wrong), confusions)
        confidence_of = {row["id"]: float(run.scored[row["id"]]["confidence"]) for row in rows}
        mistakes = [
            Mistake(row, run.answers[row["id"]], confidence_of[row["id"]], run.scored[row["id"]]["error"])
            for row in wrong
        ]
        counts = Counter(mistake.error for mistake in mistakes)
        confidences = np.array(list(confidence_of.values()))
        images = [row["image_id"] for row in rows]
        return cls(
            wrong=len(wrong),
            confusions=confusions,
            causes={error: counts[error] for error in ERRORS},
            surest_mistakes=sorted(mistakes, key=lambda mistake: -mistake.confidence)[:SHOWN_MISTAKES],
            reliability=Reliability.of(confidences, soft_scores),
            thresholds={
                wanted: Threshold.lowest_for(wanted, confidences, soft_scores, images) for wanted in wanted_accuracies
            },
        )


def _commonest_confusions(run: Run, wrong: Sequence[Row]) -> list[Confusion]:
    by_pair = defaultdict(list)
    for row in wrong:
        by_pair[row["answer"], run.answers[row["id"]]].append(row)
    confusions = []
    for (truth, answer), rows in sorted(by_pair.items(), key=lambda pair: -len(pair[1]))[:SHOWN_CONFUSIONS]:
        on_other_photos, _ = distinct(rows, lambda row: row["image_id"])
        confusions.append(Confusion(truth, answer, len(rows), on_other_photos[:PHOTOS_OF_A_CONFUSION]))
    return confusions
