"""The error for mistakes that a user can correct, and the wording that such messages share."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """Bad input or configuration. Commands print the message without a traceback."""


WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# torch and safetensors write with code of their own, whose errors are no OSError.
FAILED_WRITES = ("PytorchStreamWriter failed writing", "unexpected pos", "Error while serializing: I/O error")
SMALLER_MODEL = "There is not enough memory. Take smaller weights, the precision bf16, or a lower backbone.max_pixels."


@contextmanager
def file_errors(place: object = None, instead_of: object = None) -> Iterator[None]:
    """Make a failure of the file system a `UserError` that names the cause, and the file or else `place`.

    A write to a full disk does not know its file's name. Nor is the name `instead_of` shown, which is a temporary one.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        is_failed_write = any(text in str(error) for text in FAILED_WRITES)
        cause = error.__context__ if is_failed_write else error
        if isinstance(cause, OSError) and cause.errno:
            name = cause.filename or (place if cause.errno in WRITE_ERRORS else None)
            if name:
                name = place if str(name) == str(instead_of) else name
                raise UserError(f"{name}: {os.strerror(cause.errno)}.") from error
        if is_failed_write and place:
            raise UserError(f"{place}: a write failed. The disk or its quota may be full.") from error
        raise


@contextmanager
def damaged_file(path: object, kind: str) -> Iterator[None]:
    """Name the file at `path` when a library fails to parse it as `kind`. They raise errors of any type for that."""
    try:
        with file_errors():
            yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Cannot read {path} as {kind}: {error}") from error


@contextmanager
def memory_errors(message: str) -> Iterator[None]:
    """Make running out of memory a `UserError` with this `message`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise UserError(message) from error
        raise


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End a user's mistake, or a failure of the file system, with its message and no traceback."""
    try:
        with file_errors(), memory_errors(SMALLER_MODEL):
            yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU or on the CPU. This module does not import torch, and so knows its errors by their words."""
    words = ("out of memory", "can't allocate memory", "std::bad_alloc")
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(w in str(error) for w in words))


def join_names(names: Iterable[str], most: int = 8) -> str:
    """List the first few names and count the rest."""
    all_names = list(names)
    remainder = f" and {len(all_names) - most:,} more" if len(all_names) > most else ""
    return ", ".join(all_names[:most]) + remainder


def first_problems(problems: Sequence[str], advice: str = "", most: int = 5) -> str:
    """A line for each of the first few, and one that counts the rest and ends in the `advice`."""
    more = [f"And {len(problems) - most:,} more. {advice}".rstrip()] if len(problems) > most else []
    return "\n".join([*problems[:most], *more])


def suggest(name: object, known: Iterable[str]) -> str:
    """Say what may have been meant by an unknown name."""
    choices = sorted(known)
    close_matches = get_close_matches(str(name), choices, n=1)
    if close_matches:
        return f"Did you mean '{close_matches[0]}'?"
    return f"Known: {join_names(choices, 40)}."


def require_choice(key: str, value: object, choices: Iterable[str]) -> None:
    """Require that the option `key` has one of the `choices` as its value."""
    known = list(choices)
    if value not in known:
        raise UserError(f"{key} cannot be '{value}'. {suggest(value, known)}")
