"""The error for mistakes that a user can mend, and the wording that such messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Bad input or configuration. Commands print the message without a traceback."""


def join_names(names: Iterable[str], most: int = 8) -> str:
    """List the first few names and count the rest."""
    every = list(names)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def suggest(name: object, known: Iterable[str]) -> str:
    """Say what may have been meant by an unknown name."""
    choices = sorted(known)
    close = get_close_matches(str(name), choices, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Known: {join_names(choices, 40)}."


def require_choice(key: str, value: object, choices: Iterable[str]) -> None:
    known = list(choices)
    if value not in known:
        raise UserError(f"{key} cannot be '{value}'. {suggest(value, known)}")
