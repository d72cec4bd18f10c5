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
    def rows() -> Iterator[Row]:
        for question_id, record, where in read_records(files):
            image, question = (field(record, name, str, where) for name in ("imageId", "question"))
            row = {"id": question_id, "image_id": image, "question": question}
            if record.get("fullAnswer") in (None, ""):
                yield {**row, "skipped": "with no fullAnswer"}
                continue
            declaration = mask_answer(*(field(record, name, str, where) for name in ("fullAnswer", "answer")))
            if (masks := declaration.count(MASK)) == 1:
                yield {**row, "declaration": declaration}
            else:
                yield {**row, "skipped": f"whose fullAnswer {'repeats' if masks else 'lacks'} the answer"}

    return cached_table("pairs", [FORMAT_VERSION, file_stamps(files)], SCHEMA, rows)


def mask_answer(full_answer: str, answer: str) -> str:
    """Mask the answer wherever it stands as whole words: "man" is not in "woman" or in "man-made"."""
    answer = answer.strip().lower()
    if answer in YES_NO:
        return MASK
    return re.sub(rf"(?<![\w-]){re.escape(answer)}(?![\w-])", MASK, " ".join(full_answer.lower().split()))


def training_pairs(questions: Sequence[str], declarations: Sequence[str]) -> dict[str, str]:
    """Each distinct question's commonest declaration."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for question, declaration in zip(questions, declarations, strict=True):
        seen[question][_without_hints(declaration, question)] += 1
    return {question: counts.most_common(1)[0][0] for question, counts in seen.items()}


def _without_hints(declaration: str, question: str) -> str:
    """ "an [MASK]" and "[MASK] are" agree with the answer, which the declarer never sees. It could only guess them."""
    declaration = re.sub(rf"\ban (?={re.escape(MASK)})", "a ", declaration)
    return declaration if "are" in question.lower().split() else declaration.replace(f"{MASK} are ", f"{MASK} is ")
