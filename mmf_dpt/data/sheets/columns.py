"""Which of a table's columns holds the image, the question, the answers, the id and the split."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache

from mmf_dpt.errors import UserError, join_names
from mmf_dpt.options import reject_unknown_keys

AUTO = "auto"

# In lower case and without spaces or marks. Where a table has several, the first is read.
COLUMN_NAMES = {
    "image": (
        *("image", "imagepath", "imagefile", "imagename", "filename", "file", "photo", "picture", "img", "imageid"),
        *("imagefilename", "imgname", "imgpath", "imgfile", "photoname", "photoid", "imageurl", "imgid"),
    ),
    "question": ("question", "questions", "questiontext", "conversations", "sent", "query", "text", "prompt"),
    "answer": ("answer", "answers", "directanswers", "multiplechoiceanswer", "gtanswer", "groundtruth", "label"),
    "id": ("questionid", "qid", "id", "qidunique"),
    "split": ("split", "subset"),
}
# These are all read, side by side.
NUMBERED_ANSWER = re.compile(r"answers?\d*")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """A column's name in lower case, without spaces or marks."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Columns:
    """The option `columns`. Each is a column's name, "auto" for any of COLUMN_NAMES, or None for no column."""

    image: str | None = AUTO
    question: str | None = AUTO
    answer: str | None = AUTO
    id: str | None = AUTO
    split: str | None = AUTO

    @classmethod
    def of(cls, section: Mapping[str, object]) -> "Columns":
        reject_unknown_keys(section, [field.name for field in fields(cls)], "columns")
        return cls(**{role: None if name is None else str(name) for role, name in section.items()})

    @classmethod
    def parse(cls, pairs: Iterable[str]) -> "Columns":
        """From the command line's `answer=truth`. Nothing after the sign means no column."""
        section = {}
        for pair in pairs:
            role, sign, name = pair.partition("=")
            if not sign:
                raise UserError(f"--column takes a role and a column's name, as in answer=truth, and not '{pair}'.")
            section[role] = name or None
        return cls.of(section)

    def find(self, role: str, names: Iterable[str]) -> list[int]:
        """The places among a row's column `names` of those that hold `role`."""
        chosen = getattr(self, role)
        normalized = [normalize_name(name) for name in names]
        if chosen is None:
            return []
        if (role, chosen) == ("answer", AUTO):
            numbered = [place for place, name in enumerate(normalized) if NUMBERED_ANSWER.fullmatch(name)]
            if numbered:
                return numbered
        for wanted in COLUMN_NAMES[role] if chosen == AUTO else [normalize_name(chosen)]:
            if wanted in normalized:
                return [place for place, name in enumerate(normalized) if name == wanted]
        return []

    def is_header(self, names: Iterable[str]) -> bool:
        """Whether these name an image and a question."""
        listed = list(names)
        return bool(self.find("image", listed) and self.find("question", listed))

    def named(self) -> dict[str, str]:
        """The names that the user gave, by role."""
        return {role: name for role, name in vars(self).items() if name not in (AUTO, None)}


def describe_columns(names: Iterable[str]) -> str:
    """The end of an error about a missing column."""
    found = join_names((repr(name[:40]) for name in names if name.strip()), 30) or "none"
    return f"Its columns are {found}. Rename one, or name it in the option `columns`, or with --column."
