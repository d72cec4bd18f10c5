"""Commands in processes of their own that skip the slow imports: each is a fork of a server that has done them.

A fork cannot show what is imported, in which order, or what that prints; and all forks hash strings alike.
"""

import atexit
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryDirectory

BIN = Path(sys.executable).parent
FORKING_RUN = Path(__file__).with_name("forking_run.py")
TIMEOUT = 300

# These are read at import, so other values take another server, which is as slow to start as a fresh process.
READ_AT_IMPORT = (
    "CUDA_VISIBLE_DEVICES",
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "MMF_DPT_HOST",
    "OMP_NUM_THREADS",
    "PYTHONPATH",
)

# Without these, a fork may not use CUDA or macOS's frameworks once its parent has asked about them.
FORK_SAFETY = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"}


def environment_with(changes):
    return {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **changes}


class Server:
    def __init__(self, environment):
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("fork_server.py"), str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        atexit.register(self.close)

    def ask(self, verb, subject):
        try:
            self.connection.send((verb, subject))
            return self.connection.recv()
        except (EOFError, ConnectionError) as error:
            raise RuntimeError("The fork server has ended. Its standard error says why.") from error

    def close(self):
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=5)


@cache
def server_for(settings):
    return Server({**os.environ, **FORK_SAFETY, **dict(settings)})


class Fork:
    """A running command, in a session of its own. `name` is an installed command, or `python` before a script.

    Leaving its `with` block kills it if it still runs.
    """

    def __init__(self, name, *arguments, cwd=None, stdin=None, **environment):
        environment = environment_with({**FORK_SAFETY, **environment})
        self.args = list(map(str, arguments if name == "python" else [BIN / name, *arguments]))
        self.returncode = None
        self._server = server_for(tuple((key, environment[key]) for key in READ_AT_IMPORT if key in environment))
        self._folder = TemporaryDirectory()
        self._streams = [Path(self._folder.name, stream) for stream in ("stdin", "stdout", "stderr")]
        for path, text in zip(self._streams, [stdin or "", "", ""], strict=True):
            path.write_bytes(text.encode())
        job = {"arguments": self.args, "cwd": Path(cwd or ".").absolute(), "environment": environment}
        self.pid = self._server.ask("start", {**job, "streams": self._streams})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.result()
        self._folder.cleanup()

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask("poll", self.pid)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:  # The server keeps an ended process's id until it is polled.
            os.kill(self.pid, number)

    def kill(self):
        """Kill it, and the processes that it started."""
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of only ended processes.
                os.killpg(self.pid, signal.SIGKILL)

    def stderr_so_far(self):
        return self._streams[2].read_text(encoding="utf-8")

    def wait_for_update(self, number, folder):
        """Wait until the run in `folder` has logged that update, or has ended."""
        log = folder / "train.log"
        wait_until(lambda: self.poll() is not None or (log.is_file() and f"num_updates: {number}," in log.read_text()))

    def result(self):
        """Wait for its end."""
        wait_until(lambda: self.poll() is not None)
        stdout, stderr = (path.read_text(encoding="utf-8") for path in self._streams[1:])
        return subprocess.CompletedProcess(self.args, self.returncode, stdout, stderr)


def wait_until(happened):
    deadline = time.monotonic() + TIMEOUT
    while not happened():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {TIMEOUT} s.")
        time.sleep(0.02)


def results_together(jobs):
    """One result for the processes of a job. The first that fails gives the status, and the others are killed."""
    wait_until(lambda: any(job.poll() for job in jobs) or all(job.poll() == 0 for job in jobs))
    status = next((job.returncode for job in jobs if job.returncode), 0)
    for job in jobs:
        job.kill()
    results = [job.result() for job in jobs]
    stdout = "".join(result.stdout for result in results)
    stderr = "".join(result.stderr for result in results)
    return subprocess.CompletedProcess(jobs[0].args, status, stdout, stderr)
