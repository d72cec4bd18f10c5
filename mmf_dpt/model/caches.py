"""The pipeline's slow steps over a whole split, each done once and then memory-mapped."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from mmf_dpt.console import track
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.declarations.column import declaration_table
from mmf_dpt.files.tables import ROWS_IN_A_CHUNK, MappedTable, Row, cached_table
from mmf_dpt.gap import priors
from mmf_dpt.model.batch import distinct
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.tower_cache import GrounderStore

# Raise these when the same inputs come to give other prompts, or other priors.
PROMPT_FORMAT = 2
PRIOR_FORMAT = 1

PROMPT_SCHEMA = pa.schema(
    {"declaration": pa.string(), "ids": pa.list_(pa.int32()), "word_index": pa.list_(pa.int32()), "blank": pa.int32()}
)
QUESTIONS_GROUNDED_TOGETHER = 128


def prompt_table(pipeline: InputPipeline, table: MappedTable, name: str) -> MappedTable:
    """The declaration and the prompt of each question in `table`, which is the split `name`."""
    declared = declaration_table(table, pipeline.declarer, name) if pipeline.declarer else None

    def rows() -> Iterator[Row]:
        for start in range(0, len(table), ROWS_IN_A_CHUNK):
            span = slice(start, start + ROWS_IN_A_CHUNK)
            questions = table.arrow["question"][span].to_pylist()
            declarations = declared.arrow["declaration"][span].to_pylist() if declared else [None] * len(questions)
            prompts = pipeline.encode_prompts(questions, declarations)
            for declaration, prompt in zip(declarations, prompts, strict=True):
                yield {"declaration": declaration, **prompt}

    source = declared or table
    key = [PROMPT_FORMAT, source.key, pipeline.processor.key, pipeline.prompt_encoder.form, pipeline.answer_length]
    return cached_table("prompts", key, PROMPT_SCHEMA, lambda: track(rows(), f"Tokenizing {name}", len(table)))


class PriorCache:
    """The priors of `questions`, each on its own image in `store` or on the one that `swapped` gives for that."""

    def __init__(
        self, pipeline: InputPipeline, store: GrounderStore, questions: Selection, swapped: Mapping[str, str]
    ) -> None:
        self.store = store
        count = len(questions.rows)

        def rows() -> Iterator[Row]:
            for start in range(0, count, QUESTIONS_GROUNDED_TOGETHER):
                chunk = questions.read(range(start, min(start + QUESTIONS_GROUNDED_TOGETHER, count)))
                image_ids = [swapped.get(row["image_id"], row["image_id"]) for row in chunk]
                yield from pipeline.ground([row["question"] for row in chunk], self._regions(image_ids))

        info = pipeline.info
        grounder = info.grounder.key if info.grounder else None
        key = [PRIOR_FORMAT, grounder, store.key, info.regions.max_regions, questions.key, swapped]
        title = f"Grounding {questions.name}"
        self._table = cached_table("priors", key, priors.SCHEMA, lambda: track(rows(), title, count))

    def read(self, indices: Sequence[int], image_ids: Sequence[str]) -> priors.Priors:
        """The priors of the questions at `indices`, which are on these images."""
        return priors.batch_priors(self._table.rows(indices), self._regions(image_ids))

    def _regions(self, image_ids: Sequence[str]) -> list[Regions]:
        """One for each id, with each image read once."""
        distinct_ids, index = distinct(image_ids, str)
        images = self.store.read(distinct_ids)
        return [images[place] for place in index]
