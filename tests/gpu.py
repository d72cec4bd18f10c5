"""`make test-gpu`: the tests that only a GPU can pass, and the speed benchmark on generated data, into one file."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tests.support import tiny

TESTS = ["tests/integration/test_gpu.py", "tests/unit/test_devices.py"]
TESTS += ["tests/integration/test_adapter.py::test_it_scores_on_a_gpu"]


def main(results):
    if not torch.cuda.is_available():
        sys.exit("There is no GPU. `make test` runs what a fake one can show.")
    with TemporaryDirectory() as name, Path(results).open("w") as file:
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", file=file, flush=True)
        environment = {**os.environ, "GQA_DIR": str(tiny.write_gqa(Path(name, "gqa")))}
        commands = [["-m", "pytest", "-q", "--numprocesses=4", *TESTS], ["benchmarks/speed.py", "--json", "--rounds=3"]]
        output = {"stdout": file, "stderr": subprocess.STDOUT, "env": environment}
        statuses = [subprocess.run([sys.executable, *command], **output).returncode for command in commands]
    print(f"The results are in {results}")
    sys.exit(any(statuses))


if __name__ == "__main__":
    main(sys.argv[1])
