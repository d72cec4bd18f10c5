"""An instruction after a question, such as "Answer with a single word.", which is meant for a chat model."""

import re

ORDERS = "Answer|Reply|Respond|Give|Provide|Keep|Use|Output|Return|Be|Select|Choose|Say|Write|Offer|State"
START = (
    rf"(?:(?:please|just|only|briefly|simply),? )*(?:{ORDERS}|your (?:answer|response)|short answer|one word|in one)\b"
)
# Where one may start: after the end of a sentence, in brackets, or at a capital where a line's end was lost.
BOUNDARY = re.compile(
    rf"(?:(?<=[?.!\uff1f])\s+|\s*(?=\()|\s+(?=(?-i:Answer|Reply|Respond|Please)\b))(?=\(?{START})", re.IGNORECASE
)
MAY_HAVE_ONE = r"[?.!\x{ff1f}]\s|\(|\s(Answer|Reply|Respond|Please)"  # In RE2, for a quick look at a whole column.
ON_THE_FORM = re.compile(
    r"\b(words?|phrase|letter|brief(ly)?|short(ly)?|concise(ly)?|succinct(ly)?|terse|directly|only|sentence|number|"
    r"yes\W+(or\W+)?no)\b",
    re.IGNORECASE,
)


def without_instruction(question: str) -> str:
    """The question alone. An instruction is an order on the answer's form, and asks nothing."""
    for boundary in BOUNDARY.finditer(question):
        asked, rest = question[: boundary.start()], question[boundary.end() :]
        has_question = "?" in asked or len(asked.split()) > 2
        if has_question and "?" not in rest and ON_THE_FORM.search(rest) and ("?" in asked or _is_on_the_answer(rest)):
            return asked
    return question


def _is_on_the_answer(order: str) -> bool:
    """After a statement, "Give the number of cats." is the question itself."""
    return bool(re.search(r"\b(answer|reply|respond|response)\b", order, re.IGNORECASE))
