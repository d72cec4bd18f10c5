"""Score 500 and 5,000 photos with a large batch, workers and few file descriptors, and check the peaks of memory.

    python -m tests.many_photos

The model is a tiny Qwen2-VL, whose tower runs in each batch. tests/integration/test_memory_bounds.py runs a short form.
"""

import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import mmf_dpt.plugins  # noqa: F401
from mmf_dpt.launch.memory import bytes_in_use
from tests.support import tiny
from tests.support.chat_models import write_chat_model
from tests.support.own_data import write_table

BIN = Path(sys.executable).parent
OPTIONS = [
    "config=projects/dpt/custom_vlm.yaml",
    "run_type=test",
    "evaluation.batch_size=256",
    "training.num_workers=4",
]
OPTIONS += [f"model_config.dpt.{each}" for each in ("combiner=sum", "fitted_head=null", "backbone.tower=frozen")]


def write_data(folder, count):
    (folder / "images").mkdir(parents=True)
    for number in range(count + 2):
        tiny.random_photo(64, 48, seed=number).resize((640, 480)).save(folder / f"images/{number}.jpg")
    rows = [
        [f"{n}.jpg", "What color is it?", tiny.COLOURS[n % 2], "test" if n > 1 else "train"] for n in range(count + 2)
    ]
    write_table(folder / "questions.csv", rows, ("image", "question", "answer", "split"))


def peak_and_estimate(folder, weights):
    """In bytes."""
    options = [*OPTIONS, f"model_config.dpt.backbone.weights={weights}", f"env.save_dir={folder / 'save'}"]
    environment = {**os.environ, "DATA_DIR": str(folder)}
    prepare = [BIN / "mmf-dpt", "prepare", *options]
    said = subprocess.run(prepare, env=environment, capture_output=True, text=True, check=True).stderr
    number, unit = re.search(r"each process takes about ([\d.]+) ([MG])B", said).groups()
    peak = 0
    with psutil.Popen([BIN / "mmf_run", *options], env=environment) as job:
        while job.poll() is None:
            peak = max(peak, bytes_in_use(job))
            time.sleep(0.2)
    assert job.returncode == 0
    return peak, float(number) * {"M": 1e6, "G": 1e9}[unit]


def main(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    weights = write_chat_model(folder / "weights", "qwen2")
    peaks = {}
    for count in (500, 5000):
        write_data(folder / str(count), count)
        peaks[count], estimate = peak_and_estimate(folder / str(count), weights)
        print(f"{count:,} photos: a peak of {peaks[count] / 1e6:,.0f} MB, and an estimate of {estimate / 1e6:,.0f} MB")
    assert peaks[5000] <= 1.2 * peaks[500] and abs(peaks[5000] / estimate - 1) <= 0.25


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
