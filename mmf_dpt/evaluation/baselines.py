"""The baselines that a run's verdict sets it against."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from mmf_dpt.data.questions.matching import Rule
from mmf_dpt.dpt.fitted_head import FittedHead, HeadInputs
from mmf_dpt.evaluation.fitting import Labelled, sparse_targets
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.scoring.verdict import Baseline, Verdict

QUESTIONS_AT_A_TIME = 4096


def judge_run(
    pipeline: InputPipeline,
    training: Labelled,
    scored: Labelled,
    answers: Sequence[str],
    untrained_answers: Sequence[str] | None,
    rule: Rule,
    has_learnt: bool,
) -> Verdict:
    """The verdict on a run's `answers` to the `scored` questions."""

    def credits(given: Iterable[str]) -> NDArray[np.float64]:
        return np.array([rule(row, answer) for row, answer in zip(scored.rows, given, strict=True)])

    def baseline(given: Iterable[str]) -> Baseline:
        return Baseline.of(credits(given), of_the_run, scored.photos)

    of_the_run = credits(answers)
    listed = pipeline.info.answers
    targets = sparse_targets(pipeline, training.rows)
    commonest = listed[int(targets.sum(0).to_dense().argmax())]
    head = FittedHead.fit(_questions_alone(pipeline, training), targets, seed=0)
    asked = _questions_alone(pipeline, scored)
    chunks = torch.arange(len(scored.rows)).split(QUESTIONS_AT_A_TIME)
    labels = [label for chunk in chunks for label in head(asked.select(chunk)).argmax(1).tolist()]
    return Verdict(
        questions=len(of_the_run),
        accuracy=float(100 * of_the_run.mean()),
        untrained=baseline(untrained_answers) if untrained_answers else None,
        question_only=baseline(listed[label] for label in labels),
        commonest_answer=baseline([commonest] * len(of_the_run)),
        has_learnt=has_learnt,
    )


def _questions_alone(pipeline: InputPipeline, split: Labelled) -> HeadInputs:
    """As the model's head reads them. Without one, by their words."""
    if split.inputs is None:
        return HeadInputs(pipeline.question_encoder([row["question"] for row in split.rows]))
    return HeadInputs(split.inputs.question).select(torch.arange(len(split.rows)))
