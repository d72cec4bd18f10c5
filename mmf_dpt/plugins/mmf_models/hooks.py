"""Forward hooks that capture what a module inside any model puts out."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from mmf_dpt.errors import UserError, join_names


class _AllCaptured(Exception):
    """Ends a forward pass."""


def find_module(model: nn.Module, path: str, option: str) -> nn.Module:
    """The submodule at `path`. The error for a wrong one lists the paths that lead on from its right part."""
    modules = dict(model.named_modules(remove_duplicate=False))
    if path in modules:
        return modules[path]
    parent = path
    while parent not in modules or not list(modules[parent].children()):
        parent = parent.rpartition(".")[0]
    below = [name for name, _ in modules[parent].named_modules() if name]
    prefix = f"{parent}." if parent else ""
    nearby = [prefix + name for name in below if name.count(".") < 2]
    raise UserError(f"{option} names '{path}', which the model lacks. It has {join_names(nearby, 40)}.")


@dataclass(frozen=True)
class ForwardHook:
    """Which tensor to take from a forward pass, as the config `option` spells it: `path:step:step`.

    A step is an index or a key into the module's output; `in`, as the first, is its input.
    """

    option: str
    spec: str

    @property
    def path(self) -> str:
        return self.spec.partition(":")[0]

    def pick(self, inputs: tuple[Any, ...], output: Any) -> Tensor:
        """The tensor, out of what the module took and gave."""
        steps = self.spec.split(":")[1:]
        value = output
        if steps[:1] == ["in"]:
            value = inputs[0]
            steps = steps[1:]
        for step in steps:
            value = _item(value, step)
        if not isinstance(value, Tensor):
            raise UserError(
                f"{self.option} is '{self.spec}', which is no tensor: {self.path} gives {_describe(output)}."
            )
        return value


def _item(container: Any, step: str) -> Any:
    """The item that `step` names, or None. A tensor has none: indexing it would pick a question."""
    if isinstance(container, Tensor):
        return None
    with suppress(LookupError, TypeError):
        return container[int(step) if step.lstrip("-").isdigit() else step]
    return None


def _describe(value: Any) -> str:
    """The structure of a module's output, with the shapes of its tensors."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_describe(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "(" + ", ".join(_describe(item) for item in value) + ")"
    return f"tensor {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


def capture_outputs(model: nn.Module, hooks: Sequence[ForwardHook], forward: Callable[[], object]) -> list[Tensor]:
    """Each hook's tensor. `forward` runs only as far as the last, so the model's own head and loss cost nothing."""
    captured: dict[ForwardHook, Tensor] = {}

    def keep(hook: ForwardHook, _: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        captured[hook] = hook.pick(inputs, output)
        if len(captured) == len(hooks):
            raise _AllCaptured

    with ExitStack() as handles, suppress(_AllCaptured):
        for hook in hooks:
            module = find_module(model, hook.path, hook.option)
            handles.enter_context(module.register_forward_hook(partial(keep, hook)))
        forward()
    for hook in hooks:
        if hook not in captured:
            raise UserError(f"{hook.option} names '{hook.path}', but the model's forward pass never calls it.")
    return [captured[hook] for hook in hooks]
