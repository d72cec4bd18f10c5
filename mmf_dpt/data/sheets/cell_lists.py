"""A list or an object that a program wrote into one cell of a table: as JSON, or as pandas prints one."""

import ast
import io
import json
import tokenize
import warnings
from contextlib import suppress
from typing import Any

from mmf_dpt import limits
from mmf_dpt.data.sheets.rows import Spelled

Nested = list[object] | dict[str, object]

# What Python's parsers raise for text that is none of theirs. The last two are for deep nesting.
NOT_A_LITERAL = (ValueError, TypeError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError)
# For `json.loads`.
SPELLED_NUMBERS: dict[str, Any] = {
    "parse_int": lambda digits: Spelled(digits, int(digits)),
    "parse_float": lambda digits: Spelled(digits, float(digits)),
}


def parse_nested(text: str) -> Nested | None:
    """What `["a", 2]`, `['a' "it's"]` or `{'a': 1}` holds. None if the text is no list or object."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    with suppress(*NOT_A_LITERAL):
        return _if_shallow(json.loads(text, **SPELLED_NUMBERS))
    if len(text) > limits.ROW_CHARACTERS:
        return None
    with suppress(*NOT_A_LITERAL), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of an unknown escape, which stays as it is.
        literal = ast.literal_eval(_with_commas(text))
        return parse_nested(json.dumps(literal)) if isinstance(literal, list | dict) else None
    return None


def _if_shallow(value: Nested) -> Nested | None:
    return value if depth_of(value) <= limits.NESTING else None


def depth_of(value: object) -> int:
    """How many lists or objects lie inside each other."""
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


def _with_commas(text: str) -> str:
    """numpy prints no comma between two items, and Python would join two such strings into one."""
    pieces = []
    follows_item = False
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.string.strip():
            is_item = token.type in (tokenize.STRING, tokenize.NUMBER)
            pieces.append(f", {token.string}" if is_item and follows_item else token.string)
            follows_item = is_item
    return " ".join(pieces)
