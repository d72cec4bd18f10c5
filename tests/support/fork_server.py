"""A process that imports the slow libraries once, and then runs each script in a fork of itself. See `forks`."""

import atexit
import gc
import os
import runpy
import signal
import sys
from contextlib import suppress
from importlib import import_module

PRELOADED = ("mmf_dpt.launch.job", "torch._dynamo")


def preload():
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    import_module("speedups").speed_up_tiny_runs()  # It lies beside this script.
    gc.freeze()
    gc.enable()


def serve(descriptor):
    """Answer requests until the connection closes. Only a fork returns, with the job that it is to run."""
    connection = import_module("multiprocessing.connection").Connection(descriptor)
    running = set()
    try:
        while True:
            verb, subject = connection.recv()
            if verb == "poll":
                pid, status = os.waitpid(subject, os.WNOHANG)
                running.discard(pid)
                connection.send(os.waitstatus_to_exitcode(status) if pid else None)
            elif pid := os.fork():
                running.add(pid)
                connection.send(pid)
            else:
                connection.close()
                return subject
    except (EOFError, ConnectionError):
        for pid in running:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        os._exit(0)


def run(arguments, cwd, environment, streams):
    """Become what `python *arguments` would be."""
    os.setsid()
    for number, path in enumerate(streams):
        with open(path, "ab" if number else "rb") as stream:
            os.dup2(stream.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)

    # Otherwise all forks would draw the same numbers, whether or not the product seeds them.
    import_module("numpy").random.seed()
    import_module("torch").default_generator.seed()

    sys.argv = arguments
    sys.path[0] = os.path.dirname(os.path.abspath(arguments[0]))
    runpy.run_path(arguments[0], run_name="__main__")


def leave(status):
    """Python would go on to take all the modules apart, which is slower than most jobs."""
    for stream in (sys.__stdout__, sys.__stderr__):
        stream.flush()
    os._exit(status)


def main():
    status = 1
    atexit.register(lambda: leave(status))  # Before any import adds a handler, so that this one runs last.
    preload()
    job = serve(int(sys.argv[1]))
    try:
        run(**job)
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        raise


if __name__ == "__main__":
    main()
