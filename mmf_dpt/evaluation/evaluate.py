"""How right a model is on the labelled rows of a user's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.catalog import open_own_data
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.questions.split_names import canonical_split, splits_meant
from mmf_dpt.errors import UserError, first_problems, join_names
from mmf_dpt.evaluation.job import Asked, ModelChoice, Tally, answer_all, asked_in, job_key
from mmf_dpt.evaluation.table import open_table
from mmf_dpt.files.cache import cache_root, digest
from mmf_dpt.model.answers import Answer
from mmf_dpt.scoring.intervals import Interval, accuracy_interval
from mmf_dpt.scoring.seen import Seen


@dataclass(frozen=True)
class Evaluation:
    """A model's `accuracy` in percent on so many `questions`, with its 95% `interval` over the photos."""

    questions: int
    accuracy: float
    interval: Interval | None  # None for a single photo.
    seen_in_training: Seen | None  # None if the model trained on none of the photos.
    answers: list[Answer] = field(repr=False)  # In the order of the rows.
    scores: list[float] = field(repr=False)  # Of those answers, from 0 to 1.

    def as_json(self) -> dict[str, Any]:
        seen = self.seen_in_training.as_json() if self.seen_in_training else {}
        return {"questions": self.questions, "accuracy": self.accuracy, "interval": self.interval, **seen}

    def __str__(self) -> str:
        interval = " (95% interval: {:.2f} to {:.2f})".format(*self.interval) if self.interval else ""
        summary = f"{self.accuracy:.2f}% of {self.questions:,} questions are right{interval}."
        return f"{summary} {self.seen_in_training or ''}".rstrip()


def evaluate(
    model: str | PathLike[str],
    table: str | PathLike[str],
    images: str | PathLike[str] | None = None,
    *,
    split: str | None = None,
    columns: Mapping[str, object] | None = None,
    layout: Mapping[str, str] | str | PathLike[str] | None = None,
    top_k: int = 1,
    choices: Sequence[str] | None = None,
    device: str | None = None,
    precision: str | None = None,
    trust_code: bool = False,
) -> Evaluation:
    """Score `model`, which is any that `Answerer.load` takes, on each labelled row of `table`, or of its `split`.

    `table` may be a dataset's folder too. Each answer comes with its `top_k` candidates. After a stop, it goes on.
    """
    if not Path(table).expanduser().exists():
        raise UserError(f"There is no table at {table}.")
    folder = images and Path(images).expanduser().absolute()
    source = open_own_data({"data_dir": table, "images": folder, "columns": columns or {}, "layout": layout})
    labelled = _labelled(source, split)
    choice = ModelChoice(fspath(model), device, choices, precision, trust_code=trust_code)
    true_answers = dict.fromkeys(answer for asked in labelled if asked.record for answer in asked.record.answers)
    keys = [asked.key for asked in labelled if asked.key]

    tally = Tally()
    answers = []
    with open_table(cache_root() / "evaluations" / digest([job_key(choice, source, top_k), split])) as scores:
        for key in keys:
            key.add_to(scores)
        answer_all(scores, choice, source, true_answers, top_k)
        for asked in labelled:
            result = asked.result_in(scores)
            if isinstance(result, str):
                raise UserError(f"{asked.row.where} cannot be scored. {result}")
            tally.add(asked.score(result) or 0.0, result)
            answers.append(result.answer)
    interval = accuracy_interval(tally.scores, [key.image_id for key in keys])
    return Evaluation(len(answers), tally.accuracy, interval, tally.seen, answers, tally.scores)


def _labelled(source: Custom, split: str | None) -> list[Asked]:
    """The questions to score. A row that cannot be read is an error, as a score without it would pass for all."""
    everything = list(asked_in(source))
    if empty := sum(asked.asks_nothing for asked in everything):
        notice(f"{empty:,} rows have no photo or no question, and are left out.")
    everything = [asked for asked in everything if not asked.asks_nothing]
    if problems := [asked.problem for asked in everything if asked.problem]:
        advice = "" if source.image_ids else "\nName the folder of the photos in --images."
        raise UserError(first_problems(problems) + advice)

    rows = [(asked, asked.record) for asked in everything if asked.record]
    if split is not None:
        present = {canonical_split(record.split) for _, record in rows} - {""}
        meant = splits_meant(split, present)
        if not meant:
            raise UserError(f"The table has no split '{split}'. It names {join_names(sorted(present)) or 'none'}.")
        rows = [(asked, record) for asked, record in rows if canonical_split(record.split) in meant]
    labelled = [asked for asked, record in rows if record.answers]
    if not labelled:
        raise UserError("No row has an answer. Name their column with --column answer=NAME, or use `predict`.")
    if len(labelled) < len(rows):
        notice(f"{len(rows) - len(labelled):,} rows have no answer, and are left out.")
    return labelled
