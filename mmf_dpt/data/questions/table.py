"""The question table that every dataset is read into, and ways to divide it."""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mmf_dpt import limits
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import MappedTable, Row, cached_table

# Raise this when a reader comes to give other rows for the same file.
FORMAT_VERSION = 5

# Ids are strings: GQA has both "01827492" and "1827492". `answer` is null in an unlabelled split.
# Where several people answered, `answers` has what each said, and `answer` is the most common.
# Where several answers are right, `accepted` has them. Where answers have their own scores, `scores` has those as JSON.
# `choices` are the only answers that a question allows, if it has any.
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("image_id", pa.string()),
        ("question", pa.string()),
        ("answer", pa.string()),
        ("answers", pa.list_(pa.string())),
        ("accepted", pa.list_(pa.string())),
        ("scores", pa.string()),
        ("choices", pa.list_(pa.string())),
    ]
)


def question_table(key: object, read: Callable[[], Iterable[Row]]) -> MappedTable:
    """The cached question table for `key`. On first use it is built from the rows of `read()`, which are checked."""

    def checked_rows() -> Iterator[Row]:
        seen_ids = set()
        for row in read():
            if row["id"] in seen_ids:
                raise UserError(f"The question id '{row['id']}' occurs twice in one split.")
            seen_ids.add(row["id"])
            limits.require_question(row["question"], f"The question {row['id']}")
            yield row

    return cached_table("questions", [FORMAT_VERSION, key], SCHEMA, checked_rows)


def questions_checksum(rows: Iterable[Row]) -> str:
    """Stands for these questions with their ids and answers, in this order, whatever file they are from."""
    checksum = hashlib.sha256()
    for row in rows:
        # Empty `scores` and `choices` do not count, as in the checksums that earlier releases stored.
        values = [row.get(name) for name in SCHEMA.names if name not in ("scores", "choices") or row.get(name)]
        checksum.update(json.dumps(values).encode())
    return checksum.hexdigest()[:20]


def sort_by_hash(image_ids: Iterable[str]) -> list[str]:
    """The ids in an order that looks random, and depends on the ids alone."""
    return sorted(image_ids, key=lambda image_id: (zlib.crc32(image_id.encode()), image_id))


def on_share_of_images(
    column: pa.ChunkedArray, count: Callable[[int], int], originals: Mapping[str, str]
) -> NDArray[np.bool_]:
    """A mask of the questions on some of the images in `column`: `count` gives how many, from how many there are.

    `originals` has each image that may be chosen, with the one that it is a copy of. The choice depends on those alone.
    """
    distinct = sort_by_hash(set(originals.values()))
    chosen = set(distinct[: count(len(distinct))])
    image_ids = [image for image, original in originals.items() if original in chosen]
    return pc.is_in(column, pa.array(image_ids, pa.string())).to_numpy()


def shuffle_image_ids(image_ids: pa.ChunkedArray) -> dict[str, str]:
    """A map from each image to another one, for the control that shows how much a model looks."""
    distinct = pc.unique(image_ids).to_pylist()
    shuffled = np.random.default_rng(0).permutation(distinct).tolist()
    successors = shuffled[1:] + shuffled[:1]
    return dict(zip(shuffled, successors, strict=True))
