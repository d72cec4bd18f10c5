"""Pretrained weights: find them in a file, in a folder or on the hub, and load them strictly."""

import json
import re
from collections.abc import Mapping, Sequence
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

# From the name of one of our modules, or of a single weight, to its key in a pretrained checkpoint.
KeyMap = Mapping[str, str]

SHAPES = "shapes.json"


class PretrainedCheckpoint:
    """A hub model, a folder like one, or a bare file of tensors, which comes with no config and no tokenizer.

    An export has a folder with SHAPES in place of the tensors. They read as zeros, for the export's own to replace.
    """

    def __init__(self, source: str) -> None:
        path = Path(source).expanduser()
        if path.is_file() and path.name in WEIGHT_FILES and path.with_name("config.json").is_file():
            path = path.parent
        self.source = str(path) if path.exists() else source
        self._shapes = path / SHAPES if (path / SHAPES).is_file() else None
        shapes_alone = self._shapes is not None and not (path / "config.json").is_file()
        self.is_bare = path.is_file() or shapes_alone

    def __str__(self) -> str:
        return f"'{self.source}'"

    @cached_property
    def config(self) -> dict[str, Any]:
        """Its config.json. Empty for a bare file."""
        return {} if self.is_bare else read_config(self.source, "For weights that come without, name their file.")

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Its state dict, without what trainers wrap around it, and with today's names for `gamma` and `beta`."""
        if self._shapes:
            shapes = json.loads(self._shapes.read_bytes())
            return {key: torch.zeros(()).expand(shape) for key, shape in shapes.items()}
        path = Path(self.source) if self.is_bare else require_file(self.source, *WEIGHT_FILES)
        try:
            content: Any = load_file(path) if path.suffix == ".safetensors" else load_torch(path)
        except (SafetensorError, OSError) as error:
            raise UserError(f"{path} is damaged: {error}") from error
        state = content.get("state_dict", content.get("model", content))
        return {_modern_key(key): value for key, value in state.items() if isinstance(value, Tensor)}

    def find(self, pattern: str) -> str | None:
        """What the group in `pattern` matches, in the first key that the whole of it matches."""
        for key in self.tensors:
            if match := re.fullmatch(pattern, key):
                return match[1]
        return None

    def tensor(self, key: str) -> Tensor:
        if key not in self.tensors:
            raise UserError(f"The weights in {self.source} do not fit the model.\n  Missing: {key}.")
        return self.tensors[key]

    def shape(self, key: str) -> tuple[int, ...]:
        return tuple(self.tensor(key).shape)

    def count_layers(self, prefix: str) -> int:
        """How many numbered layers lie under `prefix`."""
        matches = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", key) for key in self.tensors)
        return max((int(match[1]) + 1 for match in matches if match), default=0)

    def load_into(self, module: nn.Module, key_map: KeyMap) -> None:
        """Fill every weight of `module`, or refuse with the keys of all that do not fit."""
        state = module.state_dict()
        keys = {name: _mapped_key(key_map, name) for name in state}
        require_fit({keys[name]: value for name, value in state.items()}, self.tensors, self.source)
        module.load_state_dict({name: self.tensors[key] for name, key in keys.items()})

    def save_shapes(self, folder: Path) -> None:
        """Write its config and its tensors' shapes: enough to build the model again."""
        save_shapes(folder, self.config, {key: value.shape for key, value in self.tensors.items()})


def save_shapes(folder: Path, config: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]) -> None:
    """Write a checkpoint that has shapes in place of tensors."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SHAPES).write_text(json.dumps(shapes))
    if config:
        (folder / "config.json").write_text(json.dumps(config, indent=2))


def _modern_key(key: str) -> str:
    key = key.removeprefix("module.")
    key = re.sub(r"\.gamma$", ".weight", key)
    return re.sub(r"\.beta$", ".bias", key)


def _mapped_key(key_map: KeyMap, name: str) -> str:
    """The checkpoint's key for our weight `name`, which is mapped itself or through its module."""
    if name in key_map:
        return key_map[name]
    module, leaf = name.rsplit(".", 1)
    return f"{key_map[module]}.{leaf}"


def prefixed(our_prefix: str, their_prefix: str, key_map: KeyMap) -> dict[str, str]:
    """The `key_map` of a module that lies under one prefix here, and under another in the checkpoint."""
    return {our_prefix + name: their_prefix + key for name, key in key_map.items()}


def require_fit(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor], source: str) -> None:
    """Refuse `found` unless it has each of the `wanted` tensors in its shape. All faults are named together."""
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


def require_model_type(checkpoint: PretrainedCheckpoint, wanted: str) -> None:
    """Refuse another architecture. Oscar's and UNITER's configs are older than `model_type`, and pass."""
    kind = checkpoint.config.get("model_type", wanted)
    positions = checkpoint.config.get("position_embedding_type", "absolute")
    if positions != "absolute":
        kind = f"{positions} {kind}"
    if kind != wanted:
        raise UserError(f"{checkpoint} is a {kind} model; this backbone needs a {wanted} model.")


def notice_text_only(checkpoint: PretrainedCheckpoint, model: str, variable: str) -> None:
    """Tell the user that a plain BERT stands in for `model`, whose weights go in the environment `variable`."""
    notice(
        f"Starting from {checkpoint.source}, which has never seen an image. The paper's accuracy needs {model}'s "
        f"weights: name them in {variable}. Their download is reported dead; projects/dpt/gqa_vilt.yaml and "
        "projects/dpt/gqa_lxmert.yaml use weights from the hub."
    )
