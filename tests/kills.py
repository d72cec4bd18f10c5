"""Stop a run at random moments, resume it, and compare its weights with an unbroken run's, bit for bit.

    python -m tests.kills [KILLS]

A stop is `kill -9`, Ctrl-C, or a disk that is full from then on. Each starts from an empty cache and folder.
tests/integration/test_processes.py runs a short form.
"""

import random
import resource
import signal
import sys
import time
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory

from torch.testing import assert_close

from tests.support import tiny
from tests.support.forks import Fork
from tests.support.runs import Saved, forked

OPTIONS = ["training.max_updates=25", "training.checkpoint_interval=3", "training.log_interval=1"]
OPTIONS += ["model_config.dpt.backbone.dropout=0.2", "checkpoint.resume=true"]

# What shows, under a trial's folder, that the run is at such a moment. The last one shows nothing: a clock picks it.
MOMENTS = {"a cache build": "cache/*/*.partial", "a save": "save/.partial/models/*", "any time": None}
# Each way to stop a run, with the status that it then ends with.
STOPS = {"kill -9": -signal.SIGKILL, "Ctrl-C": 130, "a full disk": 1}
LARGEST_FILE_ON_A_FULL_DISK = 50_000  # Room for its messages, and for no checkpoint.


def kill(config, folder, moment, rng, seconds=0.0, stop="kill -9"):
    """Start or resume the run in `folder`, and kill it at that kind of moment. Says what the kill left half done."""
    arguments = [f"config={config}", f"env.save_dir={folder / 'save'}", *OPTIONS]
    with Fork("mmf_run", *arguments, MMF_DPT_CACHE=str(folder / "cache")) as job:
        if pattern := MOMENTS[moment]:
            _freeze_while(job, folder, pattern, skipped=rng.randrange(4))
        else:
            _wait(job, lambda: (folder / "save/train.log").is_file())
            due = time.monotonic() + rng.uniform(0, seconds)
            _wait(job, lambda: time.monotonic() > due or (folder / "save/metrics.json").is_file())
        _stop(job, stop)
        result = job.result()
    assert (result.returncode, "Traceback" in result.stderr) == (STOPS[stop], False), f"{moment}: {result.stderr}"
    return [
        str(path.relative_to(folder)) for pattern in filter(None, MOMENTS.values()) for path in folder.glob(pattern)
    ]


def _stop(job, stop):
    if stop == "kill -9":
        job.kill()
    elif stop == "Ctrl-C":
        job.send_signal(signal.SIGINT)
    else:
        resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (LARGEST_FILE_ON_A_FULL_DISK,) * 2)
    job.send_signal(signal.SIGCONT)


def _freeze_while(job, folder, pattern, skipped):
    """Such a moment lasts milliseconds, so the job is stopped before it is looked at again.

    `Path.glob` would raise if the job removed a folder during a look.
    """
    seen = set()
    while job.poll() is None:
        _wait(job, lambda: not seen.issuperset(glob(pattern, root_dir=folder)))
        job.send_signal(signal.SIGSTOP)
        time.sleep(0.02)
        now = set(glob(pattern, root_dir=folder))
        seen.update(now)
        if now and len(seen) > skipped:
            return
        job.send_signal(signal.SIGCONT)


def _wait(job, happened):
    """A poll has to wait for the fork server, so most looks go without one."""
    while job.poll() is None:
        for _ in range(100):
            if happened():
                return
            time.sleep(0.001)


def finish(config, folder):
    arguments = [f"config={config}", f"env.save_dir={folder / 'save'}", *OPTIONS]
    result = forked("mmf_run", *arguments, MMF_DPT_CACHE=str(folder / "cache"))
    assert result.returncode == 0, result.stderr
    return Saved(folder / "save")


def assert_same(resumed, whole):
    assert_close(resumed.weights, whole.weights, atol=0, rtol=0)
    assert (resumed.predictions, resumed.metrics) == (whole.predictions, whole.metrics)


def main(kills=20):
    from tests.integration.conftest import CONFIG

    # A shell starts a background job with SIGINT ignored. The runs would inherit that, and Ctrl-C would not stop them.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with TemporaryDirectory() as name:
        root, rng = Path(name), random.Random(0)
        data = {"weights": tiny.write_bert(root / "bert"), "data": tiny.write_gqa(root / "gqa")}
        (config := root / "tiny.yaml").write_text(CONFIG.format(**data))
        whole = finish(config, root / "whole")
        made = [(whole.folder / name).stat().st_mtime for name in ("../cache/questions", "current.ckpt")]
        for number, moment in zip(range(1, kills + 1), list(MOMENTS) * kills, strict=False):
            folder = root / str(number)
            stop = list(STOPS)[(number - 1) // len(MOMENTS) % len(STOPS)]
            left = kill(config, folder, moment, rng, 0.8 * (made[1] - made[0]), stop)
            saved = (folder / "save/current.ckpt").is_file() and Saved(folder / "save").checkpoint["num_updates"]
            assert_same(finish(config, folder), whole)
            print(
                f"{number}: {stop} during {moment}, with update {saved:d} saved and {left} half done: resumed exactly"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
