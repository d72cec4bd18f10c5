"""The files of a pretrained model. Its `source` is a file, a folder, a hub name, or `hub name@revision`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError

from mmf_dpt.errors import UserError

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
# For `from_pretrained`, which would otherwise offer to run a model's own code, and on a GPU download kernels.
NO_HUB_CODE: dict[str, Any] = {"trust_remote_code": False, "use_kernels": False}
PREPROCESSOR = "preprocessor_config.json"


def local_path(source: str) -> Path | None:
    """The file or folder that `source` names. None for a hub model."""
    path = Path(source).expanduser()
    return path if path.exists() else None


def split_revision(source: str) -> tuple[str, str | None]:
    """What `from_pretrained` takes as a model's name, and as its `revision`."""
    if path := local_path(source):
        return str(path), None
    name, _, revision = source.partition("@")
    return name, revision or None


def find_file(source: str, *names: str) -> Path | None:
    """The first of `names` that the folder or hub model `source` holds."""
    folder = local_path(source)
    for name in names:
        path = folder / name if folder else _download(source, name)
        if path and path.is_file():
            return path
    return None


def _download(source: str, name: str) -> Path | None:
    model, revision = split_revision(source)
    try:
        return Path(hf_hub_download(model, name, revision=revision))
    except (EntryNotFoundError, LocalEntryNotFoundError):
        return None
    except (OSError, HFValidationError) as error:
        raise UserError(f"'{source}' is neither a file, a folder nor a model that the hub will give.") from error


def require_file(source: str, *names: str, advice: str = "") -> Path:
    """`find_file`, or an error that ends with `advice`."""
    if path := find_file(source, *names):
        return path
    ending = f". {advice}" if local_path(source) else ", or it is not on this machine and the hub cannot be reached."
    raise UserError(f"'{source}' has no {' or '.join(names)}{ending}".strip())


def read_config(source: str, advice: str = "") -> dict[str, Any]:
    """The model's config.json."""
    path = require_file(source, "config.json", advice=advice)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}") from error


def read_pixel_statistics(
    source: str, mean: Sequence[float], std: Sequence[float]
) -> tuple[Sequence[float], Sequence[float]]:
    """The mean and the standard deviation of each channel that the model was trained with, or else those given."""
    path = find_file(source, PREPROCESSOR)
    settings = json.loads(path.read_bytes()) if path else {}
    return settings.get("image_mean", mean), settings.get("image_std", std)


def bytes_to_fetch(source: str) -> int:
    """The size of a hub model's weights, unless they are on this machine. Loading it will name any fault."""
    if local_path(source):
        return 0
    model, revision = split_revision(source)
    for name in WEIGHT_FILES:
        with suppress(EntryNotFoundError, OSError, HFValidationError):
            file = hf_hub_download(model, name, revision=revision, dry_run=True)
            return (file.file_size or 0) if file.will_download else 0
    return 0
