import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mmf_dpt import limits
from mmf_dpt.errors import UserError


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
    if choices is not None and any(Path(model, name).is_file() for name in ("dpt_final.pth", "answers.json")):
        raise UserError(f"--choices is for pre-trained weights. The model in {model} has its own answers.")
    from mmf_dpt.answering.answerer import Answerer
    from mmf_dpt.console import show_table

    answerer = Answerer.load(model) if choices is None else Answerer.zero_shot(model, choices.split(","))
    if plot:
        from mmf_dpt.report.charts import plot_explanation
        from mmf_dpt.report.explanations import explain

        plot_explanation(explanation := explain(answerer, image, question, top_k), plot)
    answer = explanation.answer if plot else answerer(image, question, top_k)
    if as_json:
        print(json.dumps(asdict(answer), indent=2))
        return
    print(*filter(None, [answer.declaration, f"Answer: {answer.answer}"]), sep="\n")
    rows = [[c.answer, *("" if x is None else f"{x:.3f}" for x in (c.score, c.mlm, c.itm))] for c in answer.candidates]
    show_table("", ["answer", "score", "MLM", "ITM"], rows)
