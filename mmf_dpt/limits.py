"""Limits on the size of inputs. Each is far above real use, so larger input is most often a broken file."""

from mmf_dpt.errors import UserError

QUESTION_CHARACTERS = 1_000
ANSWER_CHARACTERS = 200
ROW_CHARACTERS = 100_000
IMAGE_PIXELS = 175_000_000
REGIONS = 1_000


def require_within(limit: int, size: int, unit: str, what: object) -> None:
    """Require `size <= limit`. `what` names the input in the error message, and `unit` what is counted."""
    if size > limit:
        raise UserError(f"{what} has {size:,} {unit}, and the limit is {limit:,}.")


def require_question(text: str, what: object = "The question") -> None:
    """Require that a question is not too long. `what` names it in the error message."""
    require_within(QUESTION_CHARACTERS, len(text), "characters", what)
