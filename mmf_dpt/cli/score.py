"""`mmf-dpt score`: the official metrics of a predictions file."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from mmf_dpt.scoring.scores import Scores

Predictions = Annotated[Path, typer.Argument(help="A file in the leaderboard's format.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, in percent and unrounded.")]

score = typer.Typer(help="Score predictions as the official scripts do.", no_args_is_help=True)


@score.command()
def gqa(
    questions: Annotated[Path, typer.Argument(help="A question file. That of all questions adds consistency.")],
    predictions: Predictions,
    choices: Annotated[
        Path | None, typer.Option(help="The split's choices file, for validity and plausibility.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """GQA: accuracy, binary, open, distribution, and accuracy by type, steps and length."""
    from mmf_dpt.data.datasets.gqa import split_files
    from mmf_dpt.scoring import submissions
    from mmf_dpt.scoring.gqa import read_choices, read_ground_truth, score_gqa

    answers = submissions.GQA.read(predictions)
    ground_truth = read_ground_truth(split_files(questions))
    answer_choices = read_choices([choices], ground_truth) if choices else None
    _print_scores(score_gqa(ground_truth, answers, answer_choices), as_json)


@score.command()
def vqa(
    annotations: Annotated[Path, typer.Argument(help="An annotation file.")],
    predictions: Predictions,
    as_json: AsJson = False,
) -> None:
    """VQA: accuracy, overall and by answer and question type."""
    from mmf_dpt.data.datasets.vqa import read_annotations
    from mmf_dpt.scoring import submissions
    from mmf_dpt.scoring.vqa import score_vqa

    answers = submissions.VQA.read(predictions)
    _print_scores(score_vqa(read_annotations(annotations), answers), as_json)


def _print_scores(scores: "Scores", as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores.as_json(), indent=2))
    else:
        print("\n".join(scores.lines()))
