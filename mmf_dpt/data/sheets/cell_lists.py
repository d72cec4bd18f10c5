"""A list that a program wrote into one cell of a table: as JSON, or as pandas prints a list or an array."""

import ast
import io
import json
import tokenize
import warnings
from contextlib import suppress

# What Python's parsers raise for text that is none of theirs. The last two are for deep nesting.
NOT_A_LITERAL = (ValueError, TypeError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError)


def parse_list(text: str) -> list[object] | None:
    """The items of `["a", 2]`, `['a', "it's"]` or `['a' 'b']`. None if the text is no such list."""
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return None
    with suppress(*NOT_A_LITERAL):
        return json.loads(text, parse_int=str, parse_float=str)
    with suppress(*NOT_A_LITERAL), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of an unknown escape, which stays as it is.
        items = ast.literal_eval(_with_commas(text))
        if isinstance(items, list):
            return items
    return None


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
