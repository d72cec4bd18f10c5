"""From the way that a table names an image to the image's id."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from mmf_dpt.data.images.photos import SUFFIXES, path_id
from mmf_dpt.errors import UserError, join_names

Parts = tuple[str, ...]


class ImageFinder:
    """A table may give the id, any path that ends with the id, or the end of the id if only one image has that.

    A number may have lost its leading zeros. The ids are the images' paths in `folder`.
    """

    def __init__(self, image_ids: Iterable[str], folder: Path) -> None:
        self._folder = folder
        self._image_ids = set(image_ids)
        self._by_path: dict[Parts, list[str]] = defaultdict(list)
        self._by_ending: dict[Parts, list[str]] = defaultdict(list)
        self._by_number: dict[str, list[str]] = defaultdict(list)
        self._named_in: dict[str, tuple[str, str]] = {}  # By id: a folder that a longer path put it in, and that path.
        for image_id in sorted(self._image_ids):
            parts = _folded_parts(image_id)
            self._by_path[parts].append(image_id)
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(image_id)
            if parts and parts[-1].isdecimal():
                self._by_number[parts[-1].lstrip("0")].append(image_id)

    def find(self, image: str, where: str, table: Path) -> str:
        """The id of the one image that is named `image` in `table`. Of several, one beside the table wins."""
        path = PurePosixPath(image.replace("\\", "/"))
        if path.suffix.lower() in SUFFIXES:
            path = path.with_suffix("")
        name = path_id(path)
        if name in self._image_ids:
            return name
        matches = self._longest_matches(name)
        if len(matches) > 1:
            beside = [match for match in matches if (self._folder / match).is_relative_to(table.parent)]
            matches = beside or matches
        if not matches:
            raise UserError(f"{where}: '{image}' is not among the images in {self._folder}.")
        if len(matches) > 1:
            raise UserError(f"{where}: '{image}' could be any of {join_names(matches)}.")
        self._require_one_folder(matches[0], name, image, where)
        return matches[0]

    def _longest_matches(self, name: str) -> list[str]:
        """Of the ids that end with `name` or that `name` ends with, those that share the most path parts with it."""
        parts = _folded_parts(name)
        if parts in self._by_ending:
            return self._by_ending[parts]
        if name.isdecimal():
            return self._by_number.get(name.lstrip("0"), [])
        endings = (parts[start:] for start in range(1, len(parts)))
        return next((self._by_path[ending] for ending in endings if ending in self._by_path), [])

    def _require_one_folder(self, image_id: str, name: str, image: str, where: str) -> None:
        """Refuse edited/1.jpg beside originals/1.jpg where there is only one 1.jpg."""
        leading = _folded_parts(name)[: -len(_folded_parts(image_id))]
        if leading:
            folder, earlier = self._named_in.setdefault(image_id, (leading[-1], image))
            if folder != leading[-1]:
                raise UserError(
                    f"{where}: '{image}' and '{earlier}' are two files, but both would be the image '{image_id}'. "
                    f"Keep their folders in {self._folder}."
                )


def _folded_parts(name: str) -> Parts:
    """The parts of a path, made the same whatever their case and Unicode form."""
    folded = unicodedata.normalize("NFC", name).casefold()
    return PurePosixPath(folded).parts
