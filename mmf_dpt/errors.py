"""The error for mistakes that a user can correct, and the wording that such messages share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """Bad input or configuration. Commands print the message without a traceback."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End a user's mistake with its message, and no traceback."""
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def join_names(names: Iterable[str], most: int = 8) -> str:
    """List the first few names and count the rest."""
    all_names = list(names)
    remainder = f" and {len(all_names) - most:,} more" if len(all_names) > most else ""
    return ", ".join(all_names[:most]) + remainder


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
