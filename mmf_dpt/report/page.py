"""`mmf-dpt report`: one HTML file, with no script and nothing to fetch."""

import io
import os
from base64 import b64encode
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.answering.images import ImageReader
from mmf_dpt.answering.recipes import FINAL
from mmf_dpt.console import notice, track
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import Row
from mmf_dpt.report import charts
from mmf_dpt.report.explanations import Explanation, explain
from mmf_dpt.report.runs import Run
from mmf_dpt.report.statistics import LENGTHS, LONGER, Breakdown, break_down, compare, length_group
from mmf_dpt.scoring.tables import row_soft_score

CURVES = {"loss": "Training loss", "dpt_accuracy": "Validation accuracy"}
SHOWN_ANSWERS, ALL_RERANKED = 5, 64


def write_report(folders: Sequence[Path], output: Path, examples: int) -> None:
    runs = _named(list(dict.fromkeys(folder.resolve() for folder in folders)))
    rows = [row for row in runs[0].questions() if all(run.metrics and row["id"] in run.answers for run in runs)]
    if not rows or len({run.dataset[0] for run in runs}) > 1:
        raise UserError("The runs have no questions in common, so they cannot be compared.")
    soft_scores = np.array([[row_soft_score(row, run.answers[row["id"]]) for row in rows] for run in runs])
    names, shown = [run.name for run in runs], _pick(rows, soft_scores, examples)
    curves = {title: {run.name: run.curves.get(key, {}) for run in runs} for key, title in CURVES.items()}
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"jpeg": _jpeg, "svg": lambda content: _address("image/svg+xml", content)}
    page = environment.get_template("page.html").render(
        runs=runs,
        overall=compare("all", soft_scores, [row["image_id"] for row in rows]),
        curves={title: charts.curves(title, points) for title, points in curves.items() if any(points.values())},
        breakdowns=[(each, charts.bars(each, names)) for each in _breakdowns(runs[0], rows, soft_scores)],
        examples=shown,
        explanations={run.name: _explain(run, shown) for run in runs},
        soft_score=row_soft_score,
        shown=SHOWN_ANSWERS,
    )
    try:
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}.") from error
    notice(f"The report is in {output}")


def _named(folders: Sequence[Path]) -> list[Run]:
    """By as much of their paths as tells them apart."""
    above = os.path.commonpath([folder.parent for folder in folders])
    return [Run(os.path.relpath(folder, above), folder) for folder in folders]


def _breakdowns(first: Run, rows: Sequence[Row], soft_scores: NDArray[np.float64]) -> Iterator[Breakdown]:
    images = [row["image_id"] for row in rows]
    for title, kinds in first.types().items():
        if any(keys := [kinds[row["id"]] for row in rows]):
            yield break_down(title, [str(key or "(none given)") for key in keys], soft_scores, images)
    yield break_down("first word", [row["question"].split()[0].lower() for row in rows], soft_scores, images)
    lengths = [length_group(row["question"]) for row in rows]
    yield break_down("length in words", lengths, soft_scores, images, [*LENGTHS.values(), LONGER])


def _pick(rows: Sequence[Row], soft_scores: NDArray[np.float64], count: int) -> list[Row]:
    """By turns from each pattern of right and wrong, at random within it, and on different images if possible."""
    patterns: dict[tuple[bool, ...], list[Row]] = {}
    for index in np.random.default_rng(0).permutation(len(rows)):
        patterns.setdefault(tuple(soft_scores[:, index] > 0), []).append(rows[index])
    turns = list(filter(None, chain(*zip_longest(*(patterns[key] for key in sorted(patterns, reverse=True))))))
    first = {row["image_id"]: row["id"] for row in reversed(turns)}
    return sorted(turns, key=lambda row: first[row["image_id"]] != row["id"])[:count]


def _explain(run: Run, rows: Sequence[Row]) -> list[Explanation]:
    """With the weights that were scored; none if the run kept no weights, or was scored on the wrong images."""
    own, loaded = run.folder / FINAL, run.config["checkpoint"]["resume_file"]
    weights = Path(loaded) if loaded and "train" not in run.config["run_type"] else own
    if not (rows and weights.is_file()) or run.dataset[1]["shuffle_images"]:
        return []
    answerer = Answerer.load(weights)
    answerer.images = ImageReader(run.dataset)
    asked: Any = track(rows, f"Explaining {run.name}", len(rows))
    return [explain(answerer, row["image_id"], row["question"], ALL_RERANKED) for row in asked]


def _jpeg(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return _address("image/jpeg", buffer.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
