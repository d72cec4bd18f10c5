"""Users' JSON files, streamed: GQA's are larger than memory."""

from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from mmf_dpt.console import track
from mmf_dpt.errors import UserError


def members(path: Path) -> Iterator[tuple[str, Any]]:
    """The keys and values of a file that is one JSON object."""
    return _stream(path, ijson.kvitems, "")


def items(path: Path, key: str | None = None) -> Iterator[Any]:
    """The items of a file that is one list, or of the list under `key`."""
    return _stream(path, ijson.items, "item" if key is None else f"{key}.item")


def _stream(path: Path, parse: Callable[..., Iterator[Any]], prefix: str) -> Iterator[Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = SimpleNamespace(read=lambda size: file.read(size).encode())  # ijson reads bytes.
            yield from track(parse(text, prefix, use_float=True), f"Reading {path.name}", None)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ijson.JSONError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not whole UTF-8 JSON: {str(error).splitlines()[0]}") from error


def field(record: object, name: str, kind: type, where: str) -> Any:
    """`record[name]`, which must be of this `kind`, and not blank text. `where` names the record."""
    value = record.get(name) if isinstance(record, dict) else None
    if type(value) is not kind or (isinstance(value, str) and not value.strip()):
        wanted = {str: "text", int: "a whole number", list: "a list", dict: "an object"}[kind]
        raise UserError(f"{where} needs {wanted} as its '{name}', and has {value!r}.")
    return value
