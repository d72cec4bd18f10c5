"""The baselines that a run's verdict sets it against."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmf_dpt.data.questions.matching import Rule, answer_key
from mmf_dpt.dpt.choices import in_fixed_order
from mmf_dpt.dpt.fitted_head import FittedHead, HeadInputs
from mmf_dpt.evaluation.fitting import Labelled, sparse_targets
from mmf_dpt.files.tables import Row
from mmf_dpt.model.answers import AnswerNames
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
    targets = sparse_targets(pipeline, training.rows)
    frequencies = targets.sum(0).to_dense()
    head = FittedHead.fit(_questions_alone(pipeline, training), targets, seed=0)
    asked = _questions_alone(pipeline, scored)
    chunks = torch.arange(len(scored.rows)).split(QUESTIONS_AT_A_TIME)
    predicted = (scores for chunk in chunks for scores in head(asked.select(chunk)))
    best = partial(best_answer, pipeline.names)
    return Verdict(
        questions=len(of_the_run),
        accuracy=float(100 * of_the_run.mean()),
        untrained=baseline(untrained_answers) if untrained_answers else None,
        question_only=baseline(map(best, scored.rows, predicted)),
        commonest_answer=baseline(best(row, frequencies) for row in scored.rows),
        has_learnt=has_learnt,
    )


def best_answer(names: AnswerNames, row: Row, scores: Tensor) -> str:
    """By the listed answers' `scores`, among the row's choices if it has any."""
    if not row["choices"]:
        return names.listed[int(scores.argmax())]
    labels = {choice: names.label_by_key.get(answer_key(choice)) for choice in in_fixed_order(row["choices"])}
    return max(labels, key=lambda choice: 0 if labels[choice] is None else float(scores[labels[choice]]))


def _questions_alone(pipeline: InputPipeline, split: Labelled) -> HeadInputs:
    """As the model's head reads them. Without one, by their words."""
    if split.inputs is None:
        return HeadInputs(pipeline.question_encoder([pipeline.as_read(row["question"]) for row in split.rows]))
    return HeadInputs(split.inputs.question).select(torch.arange(len(split.rows)))
