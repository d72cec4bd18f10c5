"""What an image is known by. Two files are one photo if they show the same pixels, whatever their names and tags."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from mmf_dpt.console import track
from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import cache_root, digest, file_checksum
from mmf_dpt.sequences import batched

# Raise this when a file comes to be decoded into other pixels.
FORMAT_VERSION = 1
MARK_LENGTH = 16
PHOTOS_AT_A_TIME = 256
THREADS = 8  # Each holds one decoded photo.


@dataclass(frozen=True, slots=True)
class Identity:
    """The checksum of an image's `pixels`, and the mark that release 2 knew it by: its file's, or else its id's.

    A photo that cannot be decoded has a `fault`, and is like no other.
    """

    pixels: str
    old_mark: str
    fault: str | None = None

    @classmethod
    def without_photo(cls, image_id: str, content: bytes) -> "Identity":
        """Of an image for which other `content` stands, such as its features."""
        return cls(hashlib.sha256(content).hexdigest(), mark_of_id(image_id))

    @property
    def mark(self) -> str:
        """What a model stores of it."""
        return self.pixels[:MARK_LENGTH]


def mark_of_id(image_id: str) -> str:
    return digest(image_id)[:MARK_LENGTH]


def identify(paths: Sequence[Path], read: Callable[[Path], Image.Image]) -> Iterator[Identity]:
    """Each photo's identity, by the pixels that `read` gives. A file is decoded again only once it has changed."""

    def in_order() -> Iterator[Identity]:
        folder = cache_root() / "photos"
        with ThreadPoolExecutor(THREADS) as threads:
            for chunk in batched(paths, PHOTOS_AT_A_TIME):
                entries = [_cache_entry(folder, path) for path in chunk]
                known = [_cached(entry) for entry in entries]
                new = {
                    n: threads.submit(_decode, chunk[n], entries[n], read) for n in range(len(chunk)) if not known[n]
                }
                yield from (identity or new[n].result() for n, identity in enumerate(known))

    return track(in_order(), "Reading photos", len(paths)) if len(paths) > PHOTOS_AT_A_TIME else in_order()


def _cache_entry(folder: Path, path: Path) -> Path:
    stat = path.stat() if path.exists() else path.lstat()
    name = digest([FORMAT_VERSION, str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    return folder / name[:2] / name


def _cached(entry: Path) -> Identity | None:
    """An entry checks itself, so it needs no atomic write."""
    with suppress(OSError, ValueError):
        pixels, old_mark, check = entry.read_text().split()
        return Identity(pixels, old_mark) if check == digest(pixels + old_mark) else None
    return None


def _decode(path: Path, entry: Path, read: Callable[[Path], Image.Image]) -> Identity:
    try:
        photo = read(path)
    except UserError as error:
        return Identity(digest(str(path)), "", str(error))
    pixels = hashlib.sha256(repr(photo.size).encode())
    pixels.update(photo.tobytes())
    identity = Identity(pixels.hexdigest(), file_checksum(path)[:MARK_LENGTH])
    with suppress(OSError):  # The cache may be read-only.
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(f"{identity.pixels} {identity.old_mark} {digest(identity.pixels + identity.old_mark)}")
    return identity
