"""The pipeline's slow steps over a whole split, each done once and then memory-mapped."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from mmf_dpt.console import track
from mmf_dpt.data.images.photos import PhotoStore
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.declarations.column import declaration_table
from mmf_dpt.files.tables import ROWS_IN_A_CHUNK, MappedTable, Row, cached_table
from mmf_dpt.gap import priors
from mmf_dpt.model.batch import distinct
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.tower_cache import GrounderStore

# Raise these when the same inputs come to give other prompts, or other priors.
PROMPT_FORMAT = 2
PRIOR_FORMAT = 2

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


def prior_table(
    pipeline: InputPipeline, store: GrounderStore | PhotoStore, questions: Selection, swapped: Mapping[str, str]
) -> MappedTable:
    """The priors of `questions`, each on its own image in `store` or on the one that `swapped` gives for that."""
    count = len(questions.rows)
    grounder = pipeline.info.grounder

    def rows() -> Iterator[Row]:
        for start in range(0, count, QUESTIONS_GROUNDED_TOGETHER):
            chunk = questions.read(range(start, min(start + QUESTIONS_GROUNDED_TOGETHER, count)))
            texts = [row["question"] for row in chunk]
            images = read_each(store, [swapped.get(row["image_id"], row["image_id"]) for row in chunk])
            yield from (
                pipeline.ground(texts, images) if grounder else pipeline.own_priors(pipeline.asked(texts, images))
            )

    source = grounder.key if grounder else pipeline.options.parts["gap.prior"].key
    key = [PRIOR_FORMAT, source, store.key, pipeline.info.regions.max_regions, questions.key, swapped]
    return cached_table("priors", key, priors.SCHEMA, lambda: track(rows(), f"Grounding {questions.name}", count))


def read_each(store: GrounderStore | PhotoStore, image_ids: Sequence[str]) -> list[Any]:
    """The regions or the photo of each id, with each image read once."""
    distinct_ids, index = distinct(image_ids, str)
    images = store.read(distinct_ids)
    return [images[place] for place in index]
