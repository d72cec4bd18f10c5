"""The code of a user's own parts: a saved model names it, and an export holds a copy.

Loading runs it only with consent.
"""

import ast
import shutil
import sys
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from unittest.mock import patch

from mmf_dpt.backbones.registry import BACKBONES
from mmf_dpt.console import notice
from mmf_dpt.declarations.registry import DECLARERS
from mmf_dpt.dpt.heads import HEADS
from mmf_dpt.dpt.scores import SCORES
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.gap.priors import PRIORS
from mmf_dpt.model.options import ModelOptions
from mmf_dpt.model.parts import Part
from mmf_dpt.registry import Registry

REGISTRIES: dict[str, Registry] = {
    registry.kind: registry for registry in (BACKBONES, HEADS, DECLARERS, SCORES, PRIORS)
}
YAML_SUFFIXES = (".yaml", ".yml")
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
        root = _root_of(module)
        dotted = ".".join(file.relative_to(root.parent).with_suffix("").parts)
        return cls(registry.kind, name, dotted.removesuffix(".__init__"), str(root))

    def register(self, folder: Path, trust_code: bool) -> None:
        """Import the module, unless the part is registered already. A relative `root` is in `folder`."""
        registry = REGISTRIES[self.kind]
        root = (folder / self.root).absolute() if self.root else None
        if self.name in registry:
            self._require_same_code(root, UserCode.of(registry, self.name).root, f"The {self.kind} '{self.name}'")
            return
        advice = f"Import the code that registers the {self.kind} '{self.name}' before loading the model."
        if self.module is None:
            raise UserError(advice)
        if not trust_code:
            files = map(str, _python_files(root)) if root else ()
            raise UserError(
                f"The model's {self.kind} '{self.name}' is code of its own, which loading would run. "
                f"Read {join_names(files, 20) or f'the module {self.module}'}. If you trust it, pass --trust-code, "
                "or trust_code=True."
            )
        package = self.module.partition(".")[0]
        if root and package in sys.modules:
            self._require_same_code(root, str(_root_of(sys.modules[package])), f"The module {package}")
        notice(f"Running the code in {root or self.module}, for the {self.kind} '{self.name}'.")
        search = [str(root.parent)] if root else []
        sys.path[:0] = search
        try:
            with TemporaryDirectory() as bytecode, patch.object(sys, "pycache_prefix", bytecode):
                import_module(self.module)  # From the files that were read, and not from bytecode beside them.
        except ImportError as error:
            raise UserError(f"Cannot import {root or self.module}: {error}. {advice}") from error
        finally:
            for entry in search:
                sys.path.remove(entry)
        if self.name not in registry:
            raise UserError(f"{root or self.module} did not register it. {advice}")

    @staticmethod
    def _require_same_code(root: Path | None, loaded_root: str | None, what: str) -> None:
        """Refuse to let the code in `loaded_root`, which this process has imported, stand for other code in `root`."""
        if not (root and root.exists() and loaded_root and Path(loaded_root).exists()):
            return
        for file in _python_files(root):
            twin = Path(loaded_root) / file.relative_to(root)
            if not twin.is_file() or twin.read_bytes() != file.read_bytes():
                raise UserError(
                    f"{what} is loaded already, from {loaded_root}, and this model's {file} differs. "
                    "Load the two in separate processes."
                )

    def export(self, folder: Path, place: str) -> "UserCode":
        """Copy the files that the module needs to `folder / place`. Returns the copy, with its `root` relative."""
        if self.root is None:
            return self
        root = Path(self.root)
        for file in _needed_files(root):
            copy = folder / place / file.relative_to(root.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return replace(self, root=f"{place}/{root.name}")


def _root_of(module: ModuleType) -> Path:
    """The module's file, or its outermost package's folder."""
    root = Path(getattr(module, "__file__", None) or sys.executable).resolve()
    while (root.parent / "__init__.py").is_file():
        root = root.parent
    return root


def _python_files(root: Path) -> list[Path]:
    return sorted(root.rglob("*.py")) if root.is_dir() else [root]


def _needed_files(root: Path) -> set[Path]:
    """The modules in `root` that are imported, those that they import later, and the YAML files that they name."""
    loaded = {getattr(module, "__file__", None) for module in list(sys.modules.values()) if type(module) is ModuleType}
    loaded_files = {Path(file).resolve() for file in loaded if file and root.stem in file}
    sources = _python_files(root)
    waiting = [file for file in sources if file in loaded_files]
    folder = root if root.is_dir() else root.parent
    yaml_files = [
        file for file in (folder.rglob("*") if root.is_dir() else folder.iterdir()) if file.suffix in YAML_SUFFIXES
    ]
    needed = {
        file for registry in REGISTRIES.values() for file in registry.default_files.values() if file in yaml_files
    }
    while waiting:
        needed.add(file := waiting.pop())
        modules, texts = _names_in(file)
        needed |= {each for each in yaml_files if each.name in texts or each.with_suffix(".py") == file}
        named = (each for each in sources if (each.parent.name if each.stem == "__init__" else each.stem) in modules)
        waiting += [each for each in named if each not in needed]
    return needed


def _names_in(source: Path) -> tuple[set[str], set[str]]:
    """The names in a Python file's imports, and the last part of each of its strings, taken as a path."""
    modules: set[str] = set()
    texts: set[str] = set()
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.alias):
            modules.update(node.name.split("."))
        elif isinstance(node, ast.ImportFrom):
            modules.update((node.module or "").split("."))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
            texts.add(node.value.rpartition("/")[2])
    return modules, texts


def find_user_code(options: ModelOptions) -> list[UserCode]:
    """The parts of a model that mmf-dpt does not ship."""
    parts = [Part(BACKBONES, options.backbone, "backbone"), *options.parts.values()]
    return [UserCode.of(part.registry, part.name) for part in parts if not part.cls.__module__.startswith("mmf_dpt.")]
