"""The declarations of a whole question table: each distinct question is declared once, and the result is kept."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from mmf_dpt.console import ProgressBar, notice
from mmf_dpt.declarations.interface import Declarer, describe_fallbacks
from mmf_dpt.files.tables import MappedTable, Row, cached_table

QUESTIONS_AT_A_TIME = 1024
SCHEMA = pa.schema({"declaration": pa.string()})


def declaration_table(questions: MappedTable, declarer: Declarer, name: str) -> MappedTable:
    """A cached table with the declaration of each row of `questions`. `name` is shown in the progress bar."""

    def rows() -> Iterator[Row]:
        texts = questions.arrow["question"].cast(pa.large_string())
        distinct = pc.unique(texts)
        by_length = pc.sort_indices(pc.utf8_length(distinct))  # A batch of like lengths has less padding.
        distinct = distinct.take(by_length)
        declarations = _declare_all(distinct, declarer, name)
        for indices in pc.index_in(texts, distinct).chunks:
            for declaration in declarations.take(indices).to_pylist():
                yield {"declaration": declaration}

    return cached_table("declarations", [questions.key, declarer.key], SCHEMA, rows)


def _declare_all(questions: pa.Array, declarer: Declarer, name: str) -> pa.Array:
    fallbacks_before = declarer.fallbacks
    chunks = []
    with ProgressBar(f"Declaring {name}", len(questions)) as bar:
        for start in range(0, len(questions), QUESTIONS_AT_A_TIME):
            batch = questions[start : start + QUESTIONS_AT_A_TIME].to_pylist()
            declarations = declarer(batch)
            chunks.append(pa.array(declarations, pa.large_string()))
            bar.advance(len(declarations))
    if fallbacks := declarer.fallbacks - fallbacks_before:
        notice(describe_fallbacks(fallbacks, len(questions)))
    return pa.concat_arrays(chunks)
