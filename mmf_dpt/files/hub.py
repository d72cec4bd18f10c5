"""The files of a pretrained model. Its `source` is a file, a folder, a hub name, or `hub name@revision`."""

import glob
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, snapshot_download
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from mmf_dpt.errors import UserError

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
# For `from_pretrained`, which would otherwise offer to run a model's own code, and on a GPU download kernels.
NO_HUB_CODE: dict[str, Any] = {"trust_remote_code": False, "use_kernels": False}
PREPROCESSOR = "preprocessor_config.json"
CARD = "README.md"


def local_path(source: str) -> Path | None:
    """The file or folder that `source` names. None for a hub model."""
    path = Path(source).expanduser()
    return path if path.exists() else None


def is_hub_name(source: str) -> bool:
    """A mistyped run folder looks like one. It is one only if the folder that would hold it is missing too."""
    owner, _, name = source.partition("@")[0].partition("/")
    return bool(owner and name) and "/" not in name and not (local_path(owner) or local_path(source))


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
    """None if the model has no such file, or if that is not on this machine and there is no network."""
    model, revision = split_revision(source)
    try:
        with hub_errors(source):
            return Path(hf_hub_download(model, name, revision=revision))
    except EntryNotFoundError:
        return None
    except (OSError, HFValidationError) as error:
        raise UserError(f"'{source}' is neither a file, a folder nor a model that the hub will give.") from error


def fetch_folder(source: str, names: Sequence[str] | None) -> Path:
    """The folder of a hub model, with the files `names` or with all."""
    model, revision = split_revision(source)
    patterns = [glob.escape(name) for name in names] if names else None
    try:
        with hub_errors(source):
            return Path(snapshot_download(model, revision=revision, allow_patterns=patterns))
    except LocalEntryNotFoundError as error:
        raise UserError(f"'{source}' is not wholly on this machine, and {_why_unreachable()}.") from error


@contextmanager
def hub_errors(source: str) -> Iterator[None]:
    """Name the cause of a refusal by the hub, however deep in other errors a library has wrapped it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, HfHubHTTPError):
            cause = cause.__cause__
        if cause is None or isinstance(cause, EntryNotFoundError):
            raise
        raise UserError(_refusal(source, cause)) from error


def _refusal(source: str, error: HfHubHTTPError) -> str:
    model, revision = split_revision(source)
    status = error.response.status_code
    log_in = "Log in with `hf auth login`, or set HF_TOKEN."
    if isinstance(error, GatedRepoError):
        return f"'{model}' is gated. Accept its terms on its page on the hub. {log_in}"
    if isinstance(error, RevisionNotFoundError):
        return f"'{model}' has no revision '{revision}' on the hub."
    if isinstance(error, RepositoryNotFoundError) or status == 404:
        return f"'{source}' is neither a file, a folder nor a model that the hub will give. Is it private? {log_in}"
    if status == 401:
        return f"The hub refuses your token, which may have expired, so '{model}' cannot be fetched. {log_in}"
    if status == 429:
        return f"The hub's rate limit is reached, so '{model}' cannot be fetched. Wait, or log in for a higher one."
    if status >= 500:
        return f"The hub has a fault (HTTP {status}), so '{model}' cannot be fetched. Try again later."
    return f"The hub does not give '{model}' (HTTP {status}). Your token may lack the right to read it."


def _why_unreachable() -> str:
    return "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the hub cannot be reached"


def require_file(source: str, *names: str, advice: str = "") -> Path:
    """`find_file`, or an error that ends with `advice`."""
    if path := find_file(source, *names):
        return path
    ending = f". {advice}" if local_path(source) else f", or it is not on this machine and {_why_unreachable()}."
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
    """The size of those of a hub model's weights that are not on this machine. Loading it will name any fault."""
    if local_path(source):
        return 0
    model, revision = split_revision(source)
    for name in WEIGHT_FILES:
        with suppress(UserError, EntryNotFoundError, OSError, HFValidationError):
            index = find_file(source, f"{name}.index.json")
            names = shards_in(index) if index else [name]
            files = [hf_hub_download(model, each, revision=revision, dry_run=True) for each in names]
            return sum(file.file_size or 0 for file in files if file.will_download)
    return 0


def shards_in(index: Path) -> list[str]:
    """The files that an index of sharded weights names."""
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
