"""The list of answers that a model chooses from."""

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mmf_dpt.errors import UserError, join_names

YES_NO = ("yes", "no")

# MMF's vocabularies hold this for all other answers. It is never the answer.
UNKNOWN = "<unk>"


def answers_by_frequency(seen: pa.Array | pa.ChunkedArray, least: int = 1) -> list[str]:
    """The answers seen at least `least` times, the commonest first and then by alphabet."""
    counts = {row["values"]: row["counts"] for row in pc.value_counts(seen).to_pylist() if row["counts"] >= least}
    return sorted(counts, key=lambda answer: (-counts[answer], answer))


def read_answers(path: Path) -> list[str]:
    """Read a text file with an answer on each line, or a .json list or answer-to-index map."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = json.loads(text) if path.suffix.lower() == ".json" else [s for s in text.splitlines() if s.strip()]
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the answer list {path} (UTF-8 text or JSON): {error}") from error
    if isinstance(content, dict):
        if set(map(repr, content.values())) != set(map(repr, range(len(content)))):
            raise UserError(f"{path} must map its answers to the numbers 0 to {len(content) - 1}.")
        content = sorted(content, key=content.__getitem__)
    if not (isinstance(content, list) and content and all(isinstance(answer, str) for answer in content)):
        raise UserError(f"{path} must hold a list of answers, each of them text.")
    # An empty one stays: the usual list of 3,129 VQA answers starts with it.
    answers = [answer.strip() for answer in content]
    if repeated := [answer for answer, count in Counter(answers).items() if count > 1]:
        raise UserError(f"{path} lists these answers more than once: {join_names(repeated)}.")
    return answers
