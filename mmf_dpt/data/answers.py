"""The list of answers that a model chooses from."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from mmf_dpt.errors import UserError, some


def answers_by_frequency(seen: Iterable[str]) -> list[str]:
    """Every distinct answer, the commonest first and then by alphabet."""
    counts = Counter(seen)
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
    if not (isinstance(content, list) and content and all(isinstance(a, str) and a.strip() for a in content)):
        raise UserError(f"{path} must hold a list of answers, each of them text that is not empty.")
    answers = [answer.strip() for answer in content]
    if repeated := [answer for answer, count in Counter(answers).items() if count > 1]:
        raise UserError(f"{path} lists these answers more than once: {some(repeated)}.")
    return answers
