"""What the readers of feature files share."""

from base64 import b64decode
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError, join_names

# The field with each region's class, and the file that names the classes.
VOCABULARIES = {"objects_id": "objects_vocab.txt", "attrs_id": "attributes_vocab.txt"}

# For boxes that come as shares of an image whose size is unknown. Backbones read only the shares.
NOMINAL_SIZE = (1000, 1000)

# An image's width and height in pixels.
Size = tuple[int, int]


class FeatureFolder:
    """A folder of feature files, with what they leave to other files: the classes' names, and the images' sizes."""

    def __init__(self, path: Path, photos: Photos) -> None:
        self.path = path.parent if path.suffix == ".lmdb" else path
        self.photos = photos

    @cached_property
    def vocabularies(self) -> dict[str, list[str]]:
        """The class names for each field of `VOCABULARIES` whose file is in the folder."""
        paths = {field: self.path / name for field, name in VOCABULARIES.items()}
        return {field: _read_vocabulary(path) for field, path in paths.items() if path.is_file()}

    def class_names(self, field: str, class_ids: Collection[int]) -> list[str]:
        """The name of each class id, by the vocabulary of `field`."""
        if field not in self.vocabularies:
            raise ValueError(f"it has {field}, but {VOCABULARIES[field]}, which names them, is not in its folder")
        names = self.vocabularies[field]
        if not all(0 <= class_id < len(names) for class_id in class_ids):
            raise ValueError(f"it has {field} outside the {len(names)} lines of {VOCABULARIES[field]}")
        return [names[int(class_id)] for class_id in class_ids]

    def image_size(self, image_id: str) -> Size:
        """The size of an image's photo, or `NOMINAL_SIZE` if there is no photo."""
        if image_id not in self.photos.paths:
            return NOMINAL_SIZE
        with self.photos.open(image_id) as photo:
            return photo.size


# A function that reads the images of one feature file.
Reader = Callable[[Path, FeatureFolder], Iterable[Regions]]


def _read_vocabulary(path: Path) -> list[str]:
    """The class name on each line. Where a line lists synonyms, it is the first of them."""
    with report_read_errors(path):
        lines = path.read_text(encoding="utf-8-sig").rstrip().splitlines()
    if not all(line.strip() for line in lines):
        raise UserError(f"{path} has an empty line. Class ids count its lines, so each must name a class.")
    return [line.split(",")[0].strip() for line in lines]


def to_pixel_boxes(image_id: str, shares: NDArray[np.floating], size: Size) -> NDArray[np.floating]:
    """Boxes [R, 4] in pixels, from boxes [R, 4 or more] whose first four values are shares of the image."""
    if shares.ndim != 2 or np.abs(shares).max(initial=0) > 2:
        raise ValueError(f"the boxes of image {image_id} are not shares of its size")
    return shares[:, :4] * np.tile(size, 2)


def require_fields(record: Mapping[str, object], *fields: str) -> None:
    """Raise a ValueError that names the fields that `record` lacks, if there are any."""
    if missing := [field for field in fields if record.get(field) is None]:
        raise ValueError(f"it lacks the fields {join_names(missing)}")


@contextmanager
def report_read_errors(where: str | Path) -> Iterator[None]:
    """Turn a reader's exception into a `UserError` that names the file, line or entry `where`."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot read {where}: it lacks {error}") from error
    except UserError:
        raise
    except Exception as error:  # Libraries raise errors of any type for a damaged file.
        raise UserError(f"Cannot read {where}: {error}") from error


def read_tsv_lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    """For each line of a TSV file that is not empty, a name for it in error messages, and its columns."""
    with report_read_errors(path), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if text := line.strip():
                columns = [column.strip() for column in text.split("\t")]
                yield f"line {number} of {path}", columns


def decode_base64(text: str, rows: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A base64 column as an array [rows, values per row]."""
    data = b64decode(text, validate=True)
    return np.frombuffer(data, dtype).reshape(rows, -1)
