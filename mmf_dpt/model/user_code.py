"""The code of a user's own backbone, head or declarer: a saved model names it, and an export holds a copy."""

import shutil
import sys
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from mmf_dpt.backbones.registry import BACKBONES
from mmf_dpt.console import notice
from mmf_dpt.declarations.registry import DECLARERS, is_registered
from mmf_dpt.dpt.heads import HEADS
from mmf_dpt.errors import UserError
from mmf_dpt.model.options import ModelOptions
from mmf_dpt.registry import Registry, type_of

REGISTRIES: dict[str, Registry] = {registry.kind: registry for registry in (BACKBONES, HEADS, DECLARERS)}
CODE_SUFFIXES = (".py", ".yaml", ".yml")
INSTALL_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class UserCode:
    """The `module` that registers the `kind` of part called `name`.

    `root` is the module's file, or its outermost package's folder. An installed module has none.
    """

    kind: str
    name: str
    module: str | None = None  # None for a class in a script or a notebook, which cannot be imported.
    root: str | None = None

    @classmethod
    def of(cls, registry: Registry, name: str) -> "UserCode":
        module = sys.modules[registry[name].__module__]
        if module.__name__ == "__main__" or not module.__file__:
            return cls(registry.kind, name)
        file = Path(module.__file__).resolve()
        if INSTALL_FOLDERS.intersection(file.parts):
            return cls(registry.kind, name, module.__name__)
        root = file
        while (root.parent / "__init__.py").is_file():
            root = root.parent
        dotted = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        return cls(registry.kind, name, dotted.removesuffix(".__init__"), str(root))

    def register(self, folder: Path) -> None:
        """Import the module, unless the part is registered already. A relative `root` is in `folder`."""
        registry = REGISTRIES[self.kind]
        if self.name in registry:
            return
        advice = f"Import the code that registers the {self.kind} '{self.name}' before loading the model."
        if self.module is None:
            raise UserError(advice)
        search = [str((folder / self.root).absolute().parent)] if self.root else []
        where = folder / self.root if self.root else self.module
        notice(f"Running the code in {where}, for the {self.kind} '{self.name}'.")
        sys.path[:0] = search
        try:
            import_module(self.module)
        except ImportError as error:
            raise UserError(f"Cannot import {where}: {error}. {advice}") from error
        finally:
            for entry in search:
                sys.path.remove(entry)
        if self.name not in registry:
            raise UserError(f"{where} did not register it. {advice}")

    def export(self, folder: Path, place: str) -> "UserCode":
        """Copy the Python and YAML files to `folder / place`. Returns the copy, with its `root` relative."""
        if self.root is None:
            return self
        root = Path(self.root)
        files = root.rglob("*") if root.is_dir() else [root, *root.parent.glob(f"{root.stem}.y*ml")]
        for file in list(files):
            relative = file.relative_to(root.parent)
            is_hidden = any(part.startswith(".") for part in relative.parts)
            if file.suffix in CODE_SUFFIXES and not is_hidden and not file.is_relative_to(folder.resolve()):
                copy = folder / place / relative
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        return replace(self, root=f"{place}/{root.name}")


def find_user_code(options: ModelOptions) -> list[UserCode]:
    """The parts of a model that mmf-dpt does not ship."""
    parts: list[tuple[Registry, str]] = [
        (BACKBONES, type_of(options.backbone)),
        (HEADS, type_of(options.mlm_head)),
        (HEADS, type_of(options.itm_head)),
    ]
    if is_registered(options.declarer):
        parts.append((DECLARERS, type_of(options.declarer)))
    outside = [(registry, name) for registry, name in parts if not registry[name].__module__.startswith("mmf_dpt.")]
    return [UserCode.of(registry, name) for registry, name in outside]
