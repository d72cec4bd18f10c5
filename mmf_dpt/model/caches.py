"""The pipeline's slow steps over a whole split, each done once and then memory-mapped."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from mmf_dpt.console import ProgressBar, track
from mmf_dpt.data.images.photos import PhotoStore
from mmf_dpt.data.questions.instructions import MAY_HAVE_ONE
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.declarations.column import declaration_table
from mmf_dpt.dpt.fitted_head import Vectors
from mmf_dpt.files.cache import cached_folder
from mmf_dpt.files.tables import ROWS_IN_A_CHUNK, MappedTable, Row, cached_table
from mmf_dpt.gap import priors
from mmf_dpt.model.head_encoders import QuestionEncoder
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.tower_cache import GrounderStore
from mmf_dpt.sequences import batched, distinct

# Raise these when the same inputs come to give other prompts, priors or vectors.
PROMPT_FORMAT = 2
PRIOR_FORMAT = 2
VECTOR_FORMAT = 1

PROMPT_SCHEMA = pa.schema(
    {"declaration": pa.string(), "ids": pa.list_(pa.int32()), "word_index": pa.list_(pa.int32()), "blank": pa.int32()}
)
QUESTIONS_GROUNDED_TOGETHER = 128
PRIORS_HELD = 32 * QUESTIONS_GROUNDED_TOGETHER
QUESTIONS_ENCODED_TOGETHER = 1024
VECTORS_FILE = "vectors.npy"


def table_as_read(pipeline: InputPipeline, table: MappedTable) -> MappedTable:
    """The question `table` with its questions as the pipeline reads them. Most tables stay as they are."""
    texts = pc.unique(table.arrow["question"].filter(pc.match_substring_regex(table.arrow["question"], MAY_HAVE_ONE)))
    if all(pipeline.as_read(text) == text for text in texts.to_pylist()):
        return table

    def rows() -> Iterator[Row]:
        for chunk in table.arrow.to_batches():
            yield from ({**row, "question": pipeline.as_read(row["question"])} for row in chunk.to_pylist())

    return cached_table("questions", [PROMPT_FORMAT, "as read", table.key], table.arrow.schema, rows)


def prompt_table(pipeline: InputPipeline, table: MappedTable, name: str) -> MappedTable:
    """The declaration and the prompt of each question in `table`, which is the split `name`."""
    table = table_as_read(pipeline, table)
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

    def priors_of(chunk: Sequence[Row]) -> list[priors.PackedPrior]:
        texts = [pipeline.as_read(row["question"]) for row in chunk]
        images = read_each(store, [swapped.get(row["image_id"], row["image_id"]) for row in chunk])
        return pipeline.priors(pipeline.asked(texts, images))

    def rows() -> Iterator[Row]:
        """A source may spend much on each photo, so it gets the questions on one together."""
        for indices in batched(range(count), PRIORS_HELD):
            held = questions.read(indices)
            order = np.argsort([row["image_id"] for row in held], kind="stable")
            made = []
            for places in batched(order, QUESTIONS_GROUNDED_TOGETHER):
                made += priors_of([held[place] for place in places])
            yield from (made[place] for place in order.argsort())

    asked = [questions.key, table_as_read(pipeline, questions.table).key]
    key = [PRIOR_FORMAT, pipeline.prior_key, store.key, pipeline.info.regions.max_regions, asked, swapped]
    return cached_table("priors", key, priors.SCHEMA, lambda: track(rows(), f"Grounding {questions.name}", count))


def question_vectors(encoder: QuestionEncoder, table: MappedTable, name: str) -> Vectors:
    """What the fitted head reads of each question in `table`, which is the split `name`."""
    column = table.arrow["question"]
    texts = pc.unique(column)

    def build(folder: Path) -> None:
        shape = (len(texts), encoder(["?"]).distinct.shape[1])
        vectors = np.lib.format.open_memmap(folder / VECTORS_FILE, "w+", np.float32, shape)
        with ProgressBar(f"Encoding the questions of {name}", len(texts)) as bar:
            for start in range(0, len(texts), QUESTIONS_ENCODED_TOGETHER):
                chunk = texts[start : start + QUESTIONS_ENCODED_TOGETHER].to_pylist()
                vectors[start : start + len(chunk)] = encoder(chunk).distinct.numpy()
                bar.advance(len(chunk))
        vectors.flush()

    folder = cached_folder("question_vectors", [VECTOR_FORMAT, table.key, encoder.key], build)
    index = pc.index_in(column, texts).to_numpy().astype(np.int64)
    return Vectors(torch.from_numpy(np.load(folder / VECTORS_FILE, mmap_mode="c")), torch.from_numpy(index))


def read_each(store: GrounderStore | PhotoStore, image_ids: Sequence[str]) -> list[Any]:
    """The regions or the photo of each id, with each image read once."""
    distinct_ids, index = distinct(image_ids, str)
    images = store.read(distinct_ids)
    return [images[place] for place in index]
