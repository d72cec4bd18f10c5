"""This tier needs the extra `serve`, and no MMF."""

import io
import socket
from contextlib import contextmanager
from threading import Thread

import pytest

from mmf_dpt import Answerer
from tests.support.forks import wait_until
from tests.support.tiny import random_photo


def png(seed):
    buffer = io.BytesIO()
    random_photo(48, 32, seed=seed).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.fixture(scope="session")
def answerer(weights):
    return Answerer.load(weights["blip"], precision="fp32")


@contextmanager
def service(answerer, token=None, upload_bytes=100_000, queue=64):
    """Its address, on loopback."""
    uvicorn = pytest.importorskip("uvicorn")
    from mmf_dpt.serving.guard import Limits
    from mmf_dpt.serving.server import build_service

    app = build_service(lambda: answerer, Limits(upload_bytes, queue), token)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def address(answerer):
    with service(answerer) as address:
        yield address


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
