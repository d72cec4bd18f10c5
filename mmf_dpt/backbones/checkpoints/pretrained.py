"""Pretrained weights: find them in a file, in a folder or on the hub, and load them strictly."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.hub import WEIGHT_FILES, read_config, require_file
from mmf_dpt.files.pickles import load_torch

# From the name of one of our modules, or of a single weight, to its key in a published file.
Keys = Mapping[str, str]

SHAPES = "shapes.json"


class PretrainedCheckpoint:
    """A hub model, a folder like one, or a bare file of tensors, which comes with no config and no tokenizer.

    An export has only the outline of one: a folder with SHAPES in place of the tensors, which are then all zero.
    """

    def __init__(self, source: str) -> None:
        path = Path(source).expanduser()
        if path.is_file() and path.name in WEIGHT_FILES and path.with_name("config.json").is_file():
            path = path.parent
        self.source = str(path) if path.exists() else source
        self._shapes = path / SHAPES if (path / SHAPES).is_file() else None
        self.is_bare = path.is_file() or bool(self._shapes and not (path / "config.json").is_file())

    def __str__(self) -> str:
        return f"'{self.source}'"

    @cached_property
    def config(self) -> dict[str, Any]:
        return {} if self.is_bare else read_config(self.source, "For weights that come without, name their file.")

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Without what trainers wrap around them, and with TensorFlow's `gamma` and `beta` under today's names."""
        if self._shapes:
            return {key: torch.zeros(()).expand(shape) for key, shape in json.loads(self._shapes.read_bytes()).items()}
        path = Path(self.source) if self.is_bare else require_file(self.source, *WEIGHT_FILES)
        try:
            content: Any = load_file(path) if path.suffix == ".safetensors" else load_torch(path)
        except (SafetensorError, OSError) as error:
            raise UserError(f"{path} is damaged: {error}") from error
        content = content.get("state_dict", content.get("model", content))
        return {_plain_key(key): value for key, value in content.items() if isinstance(value, Tensor)}

    def find(self, pattern: str) -> str | None:
        """What the group in `pattern` matches, in the first key that the whole of it matches."""
        return next((found[1] for key in self.tensors if (found := re.fullmatch(pattern, key))), None)

    def tensor(self, key: str) -> Tensor:
        if key not in self.tensors:
            raise UserError(f"The weights in {self.source} do not fit the model.\n  Missing: {key}.")
        return self.tensors[key]

    def shape(self, key: str) -> tuple[int, ...]:
        return tuple(self.tensor(key).shape)

    def count_layers(self, prefix: str) -> int:
        numbers = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", key) for key in self.tensors)
        return max((int(number[1]) + 1 for number in numbers if number), default=0)

    def load_into(self, module: nn.Module, keys: Keys) -> None:
        """Fill every weight of `module`, or refuse with the keys of all that do not fit."""
        state = module.state_dict()
        theirs = {name: keys.get(name) or _under(keys, name) for name in state}
        require_fit({theirs[name]: value for name, value in state.items()}, self.tensors, self.source)
        module.load_state_dict({name: self.tensors[key] for name, key in theirs.items()})


def _plain_key(key: str) -> str:
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key.removeprefix("module.")))


def _under(keys: Keys, name: str) -> str:
    owner, leaf = name.rsplit(".", 1)
    return f"{keys[owner]}.{leaf}"


def nested(ours: str, theirs: str, keys: Keys) -> dict[str, str]:
    """The `keys` of a module that lies under the prefix `ours` here, and under `theirs` in the file."""
    return {ours + name: theirs + key for name, key in keys.items()}


def require_fit(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor], source: str) -> None:
    missing = [key for key in wanted if key not in found]
    misshapen = [
        f"{key} is {list(found[key].shape)}, not {list(value.shape)}"
        for key, value in wanted.items()
        if key in found and found[key].shape != value.shape
    ]
    faults = [f"{kind}: {join_names(keys)}." for kind, keys in (("Missing", missing), ("Misshapen", misshapen)) if keys]
    if faults:
        raise UserError("\n  ".join([f"The weights in {source} do not fit the model.", *faults]))


def require_feature_size(checkpoint: PretrainedCheckpoint, trained_on: int, given: int) -> None:
    if trained_on != given:
        raise UserError(f"{checkpoint} was trained on features of size {trained_on}, but the dataset's are {given}.")


def notice_text_only(checkpoint: PretrainedCheckpoint, model: str, variable: str) -> None:
    notice(
        f"Starting from {checkpoint.source}, which has never seen an image. The paper's accuracy needs {model}'s "
        f"weights: name them in {variable}. Their download is reported dead; projects/dpt/gqa_vilt.yaml and "
        "projects/dpt/gqa_lxmert.yaml use weights from the hub."
    )
