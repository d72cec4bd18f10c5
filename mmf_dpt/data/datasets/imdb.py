"""MMF's annotation files, which it calls imdbs: a pickled list of dicts, usually after a header."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from mmf_dpt.data.images.features.reading import naming
from mmf_dpt.data.images.photos import image_id
from mmf_dpt.errors import UserError
from mmf_dpt.files.pickles import load_npy
from mmf_dpt.files.tables import Row


def read_imdb(path: Path) -> Iterator[Row]:
    with naming(path):
        content = load_npy(path)
        entries = content["data"] if isinstance(content, dict) else content
        entries = entries[1:] if len(entries) and "image_id" not in entries[0] else entries
    if not len(entries):
        raise UserError(f"{path} holds no questions.")
    for number, entry in enumerate(entries, 1):
        with naming(f"entry {number} of {path}"):
            row = imdb_row(entry)
        yield row


def imdb_row(entry: Mapping[str, Any]) -> Row:
    """MMF trains and scores on `valid_answers`, those in its vocabulary. The official score needs them all."""
    given = next((entry[key] for key in ("all_answers", "answers", "valid_answers") if entry.get(key) is not None), ())
    answers = [str(answer) for answer in given if answer != "<copy>"]
    file = entry.get("feature_path")
    return {
        "id": str(entry["question_id"]),
        "image_id": image_id(PurePosixPath(file).stem) if file else str(entry["image_id"]),
        "question": str(entry["question_str"] if "question_str" in entry else entry["question"]),
        "answer": max(answers, key=answers.count).strip() if answers else None,
        "answers": answers or None,
    }
