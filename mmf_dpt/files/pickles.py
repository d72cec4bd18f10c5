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
    """An unpickler that builds only NumPy arrays and plain types."""

    def find_class(self, module: str, name: str) -> Any:
        is_array_part = module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS
        is_bytes = (module, name) == ("_codecs", "encode")  # Old pickles spell bytes with this function.
        if not (is_array_part or is_bytes):
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays and plain types are read")
        return super().find_class(module, name)


def load_plain(data: bytes) -> Any:
    """The content of a pickle that holds only arrays and plain types."""
    return _ArrayUnpickler(io.BytesIO(data), encoding="latin1").load()


def load_npy(path: Path) -> Any:
    """The array in a .npy file, or the dict or list that was saved as one."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        _shape, _fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject:
            return load_plain(file.read()).tolist()
        return np.load(path)


class _Placeholder:
    """A stand-in for any class in a checkpoint. Trainers store their callbacks and settings beside the weights."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def load_torch(path: Path, mapped: bool = True) -> dict[Any, Any]:
    """A dict that `torch.save` wrote. Its tensors may be memory-`mapped`, unless it is older than torch 1.6."""
    import torch

    try:
        is_zip = zipfile.is_zipfile(path)
        class_names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        with torch.serialization.safe_globals([(_Placeholder, name) for name in class_names]):
            content = torch.load(path, "cpu", weights_only=True, mmap=is_zip and mapped)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError, LookupError) as error:
        first_sentence = str(error).partition(".")[0]
        raise UserError(f"{path} is damaged, or holds more than tensors: {first_sentence}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a dict of tensors.")
    return content
