"""Photos that a table holds itself, as bytes or in base64. Each is unpacked into the cache, under its checksum."""

import base64
import binascii
import hashlib
import re
from pathlib import Path

from mmf_dpt.errors import UserError
from mmf_dpt.files.atomic import atomic_file
from mmf_dpt.files.cache import cache_root

# A data URL, or how a JPEG, PNG, GIF, WebP, BMP or TIFF file starts in base64.
BASE64_START = re.compile(
    r"data:[\w/+.-]*;base64,|(?=/9j/|iVBORw0KGgo|R0lGOD|UklGR|Qk[0-3]|SUkqA|TU0AK)(?=[\w+/\s]{40})"
)


class EmbeddedPhoto(str):
    """A photo by the name that its table gives it, or else by that of its `file` in the cache."""

    file: Path

    @classmethod
    def unpack(cls, content: bytes, name: str | None = None) -> "EmbeddedPhoto":
        file = embedded_folder() / f"{hashlib.sha256(content).hexdigest()[:20]}.jpg"  # A reader goes by the content.
        if not file.is_file() or file.stat().st_size != len(content):
            file.parent.mkdir(parents=True, exist_ok=True)
            with atomic_file(file) as unfinished:
                unfinished.write_bytes(content)
        photo = cls(name or file.name)
        photo.file = file
        return photo


def embedded_folder() -> Path:
    return cache_root() / "embedded"


def from_base64(text: str, where: str) -> EmbeddedPhoto | None:
    """None if `text` is no photo in base64, but perhaps a path."""
    start = BASE64_START.match(text)
    if not start or (not start[0] and "." in text):
        return None
    encoded = "".join(text[start.end() :].split()).rstrip("=")
    try:
        return EmbeddedPhoto.unpack(base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True))
    except (binascii.Error, ValueError) as error:
        raise UserError(f"{where} has a photo in base64 that is damaged. A spreadsheet cuts long cells.") from error
