"""The question table that every dataset is read into, and ways to divide it."""

import zlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mmf_dpt import limits
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import MappedTable, Row, cached_table

# Raise this when a reader comes to give other rows for the same file.
FORMAT_VERSION = 1

# Ids are strings: GQA has both "01827492" and "1827492". `answer` is null in an unlabelled split.
# Where several people answered, `answers` has what each said, and `answer` is the commonest.
# Where several answers are right, `accepted` has them.
SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("id", "image_id", "question", "answer")]
    + [(name, pa.list_(pa.string())) for name in ("answers", "accepted")]
)


def question_table(key: object, read: Callable[[], Iterable[Row]]) -> MappedTable:
    def checked() -> Iterator[Row]:
        seen = set()
        for row in read():
            if row["id"] in seen:
                raise UserError(f"The question id '{row['id']}' occurs twice in one split.")
            seen.add(row["id"])
            limits.require_question(row["question"], f"The question {row['id']}")
            yield row

    return cached_table("questions", [FORMAT_VERSION, key], SCHEMA, checked)


def sort_by_hash(images: Iterable[str]) -> list[str]:
    return sorted(images, key=lambda image: (zlib.crc32(image.encode()), image))


def held_out(questions: MappedTable, share: float) -> NDArray[np.bool_]:
    """Mark the questions on `share` of the images. The choice depends on the image ids alone."""
    images = sort_by_hash(pc.unique(questions.arrow["image_id"]).to_pylist())
    count = max(1, round(share * len(images))) if share else 0
    return pc.is_in(questions.arrow["image_id"], pa.array(images[:count], pa.string())).to_numpy()


def shuffle_image_ids(image_ids: pa.ChunkedArray) -> dict[str, str]:
    """Pair each image with another one, for the control that shows how much a model looks."""
    images = np.random.default_rng(0).permutation(pc.unique(image_ids).to_pylist()).tolist()
    return dict(zip(images, images[1:] + images[:1], strict=True))
