"""How nested records hold their questions, as data. Paths are in JMESPath."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import jmespath
import yaml
from jmespath.exceptions import JMESPathError

from mmf_dpt.errors import UserError, damaged_file
from mmf_dpt.options import reject_unknown_keys
from mmf_dpt.shipped import default_config_path

ROLES = ("image", "question", "answer", "choices", "id", "split")


@dataclass(frozen=True)
class Layout:
    """The option `layout`. A role's path is read on each question, which has the fields of its record too."""

    records: str | None = None  # In a JSON file: the list of records.
    keep: str | None = None  # On a record: false for one to pass over.
    each: str | None = None  # On a record: the list of its questions.
    image: str | None = None
    question: str | None = None
    answer: str | None = None
    choices: str | None = None
    id: str | None = None
    split: str | None = None
    answers_file: str | None = None  # Beside the table. It is joined by the questions' ids.

    @classmethod
    def of(cls, section: object) -> "Layout":
        """From a config's section, or from the YAML file that holds one."""
        if isinstance(section, str | Path):
            with damaged_file(section, "a layout in YAML"):
                section = yaml.safe_load(Path(section).expanduser().read_text(encoding="utf-8-sig"))
        if not isinstance(section, Mapping):
            raise UserError(f"layout must be a section of paths, such as {{each: questions}}, and not {section!r}.")
        reject_unknown_keys(section, [field.name for field in fields(cls)], "layout")
        paths = {key: str(path) for key, path in section.items() if path is not None}
        for key in paths.keys() - {"answers_file"}:
            try:
                jmespath.compile(paths[key])
            except JMESPathError as error:
                raise UserError(
                    f"layout.{key} is no JMESPath. A name with spaces needs double quotes. {error}"
                ) from error
        return cls(**paths)

    @property
    def paths(self) -> dict[str, str]:
        """Of the roles that it places."""
        return {role: getattr(self, role) for role in ROLES if getattr(self, role)}

    @property
    def describes_records(self) -> bool:
        return bool(self.each or self.keep or self.paths)


@cache
def built_in_layouts() -> list[tuple[frozenset[str], Layout]]:
    """Each with the fields that a record must have for it."""
    entries = yaml.safe_load(Path(default_config_path("layouts")).read_text(encoding="utf-8"))
    return [(frozenset(entry.pop("has")), Layout.of(entry)) for entry in entries]
