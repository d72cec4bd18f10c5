"""From the way that a table names an image to the image's id."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from mmf_dpt.data.images.embedded import EmbeddedPhoto
from mmf_dpt.data.images.photos import SUFFIXES, path_id
from mmf_dpt.errors import UserError, join_names

Parts = tuple[str, ...]

ADDRESS = re.compile(r"file://|(?:https?://[^/]*)?/data/local-files/?\?d=")
# Label Studio puts eight random digits before the name of a file that is uploaded.
UPLOAD_NAME = re.compile(r"(?:.*/)?upload/\d+/[0-9a-f]{8}-(.+)")


class ImageFinder:
    """A table may give the path of a file, the id, any path that ends with the id, or the end of one id alone.

    A number may have lost its leading zeros. The ids are the images' paths in `folder`, and `files` has their photos.
    A file that a table names and that is none of those gets an id of its own, and is added to `files`.
    """

    def __init__(self, image_ids: Iterable[str], folder: Path, files: Mapping[str, Path] | None = None) -> None:
        self.files = dict(files or {})
        self._reads_files = files is not None
        self._folder = folder
        self._image_ids = set(image_ids)
        self._found: dict[tuple[str, Path], str] = {}
        self._by_path: dict[Parts, list[str]] = defaultdict(list)
        self._by_ending: dict[Parts, list[str]] = defaultdict(list)
        self._by_number: dict[str, list[str]] = defaultdict(list)
        self._by_upload_name: dict[str, list[str]] = defaultdict(list)
        self._named_in: dict[str, tuple[str, str]] = {}  # By id: a folder that a longer path put it in, and that path.
        for image_id in sorted(self._image_ids):
            parts = _folded_parts(image_id)
            self._by_path[parts].append(image_id)
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(image_id)
            self._by_upload_name[_as_uploaded(image_id)].append(image_id)
            if parts and parts[-1].isdecimal():
                self._by_number[parts[-1].lstrip("0")].append(image_id)

    def find(self, image: str, where: str, table: Path, folder: str = "") -> str:
        """The id of the one image that is named `image` in `table`. A file at that very path wins over any likeness.

        Where every row names the same file, the row's own `folder` tells which one it means.
        """
        if isinstance(image, EmbeddedPhoto):
            self.files.setdefault(image.file.stem, image.file)
            return image.file.stem
        if folder and len(self._by_ending.get(_folded_parts(_stem(f"{folder}/{image}")), ())) == 1:
            image = f"{folder}/{image}" if len(self._longest_matches(_stem(image))) > 1 else image
        if (image, table) not in self._found:
            path = _without_address(image)
            file = self._file_at(path, table)
            self._found[image, table] = self._id_of(file, path) if file else self._match(path, where, table)
        return self._found[image, table]

    def _file_at(self, image: str, table: Path) -> Path | None:
        """The photo at the path `image`, from the images' folder or else from the table's."""
        path = Path(os.path.expanduser(image.replace("\\", "/")))
        if not self._reads_files or path.suffix.lower() not in SUFFIXES:
            return None
        return next((file for file in (self._folder / path, table.parent / path) if os.path.isfile(file)), None)

    def _id_of(self, file: Path, image: str) -> str:
        """That of the image which the name suggests, if its photo is this file or equal to it; or else a new one."""
        name = path_id(PurePosixPath(image.replace("\\", "/")).with_suffix(""))
        suggested = [name] if name in self._image_ids else self._longest_matches(name)
        photos = {match: self.files[match] for match in suggested if os.path.isfile(self.files.get(match, ""))}
        for match in sorted(photos, key=lambda match: not photos[match].samefile(file)):
            if photos[match].samefile(file) or filecmp.cmp(photos[match], file, shallow=False):
                return match
        whole = Path(os.path.abspath(file))
        folder = os.path.abspath(self._folder)
        own_id = (whole.relative_to(folder) if whole.is_relative_to(folder) else whole).as_posix()
        self.files[own_id] = whole
        return own_id

    def _match(self, image: str, where: str, table: Path) -> str:
        """By its name alone. Of several, the one under the table's folder wins, as in a folder for each split."""
        name = _stem(image)
        if name in self._image_ids:
            return name
        matches = self._longest_matches(name)
        if not matches and (upload := UPLOAD_NAME.fullmatch(name)):
            name = upload[1]
            matches = self._longest_matches(name) or self._by_upload_name.get(_as_uploaded(name), [])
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


def _stem(image: str) -> str:
    """The id that a path suggests."""
    path = PurePosixPath(image.replace("\\", "/"))
    return path_id(path.with_suffix("") if path.suffix.lower() in SUFFIXES else path)


def _without_address(image: str) -> str:
    """The path in a file's URL, or in Label Studio's address of a local file. Nothing is ever fetched."""
    address = ADDRESS.match(image)
    return unquote(image[address.end() :]) if address else image


def _as_uploaded(name: str) -> str:
    """A file's name as Label Studio keeps it: with underscores for spaces, and without other marks."""
    return re.sub(r"[^-\w.]", "", unquote(name).rpartition("/")[2].replace(" ", "_"))


def _folded_parts(name: str) -> Parts:
    """The parts of a path, made the same whatever their case and Unicode form."""
    folded = unicodedata.normalize("NFC", name).casefold()
    return PurePosixPath(folded).parts
