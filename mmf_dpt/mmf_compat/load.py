"""Importing MMF. This is the only place where the compatibility patches are applied."""

import sys
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat import libraries
from mmf_dpt.mmf_compat.locate import find_host, is_git_main

# The modules that register MMF's parts, and those of them that need packages as they were years ago.
COMPONENTS = ("datasets/builders/*/*builder.py", "datasets/processors/*.py", "models/**/*.py", "trainers/*.py")
LEFT_OUT = ("charades", "lightning_trainer", "__init__")


@cache
def load_mmf() -> Path:
    """Make `import mmf` work, and return the folder that it comes from."""
    if "mmf" in sys.modules:
        raise UserError("Import mmf_dpt.plugins before mmf: it has to patch MMF as that loads.")
    host = find_host()
    libraries.restore_transformers_paths()
    libraries.restore_transformers_adamw()
    libraries.restore_omegaconf_helpers()
    libraries.allow_cuda_calls_without_a_gpu()
    with libraries.placeholders_for_absent_packages():
        _import_mmf(host)
    import_module("mmf_dpt.mmf_compat.patches").apply()
    version = "main" if is_git_main(host) else "release"
    import_module(f"mmf_dpt.mmf_compat.{version}.patches").apply()
    return host


def on_git_main() -> bool:
    """Whether the MMF in use is git main, rather than the release. This loads it."""
    return is_git_main(load_mmf())


def _import_mmf(host: Path) -> None:
    """Import MMF from `host` alone, with two steps replaced before its `__init__` comes to them."""
    for name in ("mmf", "mmf_cli"):
        spec = PathFinder.find_spec(name, [str(host)])
        if spec is None or spec.loader is None:
            raise UserError(f"{host} has no {name} package. If it is in the cache, delete it to fetch it again.")
        package = module_from_spec(spec)
        sys.modules[name] = package
        if name == "mmf":
            vars(import_module("mmf.utils.env"))["setup_imports"] = lambda: None
            if is_git_main(host):  # It would import every model of transformers, some of which ask the hub for code.
                vars(import_module("mmf.utils.patch"))["patch_transformers"] = lambda: None
        spec.loader.exec_module(package)
    _import_components(host)


def _import_components(host: Path) -> None:
    """Import the modules that register MMF's parts.

    MMF's own search looks for "models" and "trainer" in each file's whole path, so it fails in a folder named so.
    """
    import_module("mmf.common.meter")
    for pattern in COMPONENTS:
        for path in sorted(host.glob(f"mmf/{pattern}")):
            parts = path.relative_to(host).with_suffix("").parts
            if not any(part in LEFT_OUT for part in parts):
                import_module(".".join(parts))
