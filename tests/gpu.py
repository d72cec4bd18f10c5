"""`make test-gpu`: the tests that only a GPU can pass, and the speed benchmark on generated data, into one file."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from tests.support import tiny

TESTS = ["tests/integration/test_gpu.py", "tests/unit/test_devices.py"]
TESTS += ["tests/integration/test_adapter.py::test_it_scores_on_a_gpu"]


def write_gqa(root):
    """The tiny GQA, with features of the real size."""
    rng = np.random.default_rng(0)
    for path in tiny.write_gqa(root).glob("features/*.npz"):
        regions = {"features": rng.random((36, 2048), np.float32), "boxes": tiny.random_regions(36).boxes}
        labels = {name: rng.integers(3, size=36) for name in ("objects_id", "attrs_id")}
        np.savez(path, **regions, **labels, img_w=300, img_h=200)
    return root


def main(results):
    if not torch.cuda.is_available():
        sys.exit("There is no GPU. `make test` runs what a fake one can show.")
    with TemporaryDirectory() as name, Path(results).open("w") as file:
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", file=file, flush=True)
        environment = {**os.environ, "GQA_DIR": str(write_gqa(Path(name, "gqa")))}
        commands = [["-m", "pytest", "-q", "--numprocesses=4", *TESTS], ["benchmarks/speed.py", "--json", "--rounds=3"]]
        output = {"stdout": file, "stderr": subprocess.STDOUT, "env": environment}
        statuses = [subprocess.run([sys.executable, *command], **output).returncode for command in commands]
    print(f"The results are in {results}")
    sys.exit(any(statuses))


if __name__ == "__main__":
    main(sys.argv[1])
