"""A model's parts, and the files that they are built from. Checking, pinning and exporting loop over these."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from mmf_dpt.files.cache import digest
from mmf_dpt.files.pins import Pin, copy_source
from mmf_dpt.registry import Choice, Registry, type_of

Built = TypeVar("Built")


@dataclass(frozen=True)
class Source:
    """The file, folder or hub model at `location`, which the model's dotted `option` names for one of its parts."""

    option: str
    location: str
    export: Callable[[Path], Path]  # Writes what the part reads into a folder, and returns the new location.
    place: str | None = None  # That folder in an export, if it is not under parts/.
    is_replaceable: bool = False  # Whether a checkpoint's weights hold with another, if the option names one.

    @property
    def pin(self) -> Pin:
        return Pin.of(self.location, with_checksum=True)


@dataclass(frozen=True)
class Part(Generic[Built]):
    """What `choice` names in `registry`. `path` is its place in the model's options."""

    registry: Registry[Built]
    choice: Choice
    path: str

    @property
    def name(self) -> str:
        return type_of(self.choice)

    @property
    def cls(self) -> type[Built]:
        return self.registry[self.name]

    @property
    def options(self) -> dict[str, Any]:
        return self.registry.parse(self.choice, self.path)[1]

    @property
    def sources(self) -> list[Source]:
        """What its `source_options` name."""
        options = self.options
        names = filter(options.get, getattr(self.cls, "source_options", ()))
        return [Source(f"{self.path}.{name}", options[name], partial(copy_source, options[name])) for name in names]

    @property
    def key(self) -> str:
        """Stands for it in a cache: its class's source file, its options, and what its sources hold."""
        code = Path(inspect.getfile(self.cls)).read_text(encoding="utf-8")
        versions = [source.pin.version for source in self.sources]
        return digest([self.cls.__qualname__, code, self.options, versions])

    def build(self) -> Built:
        """For a part that takes nothing but its options."""
        return self.cls(**self.options)
