"""Naming a pretrained model so that the same one is found again: by hub revision, or by path and checksum."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import file_checksum
from mmf_dpt.files.hub import WEIGHT_FILES, find_file, local_path, require_file, shards_in

WEIGHT_SUFFIXES = (".safetensors", ".bin")

# What transformers reads of a model's folder, besides its weights.
MODEL_FILES = (
    *("config.json", "generation_config.json", "chat_template.jinja", "chat_template.json"),
    *("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    "tekken.json",
)


@dataclass(frozen=True)
class Pin:
    """What a source was when a model was built from it: a hub `revision`, or a `path`.

    A path has a `sha256` if the model takes weights from it that it does not store.
    """

    path: str | None = None
    revision: str | None = None
    sha256: str | None = None

    @classmethod
    def of(cls, source: str, with_checksum: bool) -> "Pin":
        if path := local_path(source):
            return cls(path=str(path.absolute()), sha256=weights_checksum(path) if with_checksum else None)
        config = find_file(source, "config.json")
        return cls(revision=config.parent.name if config else None)  # The hub's cache has a folder for each commit.

    @property
    def version(self) -> str | None:
        """Stands for the weights, wherever they lie."""
        return self.revision or self.sha256

    def resolve(self, source: str, folder: Path = Path()) -> str:
        """The pinned model, as a source. A relative `path` is in `folder`; where it is gone, `source` is tried."""
        if self.revision:
            return f"{source.partition('@')[0]}@{self.revision}"
        if self.path and (folder / self.path).exists():
            source = str(folder / self.path)
        if self.path and not local_path(source):
            raise UserError(
                f"The model was built from {folder / self.path}, which is gone. An export does not need it."
            )
        if self.sha256 and weights_checksum(Path(source).expanduser()) != self.sha256:
            raise UserError(f"The weights in {source} have changed since the model was built from them.")
        return source

    def require_unchanged(self, source: str, option: str) -> None:
        """Refuse a `source` for `option` that is no longer what this pin was made of."""
        if Pin.of(source, with_checksum=True).version != self.version:
            raise UserError(
                f"The checkpoint was trained with {self.path or self.resolve(source)} as that was then, and "
                f"{source} is not the same. Name the original in {option}."
            )


def weights_checksum(path: Path) -> str:
    """The SHA-256 of a file, or of the weight files in a folder."""
    files = [path] if path.is_file() else sorted(file for file in path.iterdir() if file.suffix in WEIGHT_SUFFIXES)
    return file_checksum(*files)


def copy_source(source: str, folder: Path) -> Path:
    """Copy a file, or the model's own files of a folder or a hub model, into `folder`. Returns the copy.

    Whatever else lies beside the weights stays behind.
    """
    original = local_path(source) or require_file(source, "config.json").parent
    folder.mkdir(parents=True, exist_ok=True)
    if original.is_file():
        return Path(shutil.copyfile(original, folder / original.name))
    for name in (*MODEL_FILES, *_weight_files(original)):
        if (original / name).is_file():
            shutil.copyfile(original / name, folder / name)
    return folder


def _weight_files(folder: Path) -> list[str]:
    """Those that transformers would load: one file, or an index and its shards."""
    for name in WEIGHT_FILES:
        index = folder / f"{name}.index.json"
        if (folder / name).is_file():
            return [name]
        if index.is_file():
            return [index.name, *shards_in(index)]
    return []
