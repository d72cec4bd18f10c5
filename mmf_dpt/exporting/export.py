"""Writing a run's export in either format, with the run's results on its card."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from transformers.utils import logging as transformers_logging

from mmf_dpt.answering.images import ImageReader
from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.data.datasets.catalog import DATASETS
from mmf_dpt.data.questions.matching import accepted_answers, rule_of
from mmf_dpt.data.sheets.writing import write_sheet
from mmf_dpt.errors import UserError
from mmf_dpt.exporting.plain_folders import PlainVqa, write_plain_folder
from mmf_dpt.files.atomic import new_folder
from mmf_dpt.files.manifest import apply_umask
from mmf_dpt.files.runs import METRICS_FILE, PLAIN_SCORED_FILE, final_weights, weights_behind_results
from mmf_dpt.files.tables import Row
from mmf_dpt.model.card import write_card
from mmf_dpt.model.pipeline import load_photo
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.saving import restore, save_model
from mmf_dpt.modules.precision import choose_device
from mmf_dpt.modules.reuse import replayed_tower
from mmf_dpt.report.runs import Run
from mmf_dpt.report.statistics import compare
from mmf_dpt.scoring.intervals import gain_interval_text
from mmf_dpt.scoring.scored import score_cell


def export_whole(source: Path, folder: Path, trust_code: bool) -> None:
    """The ordinary export of a run or a checkpoint."""
    saved = SavedModel.read(source)
    run = _run_that_scored(source)
    save_model(restore(saved, trust_code), folder, saved.precision, results=_results_of(run) if run else ())


def export_for_transformers(source: Path, folder: Path, trust_code: bool, merges: bool, most_scored: int) -> list[str]:
    """Write the tuned backbone alone, and score it on so many of the run's held-out rows. Returns what that showed."""
    model = restore(SavedModel.read(source), trust_code, maps_weights=True)
    run = _run_that_scored(source)
    transformers_logging.disable_progress_bar()
    with new_folder(folder) as unfinished:
        plain = write_plain_folder(model, unfinished, merges)
        model.to("meta")  # The written copy takes its place in memory.
        results = ["This folder was not scored."]
        if run and (rows := _held_out_rows(run, most_scored)):
            questions = [model.pipeline.as_read(row["question"]) for row in rows]
            vqa = plain.load(choose_device(None).type)
            results = _compare(run, rows, questions, _plain_answers(vqa, run, rows, questions))
        elif most_scored and run is None:
            notice(f"{source} is not a finished run with a score, so there are no held-out rows to score on.")
        write_card(unfinished, model, plain.library, plain.lines, _results_of(run) if run else (), results)
        apply_umask(unfinished)
    return results


def _run_that_scored(source: Path) -> Run | None:
    """The run whose metrics are those of the weights in `source`. Any other checkpoint of it has none."""
    folder = source if source.is_dir() else source.parent
    if not (folder / METRICS_FILE).is_file():
        return None
    run = Run(folder.name, folder)
    scored = weights_behind_results(folder, run.config)
    has_score = "accuracy" in run.metrics and not run.metrics["split"].endswith("_shuffled")
    return run if has_score and scored.is_file() and scored.samefile(final_weights(source)) else None


def _results_of(run: Run) -> list[str]:
    metrics = run.metrics
    accuracy = f"The run gets {metrics['accuracy']:.1f}% of {metrics['questions']:,} questions right."
    return [*metrics.get("verdict", [accuracy]), *([str(run.seen)] if run.seen else [])]


def _held_out_rows(run: Run, most: int) -> list[Row]:
    """Those that the run was scored on, or of more than `most` those of some photos, drawn at random."""
    if not most or run.dataset not in DATASETS:
        return []
    try:
        rows = run.questions()
    except UserError as error:
        raise UserError(f"The export cannot be scored. {error} To do without, add --max-scored 0.") from error
    images = sorted({row["image_id"] for row in rows})
    place_of = dict(zip(images, np.random.default_rng(0).permutation(len(images)), strict=True))
    return sorted(rows, key=lambda row: place_of[row["image_id"]])[:most]


@torch.no_grad()
def _plain_answers(vqa: PlainVqa, run: Run, rows: Sequence[Row], questions: Sequence[str]) -> list[str]:
    """By the card's lines, one question at a time. Only the tower's work on a photo is not repeated."""
    images = ImageReader(run.config)
    answers = []
    with ProgressBar("Scoring what was written", len(rows)) as bar:
        for image_id, group in groupby(zip(rows, questions, strict=True), key=lambda pair: pair[0]["image_id"]):
            photo = load_photo(images.photo_of(image_id))
            outputs: list[object] = []
            for _, question in group:
                with replayed_tower(vqa.model, outputs):
                    answers.append(vqa.answer(photo, question))
                bar.advance()
    return answers


def _compare(run: Run, rows: Sequence[Row], questions: Sequence[str], answers: Sequence[str]) -> list[str]:
    """The `answers`' accuracy beside the run's. They are listed in the run's folder, as the export may hold no row."""
    rule = rule_of(run.dataset)
    of_the_run = [rule(row, run.answers[row["id"]]) for row in rows]
    scores = list(map(rule, rows, answers))
    listed = (
        [row["id"], row["image_id"], question, " | ".join(accepted_answers(row)), answer, score_cell(score)]
        for row, question, answer, score in zip(rows, questions, answers, scores, strict=True)
    )
    try:
        write_sheet(run.folder / PLAIN_SCORED_FILE, ("id", "image", "question", "truth", "answer", "correct"), listed)
        notice(f"Its answers are in {run.folder / PLAIN_SCORED_FILE}")
    except UserError as error:
        notice(f"Its answers could not be listed. {error}")
    whole, plain = compare("", np.array([of_the_run, scores]), [row["image_id"] for row in rows]).cells
    interval = gain_interval_text(plain.gain_interval)
    return [
        f"This folder gets {plain.accuracy:.1f}% of {len(rows):,} held-out questions right.",
        f"The whole run gets {whole.accuracy:.1f}% of those, so the difference is {plain.gain:+.1f}{interval}.",
    ]
