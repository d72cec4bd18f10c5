"""`mmf-dpt report`: one HTML file, with no script and nothing to fetch."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import zip_longest
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import ImageOps

from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.answering.explanations import ALL_CANDIDATES, LEGEND, Explanation, explain, jpeg_url
from mmf_dpt.answering.images import ImageReader
from mmf_dpt.console import notice, track
from mmf_dpt.data.datasets.catalog import DATASETS
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.images.photos import read_photo
from mmf_dpt.data.questions.matching import accepted_answers, rule_of
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.atomic import write_text
from mmf_dpt.files.runs import weights_behind_results
from mmf_dpt.files.tables import Row
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.saving import part_that_needs_mmf
from mmf_dpt.report import charts
from mmf_dpt.report.comparison import Answered, pool_seeds
from mmf_dpt.report.errors import ErrorAnalysis
from mmf_dpt.report.next_steps import WANTED_ACCURACIES, LabelCheck, by_question
from mmf_dpt.report.runs import Run, Types
from mmf_dpt.report.statistics import LENGTHS, LONGER, MOST_GROUPS, Breakdown, break_down, compare, length_group
from mmf_dpt.scoring.scored import ERRORS

CURVES = {"loss": "Training loss", "dpt_accuracy": "Validation accuracy"}
SHOWN_ANSWERS = 5
PICTURED_SUSPECTS = 20
THUMBNAIL_SIDE = 160


def write_report(
    folders: Sequence[Path],
    output: Path,
    examples: int,
    by: Sequence[str] = (),
    trust_code: bool = False,
    wanted_accuracies: Sequence[float] = (),
    checks_labels: bool = True,
) -> None:
    """Compare the runs in `folders` on the questions that all of them answered, and explain so many `examples`.

    Accuracy is also broken down by the user's columns `by`, or else by all that have only a few values.
    """
    answered = Answered.of(folders)
    runs, rows, scores = answered.runs, answered.rows, answered.scores
    breakdowns = list(_breakdowns(runs[0], rows, scores, by))
    wanted = wanted_accuracies or WANTED_ACCURACIES
    analyses = {run.name: ErrorAnalysis.of(run, rows, own, wanted) for run, own in zip(runs, scores, strict=True)}
    coverage = {
        name: each.reliability.accuracy_by_coverage if each.reliability else None for name, each in analyses.items()
    }
    pooled = pool_seeds(answered)
    names = [run.name for run in runs]
    shown = _pick_examples(rows, scores, examples)
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"jpeg": jpeg_url, "svg": _svg_url}
    page = environment.get_template("page.html").render(
        runs=runs,
        overall=compare("all", scores, answered.images),
        curves=_curves(runs),
        breakdowns=[(breakdown, charts.bars(breakdown, names)) for breakdown in breakdowns],
        pooled=pooled if len(pooled) < len(runs) else [],
        analyses=analyses,
        causes=[error for error in ERRORS if any(each.causes.get(error) for each in analyses.values())],
        coverage=charts.coverage(coverage) if any(run.scored for run in runs) else None,
        checklist=by_question(rows, scores),
        label_check=_check_labels(runs, trust_code) if checks_labels else None,
        pictured_suspects=PICTURED_SUSPECTS,
        thumbnail=_thumbnails(runs[0]),
        legend=LEGEND,
        examples=shown,
        explanations={run.name: _explain(run, shown, trust_code) for run in runs},
        soft_score=rule_of(runs[0].dataset),
        accepted_answers=accepted_answers,
        shown=SHOWN_ANSWERS,
    )
    write_text(output, page)
    notice(f"The report is in {output}")


def _curves(runs: Sequence[Run]) -> dict[str, bytes]:
    """A chart for each of CURVES that any run has, by its title."""
    drawn = {}
    for key, title in CURVES.items():
        points = {run.name: run.curves.get(key, {}) for run in runs}
        if any(points.values()):
            drawn[title] = charts.curves(title, points)
    return drawn


def _breakdowns(first: Run, rows: Sequence[Row], scores: NDArray[np.float64], by: Sequence[str]) -> Iterator[Breakdown]:
    """The `scores` [runs, questions] by the dataset's types or the user's columns, by first word, and by length."""
    images = [row["image_id"] for row in rows]
    for title, types in (first.types() | _chosen_columns(first, by)).items():
        keys = [types[row["id"]] for row in rows]
        if any(keys):
            yield break_down(title, [str(key or "(none given)") for key in keys], scores, images)
    yield break_down("first word", [row["question"].split()[0].lower() for row in rows], scores, images)
    lengths = [length_group(row["question"]) for row in rows]
    yield break_down("length in words", lengths, scores, images, [*LENGTHS.values(), LONGER])


def _chosen_columns(run: Run, names: Sequence[str]) -> dict[str, Types]:
    columns = run.own_columns()
    for name in names:
        require_choice("--by", name, columns)
    if names:
        return {name: columns[name] for name in names}
    sizes = {name: len(set(values.values())) for name, values in columns.items()}
    return {
        name: columns[name] for name, size in sizes.items() if 1 < size <= min(MOST_GROUPS, len(columns[name]) // 4)
    }


def _pick_examples(rows: Sequence[Row], scores: NDArray[np.float64], count: int) -> list[Row]:
    """Rows by turns from each pattern of right and wrong, at random within it, and on different images if possible."""
    by_pattern: dict[tuple[bool, ...], list[Row]] = {}
    for index in np.random.default_rng(0).permutation(len(rows)):
        by_pattern.setdefault(tuple(scores[:, index] > 0), []).append(rows[index])
    groups = [by_pattern[pattern] for pattern in sorted(by_pattern, reverse=True)]
    in_turns = [row for turn in zip_longest(*groups) for row in turn if row]
    first_on_image = {row["image_id"]: row["id"] for row in reversed(in_turns)}
    return sorted(in_turns, key=lambda row: first_on_image[row["image_id"]] != row["id"])[:count]


def _thumbnails(run: Run) -> Callable[[str], str | None]:
    """For an image's id, its photo in small as a data URL, if there is one."""
    paths = run.source.photos().paths if run.source else {}

    @cache
    def thumbnail(image_id: str) -> str | None:
        with suppress(KeyError, UserError):
            return jpeg_url(ImageOps.contain(read_photo(paths[image_id]), (THUMBNAIL_SIDE, THUMBNAIL_SIDE)))
        return None

    return thumbnail


def _check_labels(runs: Sequence[Run], trust_code: bool) -> LabelCheck | str | None:
    """For a user's own table: by the last run that has a fitted head, or the reason why there is no check."""
    for run in reversed(runs):
        if not isinstance(run.source, Custom):
            return None
        weights = weights_behind_results(run.folder, run.config)
        if run.config["model"] == "dpt" and weights.is_file():
            saved = SavedModel.read(weights)
            if any(fit.head for fit in saved.fits):
                for code in saved.code:
                    code.register(saved.folder, trust_code)
                return LabelCheck.of(saved, run.source)
    return "that needs a run with a fitted head, as of custom_quick.yaml"


def _explain(run: Run, rows: Sequence[Row], trust_code: bool) -> list[Explanation] | str:
    """The explanation of each row by the weights that were scored, or the reason why there are none."""
    if not rows:
        return []
    if run.config["model"] != "dpt" or run.dataset not in DATASETS:
        return "only MMF builds this run's model or dataset"
    if run.dataset_options["shuffle_images"]:
        return "this run was scored on shuffled images"
    weights = weights_behind_results(run.folder, run.config)
    if not weights.is_file():
        return "this run kept no weights"
    saved = SavedModel.read(weights)
    if part := part_that_needs_mmf(saved):
        return f"this run has {part} that only MMF builds"
    answerer = Answerer.of_saved(saved, ImageReader(run.config), trust_code)
    tracked = track(rows, f"Explaining {run.name}", len(rows))
    return [
        explain(answerer, row["image_id"], row["question"], ALL_CANDIDATES, row.get("choices") or None)
        for row in tracked
    ]


def _svg_url(content: bytes) -> str:
    return f"data:image/svg+xml;base64,{b64encode(content).decode()}"
