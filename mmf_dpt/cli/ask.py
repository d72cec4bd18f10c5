"""`mmf-dpt ask`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mmf_dpt import limits
from mmf_dpt.errors import UserError

if TYPE_CHECKING:
    from mmf_dpt.model.answers import Answer


def ask(
    model: Annotated[str, typer.Argument(metavar="RUN_DIR", help="A run or an export; with --choices, weights.")],
    image: Annotated[str, typer.Argument(help="A photo, a file of features, or an id from the run's dataset.")],
    question: str,
    top_k: Annotated[int, typer.Option(min=1, help="How many answers to show.")] = 5,
    choices: Annotated[str | None, typer.Option(metavar="A,B,C", help="Pick one of these, with no training.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw where the model looked.")] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Answer one question on an image."""
    limits.require_question(question)
    from mmf_dpt.answering.answerer import Answerer
    from mmf_dpt.files.runs import final_weights
    from mmf_dpt.model.saved import is_export

    if choices is None:
        answerer = Answerer.load(model)
    elif is_export(Path(model)) or (Path(model).is_dir() and final_weights(Path(model)).is_file()):
        raise UserError(f"--choices is for pre-trained weights. The model in {model} has its own answers.")
    else:
        answerer = Answerer.zero_shot(model, choices.split(","))

    if plot:
        from mmf_dpt.report.charts import plot_explanation
        from mmf_dpt.report.explanations import explain

        explanation = explain(answerer, image, question, top_k)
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
    rows = []
    for candidate in answer.candidates:
        itm = "" if candidate.itm is None else f"{candidate.itm:.3f}"
        rows.append([candidate.answer, f"{candidate.score:.3f}", f"{candidate.mlm:.3f}", itm])
    show_table("", ["answer", "score", "MLM", "ITM"], rows)
