"""The largest inputs that are taken. Each is far above real use, and what is past one is most often a broken file."""

from mmf_dpt.errors import UserError

QUESTION_CHARACTERS = 1_000
ANSWER_CHARACTERS = 200
ROW_CHARACTERS = 100_000
IMAGE_PIXELS = 175_000_000
REGIONS = 1_000


def require_within(limit: int, size: int, unit: str, what: object) -> None:
    if size > limit:
        raise UserError(f"{what} has {size:,} {unit}, and the limit is {limit:,}.")


def require_question(text: str, what: object = "The question") -> None:
    require_within(QUESTION_CHARACTERS, len(text), "characters", what)
