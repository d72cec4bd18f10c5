"""Where MMF is. Its pins cannot be met any more, so it is never installed as a dependency."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from mmf_dpt.console import notice
from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import cached_folder

RELEASE = "mmf==1.0.0rc10"
WHEEL_SHA256 = "e416250ea75fd21dc89921f76c280f87c7a60fd1e25287f778bb8f470f83e7a0"

# Only this build of the release has its YAML files. It is pure Python but for an OCR module that stays unused.
WHEEL_OPTIONS = ["--no-deps", "--only-binary=:all:", "--python-version=3.8", "--platform=manylinux1_x86_64"]

# What git main cannot be imported without.
MAIN_PACKAGES = ("pandas", "pytorch_lightning", "torchvision")


def find_host() -> Path:
    """The folder that holds `mmf/`: `MMF_DPT_HOST`, else an installed MMF that is whole, else the released wheel."""
    if setting := os.environ.get("MMF_DPT_HOST"):
        folder = Path(setting).expanduser().resolve()
        if reason := _why_unusable(folder):
            raise UserError(f"MMF_DPT_HOST names {folder}, which {reason}.")
        return folder
    spec = find_spec("mmf")
    if spec and spec.origin:
        installed = Path(spec.origin).parents[1]
        if not _why_unusable(installed):
            return installed
    return cached_folder("host", WHEEL_SHA256, _fetch_release)


def _why_unusable(folder: Path) -> str | None:
    for part in ("mmf/configs/defaults.yaml", "mmf_cli/run.py"):
        if not (folder / part).is_file():
            return f"is not a whole MMF: it has no {part}"
    if is_git_main(folder):
        absent = [name for name in MAIN_PACKAGES if not find_spec(name)]
        if absent:
            return f"is MMF's git main, and needs {', '.join(absent)}: install mmf-dpt with its extra [mmf-main]"
    return None


def is_git_main(folder: Path) -> bool:
    """Whether the MMF in `folder` is git main, rather than the release."""
    return (folder / "mmf/trainers/mmf_trainer.py").is_file()


def _fetch_release(into: Path) -> None:
    notice(f"Fetching {RELEASE} with pip, once, into {into.parent}")
    with TemporaryDirectory() as scratch:
        requirements = Path(scratch, "requirements.txt")
        requirements.write_text(f"{RELEASE} --hash=sha256:{WHEEL_SHA256}\n")
        pip = [sys.executable, "-m", "pip", "download", "--require-hashes", "-r", str(requirements), "-d", scratch]
        result = subprocess.run([*pip, *WHEEL_OPTIONS], capture_output=True, text=True, errors="replace", check=False)
        if result.returncode:
            errors = [line for line in result.stderr.splitlines() if line.startswith("ERROR")] or [result.stderr]
            raise UserError(
                f"pip could not fetch {RELEASE}. {errors[-1].strip()}\n"
                "Run `mmf-dpt setup` where there is a network, with MMF_DPT_CACHE on a disk that both machines see."
            )
        [wheel_path] = Path(scratch).glob("*.whl")
        with ZipFile(wheel_path) as wheel:
            wheel.extractall(into)
