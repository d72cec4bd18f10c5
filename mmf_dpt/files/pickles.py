"""Pickled files, read without running the code that they name."""

import io
import math
import pickle
import pickletools
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from mmf_dpt.errors import UserError

CHECKED_OPCODES = 10_000  # All of one image's record. To check a whole imdb would take minutes.


class _PickledDtype:
    """A dtype by its code and byte order alone. NumPy trusts the rest of a pickled one, and crashes on damage there."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _PickledArray(np.ndarray):
    """An array whose dtype was pickled, and whose objects are counted before NumPy reads them."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        version, shape, pickled_dtype, is_fortran, content = state
        dtype = np.dtype(pickled_dtype)
        if dtype.hasobject and len(content) != math.prod(shape):
            raise pickle.UnpicklingError("it is damaged")
        super().__setstate__((version, shape, dtype, is_fortran, content))


def _empty_array(*_: object) -> _PickledArray:
    return _PickledArray(0)


def _scalar(pickled: _PickledDtype, content: bytes | str) -> object:
    """Python 2's bytes arrive as text. An empty string has no bytes to read."""
    data = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(data, pickled.dtype)[0] if data else pickled.dtype.type()


def _array_from_buffer(
    content: bytes, pickled: _PickledDtype, shape: tuple[int, ...], order: Any, axes: tuple[int, ...] | None = None
) -> np.ndarray:
    flat = np.frombuffer(content, pickled.dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


_ARRAY_PARTS = {
    "dtype": _PickledDtype,
    "ndarray": _empty_array,
    "_reconstruct": _empty_array,
    "scalar": _scalar,
    "_frombuffer": _array_from_buffer,
}
_BYTES_PARTS = {("_codecs", "encode"): str.encode, ("__builtin__", "bytes"): lambda: b""}  # As protocol 2 spells them.


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that builds only NumPy arrays and plain types."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS:
            return _ARRAY_PARTS[name]
        if (module, name) in _BYTES_PARTS:
            return _BYTES_PARTS[module, name]
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays and plain types are read")


def load_plain(data: bytes) -> Any:
    """The content of a pickle that holds only arrays and plain types."""
    for opcode, index, _ in islice(pickletools.genops(data), CHECKED_OPCODES):
        # Python would make room for that many objects, so one damaged byte could take all memory.
        if opcode.name.endswith("PUT") and cast(int, index) > len(data):
            raise pickle.UnpicklingError("it is damaged")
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
