"""`kill -9` a run at random moments, resume it, and compare its weights with an unbroken run's, bit for bit.

    python -m tests.kills [KILLS]

Each kill starts from an empty cache and folder. tests/test_processes.py runs a short form.
"""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from torch.testing import assert_close

from tests.support import tiny
from tests.support.runs import BIN, Saved, command

OPTIONS = ["training.max_updates=40", "training.checkpoint_interval=3", "training.log_interval=1"]
OPTIONS += ["model_config.dpt.backbone.dropout=0.2", "checkpoint.resume=true"]

# What shows, under a trial's folder, that the run is at such a moment. The last one shows nothing: a clock picks it.
MOMENTS = {"a cache build": "cache/*/*.partial", "a save": "save/.partial/models/*", "any time": None}


def kill(config, folder, moment, rng, seconds=0.0):
    """Start or resume the run in `folder`, and kill it at that kind of moment. Says what the kill left half done."""
    arguments = [BIN / "mmf_run", f"config={config}", f"env.save_dir={folder / 'save'}", *OPTIONS]
    environment = {**os.environ, "MMF_DPT_CACHE": str(folder / "cache")}
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as job:
        try:
            if pattern := MOMENTS[moment]:
                _freeze_while(job, folder, pattern, skipped=rng.randrange(4))
            else:
                _wait(job, lambda: (folder / "save/train.log").is_file())
                time.sleep(rng.uniform(0, seconds))
        finally:
            job.kill()
        assert job.wait() == -signal.SIGKILL, f"The run ended before {moment}: {job.stderr.read()}"
    return [
        str(path.relative_to(folder)) for pattern in filter(None, MOMENTS.values()) for path in folder.glob(pattern)
    ]


def _freeze_while(job, folder, pattern, skipped):
    """Such a moment lasts milliseconds, so the job is stopped before it is looked at again."""
    seen = set()
    while job.poll() is None:
        _wait(job, lambda: any(folder.glob(pattern)))
        job.send_signal(signal.SIGSTOP)
        time.sleep(0.02)
        seen |= (now := set(folder.glob(pattern)))
        if now and len(seen) > skipped:
            return
        job.send_signal(signal.SIGCONT)
        time.sleep(0.001)


def _wait(job, happened):
    while job.poll() is None and not happened():
        time.sleep(0.001)


def finish(config, folder):
    arguments = [f"config={config}", f"env.save_dir={folder / 'save'}", *OPTIONS]
    result = command("mmf_run", *arguments, MMF_DPT_CACHE=str(folder / "cache"))
    assert result.returncode == 0, result.stderr
    return Saved(folder / "save")


def assert_same(resumed, whole):
    assert_close(resumed.weights, whole.weights, atol=0, rtol=0)
    assert (resumed.predictions, resumed.metrics) == (whole.predictions, whole.metrics)


def main(kills=20):
    from tests.integration.conftest import CONFIG

    with TemporaryDirectory() as name:
        root, rng = Path(name), random.Random(0)
        data = {"weights": tiny.write_bert(root / "bert"), "data": tiny.write_gqa(root / "gqa")}
        (config := root / "tiny.yaml").write_text(CONFIG.format(**data))
        whole = finish(config, root / "whole")
        made = [(whole.folder / name).stat().st_mtime for name in ("../cache/questions", "metrics.json")]
        for number, moment in zip(range(1, kills + 1), list(MOMENTS) * kills, strict=False):
            folder = root / str(number)
            left = kill(config, folder, moment, rng, made[1] - made[0])
            saved = (folder / "save/current.ckpt").is_file() and Saved(folder / "save").checkpoint["num_updates"]
            assert_same(finish(config, folder), whole)
            print(
                f"{number}: killed during {moment}, with update {saved:d} saved and {left} half done: resumed exactly"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
