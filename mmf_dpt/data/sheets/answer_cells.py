"""The answers in one cell: a text, several, or an object that holds or scores them."""

from mmf_dpt.data.sheets.cell_lists import parse_nested
from mmf_dpt.data.sheets.columns import normalize_name
from mmf_dpt.data.sheets.rows import Spelled

# The columns whose text may hold several answers between bars.
PLURAL_COLUMNS = ("answers", "directanswers")
# Where an object has the answer: VQA's key, and Label Studio's.
ANSWER_KEYS = ("answer", "choices", "text")


def answers_in(column: str, value: object) -> list[object]:
    """Of LXMERT's map from answers to scores, the best. An object that holds none stays as it is, to be refused."""
    value = _parsed(column, value)
    if _is_a_map_of_scores(value):
        scores = scores_in(column, value)
        return [answer for answer, score in scores.items() if score == max(scores.values())]
    items = value if isinstance(value, list) else [value]
    return [answer for item in items for answer in _entered_in(item)]


def scores_in(column: str, value: object) -> dict[str, float]:
    """The scores above 0 in LXMERT's map. Any other value has none."""
    label = _parsed(column, value)
    if not (isinstance(label, dict) and _is_a_map_of_scores(label)):
        return {}
    return {answer: min(score.value, 1) for answer, score in label.items() if score.value > 0}


def _parsed(column: str, value: object) -> object:
    """A cell's text may be a list or an object.

    Only a column in the plural holds several answers between bars, or a list of bare numbers: one answer such as
    [2, 3] may be a place or a range.
    """
    if not isinstance(value, str):
        return value
    is_plural = normalize_name(column) in PLURAL_COLUMNS
    nested = parse_nested(value)
    if nested is not None and (is_plural or "'" in value or '"' in value):
        return nested
    return value.split("|") if is_plural and "|" in value else value


def _is_a_map_of_scores(value: object) -> bool:
    """Unlike a box's x and y."""
    if not isinstance(value, dict) or "answer" in value or {"x", "y"} <= value.keys():
        return False
    return all(isinstance(score, Spelled) and isinstance(score.value, int | float) for score in value.values())


def _entered_in(item: object) -> list[object]:
    if not isinstance(item, dict):
        return [item]
    entered = next((item[key] for key in ANSWER_KEYS if key in item), item)
    return entered if isinstance(entered, list) else [entered]
