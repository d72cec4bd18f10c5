"""The table of `compare`, for a terminal, a paper or a spreadsheet. A run's name stays text in each."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass

from mmf_dpt.data.sheets.rows import without_formula
from mmf_dpt.report.comparison import Answered, Pooled, pool_seeds
from mmf_dpt.scoring.intervals import Interval

HEADER = ("run", "seeds", "accuracy", "gain")
CSV_HEADER = ("run", "seeds", "accuracy", "low", "high", "std", "gain", "gain_low", "gain_high")
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # After a row's end, these would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


@dataclass(frozen=True)
class Gains:
    """Each setting's result on so many `questions` about so many `images`. The first is the baseline."""

    questions: int
    images: int
    results: list[Pooled]
    notes: list[str]  # On the runs whose score includes what they trained on.

    @classmethod
    def of(cls, answered: Answered) -> "Gains":
        notes = [" ".join(f"{run.name}: {run.seen}".split()) for run in answered.runs if run.seen]
        return cls(len(answered.rows), len(set(answered.images)), pool_seeds(answered), notes)

    @property
    def caption(self) -> str:
        seeded = [result.std is not None for result in self.results]
        covered = "images and seeds" if any(seeded) else "images, and not over seeds"
        exception = ", where a row has several" if any(seeded) and not all(seeded) else ""
        return f"On {self.questions:,} questions, in percent, with 95% intervals over {covered}{exception}"

    def rows(self, escape: Callable[[str], str] = str) -> list[list[str]]:
        """The cells under HEADER."""
        rows = []
        for result in self.results:
            seeds = "1" if result.std is None else f"{len(result.runs)} (sd {result.std:.2f})"
            gain = "" if result is self.results[0] else _with_interval(result.gain, result.gain_interval, "+")
            name = escape(" ".join(result.name.splitlines()))
            rows.append([name, seeds, _with_interval(result.accuracy, result.interval), gain])
        return rows

    def markdown(self) -> str:
        rows = [HEADER, ["---"] * len(HEADER), *self.rows(_escape_markdown)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return "\n\n".join([f"{self.caption}.", table, *map(_escape_markdown, self.notes)]) + "\n"

    def latex(self) -> str:
        """A table that needs the package booktabs."""
        rows = [
            [name, *(re.sub(r"[+-]", r"$\g<0>$", cell) for cell in cells)] for name, *cells in self.rows(_escape_latex)
        ]
        head, *body = (" & ".join(row) + r" \\" for row in [HEADER, *rows])
        tabular = [r"\begin{tabular}{lrrr}", r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        text = " ".join([f"{self.caption}.", *self.notes])
        caption = f"\\caption{{{_escape_latex(text)}}}"
        return "\n".join([r"\begin{table}", r"\centering", caption, *tabular, r"\end{table}"]) + "\n"

    def csv(self) -> str:
        """A column for each number."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*CSV_HEADER, "note"])
        for result in self.results:
            accuracy = [result.accuracy, *(result.interval or (None, None)), result.std]
            gain = [result.gain, *(result.gain_interval or (None, None))]
            numbers = ["" if number is None else f"{number:.4f}" for number in accuracy + gain]
            note = " ".join(note for note in self.notes if note.startswith(tuple(f"{run}: " for run in result.runs)))
            writer.writerow([without_formula(result.name), len(result.runs), *numbers, without_formula(note)])
        return text.getvalue()

    def texts(self) -> dict[str, str]:
        """The table in each format, by its file's suffix."""
        return {".md": self.markdown(), ".csv": self.csv(), ".tex": self.latex()}


def _with_interval(value: float, interval: Interval | None, sign: str = "") -> str:
    span = f" ({interval[0]:{sign}.1f} to {interval[1]:{sign}.1f})" if interval else ""
    return f"{value:{sign}.2f}{span}"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$!]", r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(LATEX_ESCAPES))
