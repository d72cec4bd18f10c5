"""The declarer's training data: GQA's full answers, with a mask in place of the short answer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from mmf_dpt.data.datasets.gqa import read_records
from mmf_dpt.data.questions.answers import YES_NO
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.files.cache import file_stamps
from mmf_dpt.files.json_files import field
from mmf_dpt.files.tables import MappedTable, Row, cached_table

# Raise this when the same records come to give other pairs.
FORMAT_VERSION = 1

# A question has either a `declaration`, or the reason why it is `skipped`.
SCHEMA = pa.schema([(name, pa.string()) for name in ("id", "image_id", "question", "declaration", "skipped")])


def pair_table(files: Sequence[Path]) -> MappedTable:
    """A cached table with a row for each question in GQA's question `files`. See `SCHEMA`."""

    def rows() -> Iterator[Row]:
        for question_id, record, location in read_records(files):
            image_id = field(record, "imageId", str, location)
            question = field(record, "question", str, location)
            row = {"id": question_id, "image_id": image_id, "question": question}
            if record.get("fullAnswer") in (None, ""):
                yield {**row, "skipped": "with no fullAnswer"}
                continue
            full_answer = field(record, "fullAnswer", str, location)
            answer = field(record, "answer", str, location)
            declaration = mask_answer(full_answer, answer)
            masks = declaration.count(MASK)
            if masks == 0:
                yield {**row, "skipped": "whose fullAnswer lacks the answer"}
            elif masks > 1:
                yield {**row, "skipped": "whose fullAnswer repeats the answer"}
            else:
                yield {**row, "declaration": declaration}

    return cached_table("pairs", [FORMAT_VERSION, file_stamps(files)], SCHEMA, rows)


def mask_answer(full_answer: str, answer: str) -> str:
    """Mask the answer wherever it stands as whole words: "man" is not in "woman" or in "man-made"."""
    answer = answer.strip().lower()
    if answer in YES_NO:
        return MASK
    sentence = " ".join(full_answer.lower().split())
    return re.sub(rf"(?<![\w-]){re.escape(answer)}(?![\w-])", MASK, sentence)


def training_pairs(questions: Sequence[str], declarations: Sequence[str]) -> dict[str, str]:
    """Each distinct question's commonest declaration."""
    counts_by_question: dict[str, Counter[str]] = defaultdict(Counter)
    for question, declaration in zip(questions, declarations, strict=True):
        counts_by_question[question][_without_hints(declaration, question)] += 1
    return {question: counts.most_common(1)[0][0] for question, counts in counts_by_question.items()}


def _without_hints(declaration: str, question: str) -> str:
    """The declaration without "an [MASK]" and "[MASK] are".

    Those agree with the answer, which the declarer never sees, so it could only guess them.
    """
    declaration = re.sub(rf"\ban (?={re.escape(MASK)})", "a ", declaration)
    if "are" in question.lower().split():
        return declaration
    return declaration.replace(f"{MASK} are ", f"{MASK} is ")
