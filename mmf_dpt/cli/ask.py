"""`mmf-dpt ask`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmf_dpt import limits
from mmf_dpt.cli.options import TrustCodeOption
from mmf_dpt.errors import UserError
from mmf_dpt.imports import gc_frozen_imports

if TYPE_CHECKING:
    from mmf_dpt.model.answers import Answer

DEFAULT_MODEL = "Salesforce/blip-vqa-base"


def ask(
    arguments: Annotated[list[str], typer.Argument(metavar="[MODEL] IMAGE QUESTION", show_default=False)],
    top_k: Annotated[int, typer.Option(min=1, help="How many answers to show.")] = 5,
    choices: Annotated[str | None, typer.Option(metavar="A,B,C", help="Pick one of these.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw where the model looked.")] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
    trust_code: TrustCodeOption = False,
) -> None:
    """Answer one question on an image.

    MODEL is a run, an export, or pretrained weights on the hub or in a folder. Without it, BLIP answers.
    IMAGE is a photo, a file of features, or an id from the run's dataset.
    """
    if len(arguments) not in (2, 3):
        raise UserError("ask takes [MODEL] IMAGE QUESTION. Put the question in quotes.")
    *named, image, question = arguments
    if not (named or Path(image).expanduser().is_file()):
        raise UserError(f"'{image}' is not a photo. ask takes [MODEL] IMAGE QUESTION.")
    limits.require_question(question)
    if plot and plot.exists() and Path(image).expanduser().is_file() and plot.samefile(Path(image).expanduser()):
        raise UserError(f"{plot} is the photo itself. Name another --plot.")
    with gc_frozen_imports():
        from mmf_dpt.answering.answerer import Answerer
        from mmf_dpt.answering.choices import split_choices
        from mmf_dpt.modules.frozen import unprepared_linears

    model = named[0] if named else DEFAULT_MODEL
    with unprepared_linears():
        answerer = Answerer.load(model, choices=split_choices(choices), trust_code=trust_code)

    if plot:
        from mmf_dpt.answering.explanations import explain
        from mmf_dpt.console import notice
        from mmf_dpt.report.charts import plot_explanation

        explanation = explain(answerer, image, question, top_k)
        if explanation.note:
            notice(explanation.note)
        plot_explanation(explanation, plot)
        answer = explanation.answer
    else:
        answer = answerer(image, question, top_k)

    if as_json:
        print(json.dumps(asdict(answer), indent=2))
    else:
        _show(answer)


def _show(answer: "Answer") -> None:
    from mmf_dpt.console import show_table

    if answer.declaration:
        print(answer.declaration)
    print(f"Answer: {answer.answer}")
    print(f"Confidence: {answer.confidence:.2f}{'' if answer.calibrated else ' (uncalibrated)'}")
    own = list(getattr(answer.candidates[0], "own_scores", ()))
    rows = []
    for candidate in answer.candidates:
        values = [candidate.score, candidate.mlm, candidate.itm, *map(getattr(candidate, "own_scores", {}).get, own)]
        rows.append([candidate.answer, *("" if value is None else f"{value:.3f}" for value in values)])
    show_table("", ["answer", "score", "MLM", "ITM", *own], rows)
