"""What people call the splits of their own data: in a column, in a file's name, or on a sheet's tab."""

import re
import unicodedata
from collections.abc import Collection

# The split that each name stands for. Any other name is a split of its own.
ALIASES = {
    **dict.fromkeys(["train", "training", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "valset", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "testset", "testdev"], "test"),
}


def canonical_split(name: str) -> str:
    typed = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
    return ALIASES.get(typed, typed)


def split_in_name(name: str) -> str | None:
    """The split that a name has as one of its words: "CLEVR_val_questions" -> "val". None if it has none, or two."""
    words = re.findall("[a-z]+", re.sub("test[-_ ]dev", "test", name.casefold()))
    splits = {ALIASES[word] for word in words if word in ALIASES}
    return splits.pop() if len(splits) == 1 else None


def splits_meant(name: str, present: Collection[str]) -> list[str]:
    """Those of the `present` splits that a config means by `name`. Without a "test", that is all like "test_ood"."""
    name = canonical_split(name)
    if name in present:
        return [name]
    return [split for split in present if split_in_name(split) == name]
