"""Limits on the size of inputs. Each is far above real use, so larger input is most often a broken file."""

import re

from mmf_dpt.errors import UserError

QUESTION_CHARACTERS = 1_000
ANSWER_CHARACTERS = 200
ROW_CHARACTERS = 100_000
CELL_CHARACTERS = 100_000_000  # Of a photo in base64.
QUESTIONS_IN_A_RECORD = 10_000
CHOICES = 10_000
IMAGE_PIXELS = 175_000_000
REGIONS = 1_000
NESTING = 100  # Lists and objects inside each other, in a table of questions.


def require_within(limit: int, size: int, unit: str, what: object) -> None:
    """Require `size <= limit`. `what` names the input in the error message, and `unit` what is counted."""
    if size > limit:
        raise UserError(f"{what} has {size:,} {unit}, and the limit is {limit:,}.")


def is_unicode(text: str) -> bool:
    """False for half of a surrogate pair, which a JSON escape or a file name in another encoding can give."""
    return not re.search("[\ud800-\udfff]", text)


def require_question(text: str, what: object = "The question") -> None:
    """Require that a question is text, and not too long. `what` names it in the error message."""
    if not is_unicode(text):
        raise UserError(f"{what} has half of a character, such as a cut emoji: {text[:60]!r}.")
    require_within(QUESTION_CHARACTERS, len(text), "characters", what)
