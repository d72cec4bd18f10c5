"""The tests that only a GPU can pass, and each model's speed at its real size, into one file.

It runs in the Python that started it, with what the kit adds, and installs nothing there. Without a GPU the runs are on
the CPU over gloo, and a simulated device shows any tensor that would stay behind.
"""

import os
import re
import subprocess
import sys
import sysconfig
import time
import venv
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
KIT = ROOT / ".gpu-kit"
TESTS = ["tests/integration/test_gpu_runs.py", "tests/integration/test_gpu.py", "tests/unit/test_devices.py"]
TESTS += ["tests/integration/test_adapter.py::test_it_scores_on_a_gpu"]
SECONDS = 570
WORKERS = min(os.cpu_count(), 6)


def canonical(name):
    return re.sub(r"[-_.]+", "_", name).lower()


def make_environment(folder):
    """A venv that sees this Python's packages, the checkout, and those of the kit that this Python lacks."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "found.pth").write_text("\n".join([str(ROOT), *filter(None, sys.path)]))
    present = {canonical(distribution.name) for distribution in distributions()}
    if lacking := [wheel for wheel in KIT.glob("*.whl") if canonical(wheel.name.partition("-")[0]) not in present]:
        options = ["--quiet", "--no-index", "--no-deps", "--no-compile", f"--target={packages}"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *lacking], check=True)
    python = folder / "bin/python"
    scripts = (ROOT / "pyproject.toml").read_text().partition("[project.scripts]")[2].partition("\n[")[0]
    for name, module, function in re.findall(r'(\S+) = "(\S+):(\S+)"', scripts):
        call = f"from {module} import {function}\nif __name__ == '__main__':\n    {function}()\n"
        (folder / "bin" / name).write_text(f"#!{python}\n{call}")
        (folder / "bin" / name).chmod(0o755)
    return python


def main(results):
    deadline = time.monotonic() + SECONDS
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "MMF_DPT_TEST_GPU": "1", "PYTHONUNBUFFERED": "1"}
    if (KIT / "mmf").is_dir():
        environment.setdefault("MMF_DPT_HOST", str(KIT / "mmf"))
    commands = [["pytest", "-q", f"--numprocesses={WORKERS}", *TESTS], ["tests.gpu.speed"]]
    statuses = []
    with TemporaryDirectory() as folder, Path(results).open("w") as file:
        python = make_environment(Path(folder))
        output = {"stdout": file, "stderr": subprocess.STDOUT, "env": environment, "cwd": ROOT}
        for command in commands:
            try:
                job = subprocess.run([python, "-m", *command], timeout=deadline - time.monotonic(), **output)
                statuses.append(job.returncode)
            except subprocess.TimeoutExpired:
                print(
                    f"\n{command[0]} did not end within the {SECONDS} seconds that all may take.", file=file, flush=True
                )
                statuses.append(1)
    print(f"{Path(results).read_text()}\nThis is in {results} too.")
    sys.exit(any(statuses))


if __name__ == "__main__":
    main(sys.argv[1])
