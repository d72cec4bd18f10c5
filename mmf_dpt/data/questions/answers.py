"""The list of answers that a model chooses from."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mmf_dpt.errors import UserError, join_names

YES_NO = ("yes", "no")

# MMF's vocabularies hold this for all other answers. It is never the answer.
UNKNOWN = "<unk>"


def most_common_answer(answers: Sequence[str]) -> str:
    """The answer that occurs most often. A tie goes to the one that comes first."""
    return max(answers, key=answers.count)


def answers_by_frequency(seen: pa.Array | pa.ChunkedArray, least: int = 1) -> list[str]:
    """The answers seen at least `least` times, the most common first and then by alphabet."""
    counts = {row["values"]: row["counts"] for row in pc.value_counts(seen).to_pylist()}
    frequent = [answer for answer, count in counts.items() if count >= least]
    return sorted(frequent, key=lambda answer: (-counts[answer], answer))


def read_answers(path: Path) -> list[str]:
    """The answer list in a text file with an answer on each line, or in a .json list or answer-to-index map."""
    content = _read_lines_or_json(path)
    if isinstance(content, dict):
        content = _sort_by_index(content, path)
    if not isinstance(content, list) or not content or not all(isinstance(answer, str) for answer in content):
        raise UserError(f"{path} must hold a list of answers, each of them text.")
    # An empty answer stays: the usual list of 3,129 VQA answers starts with it.
    answers = [answer.strip() for answer in content]
    if repeated := [answer for answer, count in Counter(answers).items() if count > 1]:
        raise UserError(f"{path} lists these answers more than once: {join_names(repeated)}.")
    return answers


def _read_lines_or_json(path: Path) -> object:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json":
            return json.loads(text)
        return [line for line in text.splitlines() if line.strip()]
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the answer list {path} (UTF-8 text or JSON): {error}") from error


def _sort_by_index(indices: dict[str, int], path: Path) -> list[str]:
    """The answers of an answer-to-index map, whose indices must be 0 to N - 1."""
    # By `repr`, so that 1.0 and true do not pass for 1, and a list can be put in a set.
    given = {repr(index) for index in indices.values()}
    expected = {repr(index) for index in range(len(indices))}
    if given != expected:
        raise UserError(f"{path} must map its answers to the numbers 0 to {len(indices) - 1}.")
    return sorted(indices, key=lambda answer: indices[answer])
