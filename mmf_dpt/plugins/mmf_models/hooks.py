"""Reading what a module inside any model puts out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from mmf_dpt.errors import UserError, join_names


class _AllRead(Exception):
    """Ends a forward pass."""


def find_module(model: nn.Module, path: str, option: str) -> nn.Module:
    """A wrong `path` is answered with those that lead on from its right part."""
    modules = dict(model.named_modules(remove_duplicate=False))
    if path in modules:
        return modules[path]
    parent = path
    while parent not in modules or not any(True for _ in modules[parent].children()):
        parent = parent.rpartition(".")[0]
    depth = parent.count(".") + bool(parent) + 2
    near = [name for name, _ in modules[parent].named_modules(prefix=parent) if name != parent]
    listed = join_names((name for name in near if name.count(".") < depth), 40)
    raise UserError(f"{option} names '{path}', which the model lacks. It has {listed}.")


@dataclass(frozen=True)
class ForwardHook:
    """Written `path:step:step`. A step is an index or a key into the output; `in`, as the first, is the input."""

    option: str
    text: str

    @property
    def path(self) -> str:
        return self.text.partition(":")[0]

    def pick(self, inputs: tuple[Any, ...], output: Any) -> Tensor:
        steps = self.text.split(":")[1:]
        value, steps = (inputs[0], steps[1:]) if steps[:1] == ["in"] else (output, steps)
        with suppress(LookupError, TypeError):
            for step in steps:
                if isinstance(value, Tensor):  # Indexing it would pick a question.
                    break
                value = value[int(step) if step.lstrip("-").isdigit() else step]
            else:
                if isinstance(value, Tensor):
                    return value
        raise UserError(f"{self.option} is '{self.text}', which is no tensor: {self.path} gives {_outline(output)}.")


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_outline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_outline, value))})"
    return f"tensor {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


def capture_outputs(model: nn.Module, taps: Sequence[ForwardHook], forward: Callable[[], object]) -> list[Tensor]:
    """Runs `forward` only as far as the last tap, so that the model's own head and loss cost nothing."""
    found: dict[ForwardHook, Tensor] = {}

    def keep(tap: ForwardHook, _: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        found[tap] = tap.pick(inputs, output)
        if len(found) == len(taps):
            raise _AllRead

    with ExitStack() as hooks, suppress(_AllRead):
        for tap in taps:
            hooks.enter_context(find_module(model, tap.path, tap.option).register_forward_hook(partial(keep, tap)))
        forward()
    if silent := [tap for tap in taps if tap not in found]:
        raise UserError(f"{silent[0].option} names '{silent[0].path}', but the model's forward pass never calls it.")
    return [found[tap] for tap in taps]
