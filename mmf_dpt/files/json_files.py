"""Streaming readers for users' JSON files. GQA's are larger than memory."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO, TypeVar

import ijson

from mmf_dpt.console import track
from mmf_dpt.errors import UserError, first_line

Value = TypeVar("Value")

_TYPE_NAMES: dict[type, str] = {str: "text", int: "a whole number", list: "a list", dict: "an object"}


def stream_members(path: Path) -> Iterator[tuple[str, Any]]:
    """The keys and values of a file that is one JSON object."""
    return _stream(path, ijson.kvitems, "")


def stream_items(path: Path, key: str | None = None) -> Iterator[Any]:
    """The items of a file that is one list, or of the list under `key`."""
    prefix = "item" if key is None else f"{key}.item"
    return _stream(path, ijson.items, prefix)


def field(record: object, name: str, kind: type[Value], where: str) -> Value:
    """`record[name]`, which must be of the type `kind`, and not blank text. `where` names the record in errors."""
    value = record.get(name) if isinstance(record, dict) else None
    is_blank = isinstance(value, str) and not value.strip()
    if type(value) is not kind or is_blank:
        raise UserError(f"{where} needs {_TYPE_NAMES[kind]} as its '{name}', and has {value!r}.")
    return value


class _Utf8Reader:
    """A text file as the UTF-8 bytes that ijson reads."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        return self._file.read(size).encode()


def _stream(path: Path, parse: Callable[..., Iterator[Any]], prefix: str) -> Iterator[Any]:
    """What the ijson function `parse` finds under `prefix`, with a progress bar."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            values = parse(_Utf8Reader(file), prefix, use_float=True)
            yield from track(values, f"Reading {path.name}", None)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ijson.JSONError, UnicodeDecodeError) as error:
        reason = first_line(error)
        if "trailing garbage" in reason or "Additional data" in reason:
            raise UserError(
                f"{path} holds several JSON values, as JSON Lines does. It must be one list or object."
            ) from error
        raise UserError(f"{path} is not whole UTF-8 JSON: {reason}") from error
