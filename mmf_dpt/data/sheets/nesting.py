"""From a nested record to flat rows, one for each of its questions, by a `Layout`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature

from mmf_dpt import limits
from mmf_dpt.data.images.photos import is_named_as_a_photo
from mmf_dpt.data.questions.split_names import split_in_name
from mmf_dpt.data.sheets.cell_lists import parse_nested
from mmf_dpt.data.sheets.columns import Columns, normalize_name
from mmf_dpt.data.sheets.conversations import UnknownRoleError, turns
from mmf_dpt.data.sheets.layouts import Layout, built_in_layouts
from mmf_dpt.data.sheets.rows import Cells, SheetRow
from mmf_dpt.errors import UserError

ANY: Any = {"types": []}
USUAL = Columns()
# Where a result of Label Studio has what was entered.
RESULT_KEYS = ("choices", "text", "number", "rating")


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


class _Functions(Functions):
    """What a path can call besides JMESPath's own. Each gives null for what it cannot read."""

    @signature(ANY)
    def _func_turns(self, messages: Any) -> list[dict[str, object]] | None:
        return turns(messages) if _are_objects(messages) else None

    @signature(ANY)
    def _func_results(self, annotations: Any) -> dict[str, list[object]]:
        """What Label Studio's annotators entered, by the name of the field. An only field is the answer."""
        entered: dict[str, list[object]] = {}
        for result in search("[?!was_cancelled].result[] | [?from_name]", annotations) or ():
            value = search(f"value.[{', '.join(RESULT_KEYS)}][]", result)
            if value:
                entered.setdefault(str(result["from_name"]), []).extend(value)
        is_unnamed = len(entered) == 1 and not USUAL.find("answer", entered) and not USUAL.find("question", entered)
        return {"answer": next(iter(entered.values()))} if is_unnamed else entered

    @signature(ANY)
    def _func_questions_in(self, record: Mapping[str, Any]) -> list[dict[str, object]] | None:
        """The record's one list of objects with questions; or its list of questions, beside that of their answers."""
        names = list(record)
        values = list(record.values())
        asked = [values[place] for place in USUAL.find("question", names)]
        if asked and isinstance(asked[0], str):
            return None
        nested = [value for value in values if _are_objects(value) and USUAL.find("question", value[0])]
        if len(nested) == 1:
            return nested[0]
        if not (asked and isinstance(asked[0], list)) or _are_objects(asked[0]):
            return None
        answers = [values[place] for place in USUAL.find("answer", names)]
        if not answers:
            return [{"question": question} for question in asked[0]]
        if len(asked[0]) == 1:
            return [{"question": asked[0][0], "answer": answers[0]}]
        if isinstance(answers[0], list) and len(answers[0]) == len(asked[0]):
            return [{"question": q, "answer": a} for q, a in zip(asked[0], answers[0], strict=True)]
        return None


OPTIONS = jmespath.Options(custom_functions=_Functions())
_compiled = cache(jmespath.compile)


def search(path: str, value: object) -> Any:
    return _compiled(path).search(value, OPTIONS)


def records_in(content: object, path: Path, columns: Columns) -> list[object]:
    """The records of a JSON file: a list; an object with one such list; or a map from ids, splits or photos to them."""
    if columns.layout.records:
        try:
            content = search(columns.layout.records, content)
        except (JMESPathError, TypeError) as error:
            raise UserError(f"{path} does not suit layout.records: {str(error)[:200]}") from error
    if isinstance(content, dict):
        lists = {key: value for key, value in content.items() if isinstance(value, list)}
        asking = {key: value for key, value in lists.items() if _are_objects(value) and USUAL.slots(value[0])}
        if isinstance(content.get("image"), str) and (columns.is_header(content) or asking):
            content = [content]
        elif len(asking) > 1 and all(map(split_in_name, asking)):
            content = [{"split": split, **record} for split, records in asking.items() for record in records]
        elif asking and len(lists) == len(content) and all(map(is_named_as_a_photo, lists)):
            content = [{"image": photo, "questions": questions} for photo, questions in lists.items()]
        elif len(asking) == 1 or len(lists) == 1:
            [content] = (asking if len(asking) == 1 else lists).values()
        elif all(isinstance(value, dict) for value in content.values()):
            content = [{"id": key, **value} for key, value in content.items()]
    if not isinstance(content, list):
        raise UserError(
            f"{path} must be a list of objects, each with an image, a question and an answer. "
            "If it has one elsewhere, name that in layout.records."
        )
    return content


def flat_rows(row: SheetRow, columns: Columns) -> list[SheetRow]:
    """The row itself, unless the user's layout or a built-in one describes it."""
    record = {name: _parsed(value) for name, value in row.cells}
    if columns.layout.describes_records:
        try:
            return _flattened(row, record, columns.layout, columns) or _no_list(row, columns.layout, record)
        except (JMESPathError, TypeError) as error:
            raise UserError(f"{row.where} does not suit the option `layout`: {str(error)[:200]}") from error
    for layout, names in _layouts_for(record):
        try:
            rows = _flattened(row, {names.get(name, name): value for name, value in record.items()}, layout, columns)
        except (JMESPathError, TypeError):
            continue
        if rows is not None:
            return rows
    return [row]


def _no_list(row: SheetRow, layout: Layout, record: Mapping[str, object]) -> list[SheetRow]:
    if layout.each and _is_kept(layout, record) and not isinstance(search(layout.each, record), list):
        raise UserError(f"{row.where} has no list at layout.each, '{layout.each}'.")
    return []


def _parsed(value: object) -> object:
    """A spreadsheet holds a list or an object as text."""
    is_text_of_one = isinstance(value, str) and value.lstrip()[:1] in "[{" and ("'" in value or '"' in value)
    nested = parse_nested(str(value)) if is_text_of_one else None
    return value if nested is None else nested


def _layouts_for(record: Mapping[str, object]) -> Iterator[tuple[Layout, dict[str, str]]]:
    """The built-in ones whose fields the record has in any case, each with its own names for those."""
    lower = {name.strip().casefold(): name for name in record}
    has_a_list = any(isinstance(value, list) for value in record.values())
    for has, layout in built_in_layouts():
        if has <= lower.keys() and (has or has_a_list):
            yield layout, {lower[name]: name for name in has}


def _is_kept(layout: Layout, record: Mapping[str, object]) -> bool:
    return not layout.keep or bool(search(layout.keep, record))


def _flattened(row: SheetRow, record: Mapping[str, object], layout: Layout, columns: Columns) -> list[SheetRow] | None:
    """None if the record has no list at `each`."""
    if not _is_kept(layout, record):
        return []
    try:
        items = search(layout.each, record) if layout.each else [{}]
    except UnknownRoleError as error:
        raise UserError(f"{row.where} {error}") from error
    if not isinstance(items, list):
        return None
    limits.require_within(limits.QUESTIONS_IN_A_RECORD, len(items), "questions", row.where)
    inherited = _inherited(record, columns) if layout.each else record
    rows = []
    for item in items:
        own = item if isinstance(item, dict) else {"question": item}
        placed = {role: search(path, {**record, **own}) for role, path in layout.paths.items()}
        rows.append(replace(row, cells=_cells({**inherited, **own}, placed, columns)))
    return rows


def _inherited(record: Mapping[str, object], columns: Columns) -> dict[str, object]:
    """What each of a record's questions takes of it: its image and its plain fields, but not its id, or its text."""
    names = list(record)
    images = {names[place] for place in columns.find("image", names)}
    own = {names[place] for role in ("id", "question", "answer") for place in columns.find(role, names)} - images
    return {
        f"record {name}" if name in own else name: value
        for name, value in record.items()
        if name in images or not isinstance(value, list | dict)
    }


def _cells(fields: Mapping[str, object], placed: Mapping[str, object], columns: Columns) -> Cells:
    """The `fields`, with the values that a layout has `placed` in those of their roles."""
    names = list(fields)
    replaced = {names[place] for role in placed for place in columns.find(role, names)}
    cells = {name: value for name, value in fields.items() if name not in replaced} | dict(placed)
    for role, chosen in columns.named().items():
        if role in cells and normalize_name(chosen) not in map(normalize_name, cells):
            cells[chosen] = cells.pop(role)
    return list(cells.items())
