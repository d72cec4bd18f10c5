"""How fast each backbone answers and trains, against the same weights in plain transformers.

    GQA_DIR=DIR python benchmarks/speed.py [--backbone vinvl|blip|vlm] [--run RUN_DIR] [--json]

docs/speed.md says what is measured.
"""

import argparse
import json
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import hub_models, vinvl
from mmf_dpt.console import show_table
from mmf_dpt.errors import exit_on_user_error
from mmf_dpt.launch.job import silence_libraries

MEASURES = {"vinvl": vinvl.measure, "blip": hub_models.measure_blip, "vlm": hub_models.measure_chat_model}


def show(title: str, section: Mapping[str, Any]) -> None:
    """A table of its contenders, one of its other figures, and then the sections inside it."""
    contenders = section.get("contenders", {})
    if columns := list(dict.fromkeys(key for row in contenders.values() for key in row)):
        rows = [[name, *(_cell(row.get(key, "")) for key in columns)] for name, row in contenders.items()]
        show_table(title, ["", *columns], rows)
    if figures := [[key, _cell(value)] for key, value in section.items() if not isinstance(value, dict)]:
        show_table(title, ["", ""], figures)
    for key, value in section.items():
        if isinstance(value, dict) and key != "contenders":
            show(f"{title} {key}".strip(), value)


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backbone", choices=MEASURES, default="vinvl")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--run", type=Path, metavar="RUN_DIR", help="a trained model, whose passes are timed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["answer", "train"])
    parser.add_argument("--floor", type=float, default=0.2, help="the candidate_floor that is timed")
    parser.add_argument("--photos", type=int, default=10, help="how many to compare answers on, and to train on")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for the model that is trained or timed")
    options = parser.parse_args()
    silence_libraries()
    with TemporaryDirectory() as folder, exit_on_user_error(), redirect_stdout(sys.stderr):  # MMF prints.
        results = MEASURES[options.backbone](options, Path(folder))
    if options.json:
        print(json.dumps(results, indent=2))
    else:
        show("", results)


if __name__ == "__main__":
    main()
