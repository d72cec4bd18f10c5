"""Importing MMF. This is the only place where the compatibility fixes are applied."""

import sys
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from mmf_dpt.errors import UserError
from mmf_dpt.host import libraries
from mmf_dpt.host.locate import find_host


@cache
def load_mmf() -> Path:
    """Make `import mmf` work, and return the folder that it comes from."""
    if "mmf" in sys.modules:
        raise UserError("Import mmf_dpt.plugins before mmf: it has to mend MMF as that loads.")
    host = find_host()
    libraries.restore_transformers_paths()
    libraries.restore_transformers_adamw()
    libraries.restore_omegaconf_helpers()
    with libraries.placeholders_for_absent_packages():
        _import_mmf(host)
    import_module("mmf_dpt.host.fixes").apply()
    return host


def _import_mmf(host: Path) -> None:
    """Import MMF from `host` alone, with its module discovery replaced before its `__init__` calls it."""
    for name in ("mmf", "mmf_cli"):
        spec = PathFinder.find_spec(name, [str(host)])
        if spec is None or spec.loader is None:
            raise UserError(f"{host} has no {name} package. If it is in the cache, delete it to fetch it again.")
        sys.modules[name] = package = module_from_spec(spec)
        if name == "mmf":
            vars(import_module("mmf.utils.env"))["setup_imports"] = lambda: _import_components(host)
        spec.loader.exec_module(package)


def _import_components(host: Path) -> None:
    """Register MMF's models, trainers and dataset builders.

    MMF's own search looks for "models" and "trainer" in each file's whole path, so it fails in a folder named so.
    """
    import_module("mmf.common.meter")
    for pattern in ("mmf/datasets/builders/*/*builder.py", "mmf/models/[!_]*.py", "mmf/trainers/[!_]*.py"):
        for path in sorted(host.glob(pattern)):
            import_module(".".join(path.relative_to(host).with_suffix("").parts))
