"""A GPU where there is none: tensors that compute on the CPU, say that they are on CUDA, and refuse to be mixed.

Unlike torch's own fake tensors they have values, so a search can branch on them, and gradients flow.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
# CUDA lets these take a CPU tensor: as a source to copy, for its shape, or as sequences' lengths.
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "_pack_padded_sequence", "_pad_packed_sequence", "lstm", "gru"}
MAY_MIX |= {"expand_as", "view_as", "reshape_as", "backward", "grad"}


def is_on_gpu(tensor):
    return tensor.__dict__.get("on_fake_gpu", False)


def _placed(result, on_gpu):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.__dict__["on_fake_gpu"] = on_gpu
    return result


def _is_device(value):
    return isinstance(value, str | torch.device) and str(value).startswith(("cpu", "cuda"))


@contextmanager
def fake_cuda():
    torchs_own = patch.object(Tensor, "cuda", torch._C.TensorBase.cuda)  # Without a GPU, MMF's calls do nothing.
    with torchs_own, torch.backends.cudnn.flags(enabled=False), FakeCuda():
        yield


class FakeCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        name = function.__name__
        if name in ("__get__", "__set__"):
            return self._attribute(function, *arguments)
        if name in ("to", "cuda", "cpu", "type_as") and isinstance(arguments[0], Tensor):
            return self._move(name, *arguments, **options)
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, Tensor)]
        on_gpu = any(map(is_on_gpu, tensors))
        if _is_device(options.get("device")) and name != "_parse_to":
            on_gpu, options["device"] = torch.device(options["device"]).type == "cuda", "cpu"
        elif on_gpu:
            self._check(name, tensors)
        result = function(*arguments, **options)
        if name == "copy_" or not on_gpu:
            return result
        if name in ("_pack_padded_sequence", "_pad_packed_sequence"):
            return _placed(result[0], True), result[1]
        return _placed(result, True)

    def _check(self, name, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if name == "__getitem__" and is_on_gpu(tensors[0]):
            return
        if name == "__setitem__" and is_on_gpu(tensors[0]):
            tensors = tensors[-1:] if len(tensors) > 2 else []
        if name not in MAY_MIX and any(tensor.ndim and not is_on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found cuda:0 and cpu.")

    def _attribute(self, function, tensor, *value):
        name = getattr(function.__self__, "__name__", "")
        if value:
            if name == "data":
                _placed(tensor, is_on_gpu(value[0]))
            return function(tensor, *value)
        if not is_on_gpu(tensor):
            return function(tensor)
        known = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        return known[name] if name in known else _placed(function(tensor), True)

    def _move(self, name, tensor, *arguments, **options):
        on_gpu = {"cuda": True, "cpu": False}.get(name, is_on_gpu(tensor))
        dtype = tensor.dtype
        for value in (*arguments, *options.values()):
            if isinstance(value, Tensor):
                on_gpu, dtype = is_on_gpu(value), value.dtype
            elif isinstance(value, torch.dtype):
                dtype = value
            elif _is_device(value):
                on_gpu = torch.device(value).type == "cuda"
        return _placed(tensor.to(dtype, copy=on_gpu != is_on_gpu(tensor)), on_gpu)
