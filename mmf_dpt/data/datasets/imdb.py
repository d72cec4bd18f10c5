"""MMF's annotation files, which it calls imdbs: a pickled list of dicts, usually after a header."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from mmf_dpt.data.images.features.reading import report_read_errors
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.data.questions.answers import most_common_answer
from mmf_dpt.errors import UserError
from mmf_dpt.files.pickles import load_npy
from mmf_dpt.files.tables import Row


def read_imdb(path: Path) -> Iterator[Row]:
    """The question table's rows for the entries of an imdb file."""
    with report_read_errors(path):
        content = load_npy(path)
        entries = content["data"] if isinstance(content, dict) else content
        has_header = len(entries) > 0 and "image_id" not in entries[0]
        if has_header:
            entries = entries[1:]
    if len(entries) == 0:
        raise UserError(f"{path} holds no questions.")
    for number, entry in enumerate(entries, 1):
        with report_read_errors(f"entry {number} of {path}"):
            row = imdb_row(entry)
        yield row


def imdb_row(entry: Mapping[str, Any]) -> Row:
    """The question table's row for one entry of an imdb."""
    answers = _human_answers(entry)
    feature_path = entry.get("feature_path")
    question_key = "question_str" if "question_str" in entry else "question"
    return {
        "id": str(entry["question_id"]),
        "image_id": image_id(PurePosixPath(feature_path).stem) if feature_path else str(entry["image_id"]),
        "question": str(entry[question_key]),
        "answer": most_common_answer(answers).strip() if answers else None,
        "answers": answers or None,
    }


def _human_answers(entry: Mapping[str, Any]) -> list[str]:
    """The fullest list of answers that the entry has.

    MMF trains and scores on `valid_answers`, those in its vocabulary. The official score needs them all.
    """
    for key in ("all_answers", "answers", "valid_answers"):
        if entry.get(key) is not None:
            return [str(answer) for answer in entry[key] if answer != "<copy>"]
    return []
