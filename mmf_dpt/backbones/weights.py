"""Published weights: find them in a folder or on the hub, and load them strictly."""

import json
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from mmf_dpt.errors import UserError, some

# From the name of one of our weights to its key in a published file.
KeyOf = Callable[[str], str]

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def find_file(source: str, *names: str) -> Path:
    """The first of `names` that the folder or hub model `source` holds."""
    folder = Path(source).expanduser()
    if folder.is_file():
        raise UserError(f"'{source}' is a file. Name the folder that holds the weights and their config.json.")
    for name in names:
        if folder.is_dir():
            if (folder / name).is_file():
                return folder / name
            continue
        try:
            return Path(hf_hub_download(source, name))
        except (EntryNotFoundError, LocalEntryNotFoundError):
            continue
        except (OSError, HFValidationError) as error:
            raise UserError(f"'{source}' is neither a folder nor a model that the hub will give.") from error
    unless = "" if folder.is_dir() else ", or it is no folder and the hub cannot be reached"
    raise UserError(f"'{source}' has no {' or '.join(names)}{unless}.")


def read_config(source: str) -> dict[str, Any]:
    path = find_file(source, "config.json")
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}") from error


def read_tensors(source: str) -> dict[str, Tensor]:
    """All tensors, with TensorFlow's `gamma` and `beta` under today's names. No pickled code is run."""
    path = find_file(source, *WEIGHT_FILES)
    try:
        tensors = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise UserError(f"{path} is damaged, or holds more than tensors: {str(error).partition('.')[0]}") from error
    return {re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key)): value for key, value in tensors.items()}


def renaming(owners: Mapping[str, str]) -> KeyOf:
    """Maps "owner.weight" to `owners["owner"]` + ".weight". A whole name in `owners` comes first."""

    def key_of(name: str) -> str:
        owner, leaf = name.rsplit(".", 1)
        return owners.get(name) or f"{owners[owner]}.{leaf}"

    return key_of


def load_strictly(parts: Sequence[tuple[nn.Module, KeyOf]], tensors: Mapping[str, Tensor], source: str) -> None:
    """Fill every weight of the modules from `tensors`, or refuse with the keys of all that do not fit."""
    wanted = {key_of(name): value for module, key_of in parts for name, value in module.state_dict().items()}
    require_fit(wanted, tensors, source)
    for module, key_of in parts:
        module.load_state_dict({name: tensors[key_of(name)] for name in module.state_dict()})


def require_fit(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor], source: str) -> None:
    missing = [key for key in wanted if key not in found]
    misshapen = [
        f"{key} is {list(found[key].shape)}, not {list(value.shape)}"
        for key, value in wanted.items()
        if key in found and found[key].shape != value.shape
    ]
    faults = [f"{kind}: {some(keys)}." for kind, keys in (("Missing", missing), ("Misshapen", misshapen)) if keys]
    if faults:
        raise UserError("\n  ".join([f"The weights in {source} do not fit the model.", *faults]))
