"""Files of a pre-trained model, in a folder or on the hub."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError

from mmf_dpt.errors import UserError

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def find_file(source: str, *names: str) -> Path | None:
    """The first of `names` that the folder or hub model `source` holds."""
    folder = Path(source).expanduser()
    for name in names:
        if folder.exists():
            if (folder / name).is_file():
                return folder / name
            continue
        try:
            return Path(hf_hub_download(source, name))
        except (EntryNotFoundError, LocalEntryNotFoundError):
            continue
        except (OSError, HFValidationError) as error:
            raise UserError(f"'{source}' is neither a file, a folder nor a model that the hub will give.") from error
    return None


def bytes_to_fetch(source: str) -> int:
    """The size of a hub model's weights, unless they are on this machine. Loading it will name any fault."""
    if not Path(source).expanduser().exists():
        for name in WEIGHT_FILES:
            with suppress(EntryNotFoundError, OSError, HFValidationError):
                file = hf_hub_download(source, name, dry_run=True)
                return (file.file_size or 0) if file.will_download else 0
    return 0


def require_file(source: str, *names: str, advice: str = "") -> Path:
    if path := find_file(source, *names):
        return path
    is_here = Path(source).expanduser().exists()
    ending = f". {advice}" if is_here else ", or it is not on this machine and the hub cannot be reached."
    raise UserError(f"'{source}' has no {' or '.join(names)}{ending}".strip())


def read_config(source: str, advice: str) -> dict[str, Any]:
    path = require_file(source, "config.json", advice=advice)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}") from error
