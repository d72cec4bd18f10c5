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
    def rows() -> Iterator[Row]:
        texts = questions.arrow["question"].cast(pa.large_string())
        distinct = pc.unique(texts)
        distinct = distinct.take(pc.sort_indices(pc.utf8_length(distinct)))  # A batch of like lengths has less padding.
        parts, earlier = [], declarer.fallbacks
        with ProgressBar(f"Declaring {name}", len(distinct)) as bar:
            for start in range(0, len(distinct), QUESTIONS_AT_A_TIME):
                parts.append(
                    pa.array(declarer(distinct[start : start + QUESTIONS_AT_A_TIME].to_pylist()), pa.large_string())
                )
                bar.advance(len(parts[-1]))
        if fallbacks := declarer.fallbacks - earlier:
            notice(describe_fallbacks(fallbacks, len(distinct)))
        declared = pa.concat_arrays(parts)
        for places in pc.index_in(texts, distinct).chunks:
            yield from ({"declaration": text} for text in declared.take(places).to_pylist())

    return cached_table("declarations", [questions.key, declarer.key], SCHEMA, rows)
