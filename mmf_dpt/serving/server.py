"""Starting the service, and ending it."""

import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.console import notice
from mmf_dpt.errors import UserError
from mmf_dpt.serving.api import build_api
from mmf_dpt.serving.batcher import Batcher
from mmf_dpt.serving.guard import Guard, Limits, is_loopback
from mmf_dpt.serving.page import build_page
from mmf_dpt.training.memory import bound_kernel_caches, reuse_freed_memory
from mmf_dpt.training.stopping import on_stop_signal

TOKEN_VARIABLE = "MMF_DPT_TOKEN"
SHORTEST_TOKEN = 16


def build_service(load: Callable[[], Answerer], limits: Limits, token: str | None) -> ASGIApp:
    """The routes and the page, behind the guard."""
    api = build_api(Batcher(load), limits)
    api.router.default = build_page()
    return Guard(api, limits, token)


def serve(load: Callable[[], Answerer], host: str, port: int, limits: Limits, token: str | None) -> None:
    """Serve the model that `load` gives. SIGTERM and Ctrl-C end it once the requests in flight are answered."""
    if token is None and not is_loopback(host):
        raise UserError(f"Others can reach {host}, so it needs a token. Set {TOKEN_VARIABLE} to a long random text.")
    if token is not None and len(token) < SHORTEST_TOKEN:
        raise UserError(f"{TOKEN_VARIABLE} must have at least {SHORTEST_TOKEN} characters.")
    with _bound(host, port) as listener:
        reuse_freed_memory()
        bound_kernel_caches()
        service = build_service(load, limits, token)
        listener.listen()
        name = f"[{host}]" if ":" in host else host
        notice(f"The page is at http://{name}:{listener.getsockname()[1]}/, and /docs describes the routes.")
        notice(f"A request may have {limits.upload_bytes:,} bytes, and {limits.queue:,} may wait.")
        server = uvicorn.Server(uvicorn.Config(service, log_level="warning", ws="none", proxy_headers=False))
        with on_stop_signal(lambda _: setattr(server, "should_exit", True)):  # uvicorn raises it again when done.
            server.run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """The address is taken before the model loads, so that a mistake in it is named at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    return listener
