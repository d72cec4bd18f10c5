"""Finding the tables of questions in a folder of a user's own data."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from mmf_dpt.console import notice_once
from mmf_dpt.data.questions.split_names import split_in_name
from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.reading import READERS, first_column_names
from mmf_dpt.errors import UserError, join_names

TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
# Where published datasets keep their tables.
PLACES = ("*.*", "*/*.*", "*/*/metadata.*")
SAVED_BY_DATASETS = ("dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json")


def find_tables(root: Path, columns: Columns) -> list[Path]:
    """`questions.*`; or else a table for each split, or Hugging Face's `metadata.*`; or else the only table."""
    if named := _named_questions(root):
        return [named]
    files = list(_table_files(root))
    by_split = [path for path in files if path.stem == "metadata" or split_of_table(path, root)]
    if tables := [path for path in by_split if _has_questions(path, columns)]:
        _require_one_format(tables)
        return tables
    at_top = [path for path in files if path.parent == root]
    tables = [path for path in at_top if _has_questions(path, columns)] or at_top
    if tables and all(re.fullmatch(r"data-\d+-of-\d+\.arrow", path.name) for path in tables):
        return tables
    if len(tables) > 1:
        names = join_names(path.name for path in tables)
        raise UserError(f"{root} has several tables: {names}. Name one by its path, in place of the folder.")
    if not tables:
        raise UserError(
            f"{root} has no table of questions, such as questions.csv, in any of {join_names(READERS)}. "
            "If your data is elsewhere, name it in DATA_DIR."
        )
    return tables


def unread_tables(root: Path, read: Collection[Path]) -> list[str]:
    """The files of `root` that could be tables, but are not among those that are `read`, nor copies of them."""
    stems = {path.with_suffix("") for path in read}
    others = (path for path in _table_files(root) if path.with_suffix("") not in stems)
    return [str(path.relative_to(root)) for path in others]


def split_of_table(path: Path, root: Path) -> str | None:
    """The split in the name of a table, or else of the folder within `root` that holds it."""
    return split_in_name(path.stem) or (split_in_name(path.parent.name) if path.parent != root else None)


def _named_questions(root: Path) -> Path | None:
    """The folder's `questions.*`. One in a text format wins over the workbook that it was saved from."""
    tables = [path for path in sorted(root.glob("*.*")) if path.stem.lower() == "questions"]
    tables = [path for path in tables if path.suffix.lower() in READERS]
    preferred = [path for path in tables if path.suffix.lower() in TEXT_SUFFIXES] or tables
    _require_one_format(preferred)
    if len(tables) > 1:
        notice_once(f"Reading {preferred[0]}, and not {join_names(p.name for p in tables if p not in preferred)}.")
    return preferred[0] if preferred else None


def _table_files(root: Path) -> Iterator[Path]:
    """Without hidden files, Excel's locks, and what a run has left."""
    for place in PLACES:
        for path in sorted(root.glob(place)):
            is_hidden = any(part.startswith((".", "~$")) for part in path.relative_to(root).parts)
            is_of_a_run = (path.parent / "train.log").exists()
            if path.suffix.lower() in READERS and not (is_hidden or is_of_a_run or path.name in SAVED_BY_DATASETS):
                yield path


def _has_questions(path: Path, columns: Columns) -> bool:
    """False too for what `predict` wrote. A table that cannot be read counts, so that its error is shown."""
    names = first_column_names(path, columns)
    if names is None:
        return True
    return columns.is_header(names) and not {"prediction", "confidence"} <= set(names)


def _require_one_format(tables: list[Path]) -> None:
    seen: dict[str, Path] = {}
    for path in tables:
        other = seen.setdefault(str(path.with_suffix("")).lower(), path)
        if other != path:
            raise UserError(f"{path.parent} has both {other.name} and {path.name}. Keep one.")
