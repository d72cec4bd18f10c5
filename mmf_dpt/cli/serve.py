"""`mmf-dpt serve`."""

import os
from functools import partial
from importlib.util import find_spec
from typing import Annotated

import typer

from mmf_dpt.cli.options import DeviceOption, ModelArgument, PrecisionOption, TrustCodeOption
from mmf_dpt.errors import UserError
from mmf_dpt.imports import gc_frozen_imports

PACKAGES = ("fastapi", "fastapi_offline", "gradio", "python_multipart", "uvicorn")


def serve(
    model: ModelArgument,
    host: Annotated[str, typer.Option(help="Any but loopback needs a token in MMF_DPT_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_upload_mb: Annotated[int, typer.Option(min=1, help="The largest request.")] = 25,
    queue: Annotated[int, typer.Option(min=1, help="How many requests may wait. More get 429.")] = 64,
    device: DeviceOption = None,
    precision: PrecisionOption = None,
    trust_code: TrustCodeOption = False,
) -> None:
    """Answer questions over HTTP, and on a page."""
    if not all(map(find_spec, PACKAGES)):
        raise UserError('serve needs the extra `serve`: pip install ".[serve]".')
    with gc_frozen_imports():
        from mmf_dpt.answering.answerer import Answerer
        from mmf_dpt.serving import server
        from mmf_dpt.serving.guard import Limits

    load = partial(Answerer.load, model, device, precision=precision, trust_code=trust_code)
    token = os.environ.get(server.TOKEN_VARIABLE) or None
    server.serve(load, host, port, Limits(max_upload_mb * 10**6, queue), token)
