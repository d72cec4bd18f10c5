"""Pickled files, read without running the code that they name."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from mmf_dpt.errors import UserError

_ARRAY_PARTS = {"_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype"}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_array_part = module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS
        if not is_array_part and (module, name) != ("_codecs", "encode"):  # Old pickles spell bytes with the latter.
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays and plain types are read")
        return super().find_class(module, name)


def load_plain(data: bytes) -> Any:
    """A pickle of arrays and plain types."""
    return _ArrayUnpickler(io.BytesIO(data), encoding="latin1").load()


def load_npy(path: Path) -> Any:
    """A saved array, or the dict or list that was saved as one."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        *_, dtype = np.lib.format.read_array_header_1_0(file)
        return load_plain(file.read()).tolist() if dtype.hasobject else np.load(path)


class _Ignored:
    """Stands for any class in a checkpoint: trainers store their callbacks and settings beside the weights."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def load_torch(path: Path, mapped: bool = True) -> dict[Any, Any]:
    """A dict that `torch.save` wrote. Its tensors may be memory-`mapped`, unless it is older than torch 1.6."""
    import torch

    try:
        is_zip = zipfile.is_zipfile(path)
        classes = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        with torch.serialization.safe_globals([(_Ignored, name) for name in classes]):
            content = torch.load(path, "cpu", weights_only=True, mmap=is_zip and mapped)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError) as error:
        raise UserError(f"{path} is damaged, or holds more than tensors: {str(error).partition('.')[0]}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a dict of tensors.")
    return content
