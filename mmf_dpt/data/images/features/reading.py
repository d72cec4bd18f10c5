"""What the readers of feature files share."""

import pickle
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError, join_names

# The field with each region's class, and the file that names the classes.
VOCABULARIES = {"objects_id": "objects_vocab.txt", "attrs_id": "attributes_vocab.txt"}

# For boxes that come as shares of an image whose size nothing tells. Backbones read only the shares.
NOMINAL_SIZE = (1000, 1000)

Size = tuple[int, int]


class Folder:
    """What a feature file leaves to other files: the names of its classes, and the sizes of its images."""

    def __init__(self, path: Path, photos: Photos) -> None:
        self.path, self.photos = path.parent if path.suffix == ".lmdb" else path, photos

    @cached_property
    def vocabularies(self) -> dict[str, list[str]]:
        paths = {field: self.path / name for field, name in VOCABULARIES.items()}
        return {field: _class_names(path) for field, path in paths.items() if path.is_file()}

    def names(self, field: str, ids: Iterable[int]) -> list[str]:
        if field not in self.vocabularies:
            raise ValueError(f"it has {field}, but {VOCABULARIES[field]}, which names them, is not in its folder")
        names = self.vocabularies[field]
        if not all(0 <= index < len(names) for index in ids):
            raise ValueError(f"it has {field} outside the {len(names)} lines of {VOCABULARIES[field]}")
        return [names[int(index)] for index in ids]

    def in_pixels(self, image: str, shares: NDArray[Any], size: Size | None = None) -> tuple[NDArray[Any], int, int]:
        """Boxes [R, 4], width and height, from boxes whose first four values are shares of the image."""
        if size is None and image in self.photos.paths:
            with self.photos.open(image) as photo:
                size = photo.size
        size = size or NOMINAL_SIZE
        if shares.ndim != 2 or np.abs(shares).max(initial=0) > 2:
            raise ValueError(f"the boxes of image {image} are not shares of its size")
        return shares[:, :4] * np.tile(size, 2), *size


Reader = Callable[[Path, Folder], Iterable[Regions]]


def _class_names(path: Path) -> list[str]:
    with naming(path):
        lines = path.read_text(encoding="utf-8-sig").rstrip().splitlines()
    if not all(line.strip() for line in lines):
        raise UserError(f"{path} has an empty line. Class ids count its lines, so each must name a class.")
    return [line.split(",")[0].strip() for line in lines]  # A line may list synonyms.


def require_fields(record: Mapping[str, Any], *fields: str) -> None:
    if missing := [field for field in fields if record.get(field) is None]:
        raise ValueError(f"it lacks the fields {join_names(missing)}")


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Say which file, line or entry a reader could not make sense of."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot read {place}: it lacks {error}") from error
    except (
        OSError,
        ValueError,
        IndexError,
        TypeError,
        AttributeError,
        EOFError,
        BadZipFile,
        pickle.PickleError,
    ) as error:
        raise UserError(f"Cannot read {place}: {error}") from error


def lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    """The columns of each line of a TSV file that is not empty, after a name for that line."""
    with naming(path), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield f"line {number} of {path}", [column.strip() for column in line.strip().split("\t")]


def decode(text: str, rows: int, dtype: type = np.float32) -> NDArray[Any]:
    """A base64 column as an array [rows, ...]."""
    return np.frombuffer(b64decode(text, validate=True), dtype).reshape(rows, -1)
