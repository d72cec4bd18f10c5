"""One part of a model, as its options choose it. Checking, pinning and exporting loop over these."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from mmf_dpt.files.cache import digest
from mmf_dpt.files.pins import Pin
from mmf_dpt.registry import Choice, Registry, type_of

Built = TypeVar("Built")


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
    def sources(self) -> dict[str, str]:
        """The files, folders and hub models that its `source_options` name, by their paths in the model's options."""
        options = self.options
        names = getattr(self.cls, "source_options", ())
        return {f"{self.path}.{name}": options[name] for name in names if options.get(name)}

    @property
    def key(self) -> str:
        """Stands for it in a cache: its class's source file, its options, and what its sources hold."""
        code = Path(inspect.getfile(self.cls)).read_text(encoding="utf-8")
        versions = [Pin.of(source, with_checksum=True).version for source in self.sources.values()]
        return digest([self.cls.__qualname__, code, self.options, versions])

    def build(self) -> Built:
        """For a part that takes nothing but its options."""
        return self.cls(**self.options)
