"""The page at /. Gradio lays it out, and the browser calls /explain as any client would.

So it shares the service's queue and limits. Gradio's own routes for events and files stay closed, as those store
uploads, and read the paths and URLs that a request names.
"""

from pathlib import Path

import gradio as gr
from fastapi import FastAPI
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

TITLE = "Ask about a photo"
PAGE_PATHS = ("/", "/config", "/theme.css", "/favicon.ico")
PAGE_FOLDERS = ("/assets/", "/static/")
PHOTO_FIELD = """
<label id="photo-field">
  <input type="file" aria-label="Photo"><img alt="Your photo" hidden>
  <span>Drop a photo here, or click to choose one</span>
</label>
"""


def build_page() -> ASGIApp:
    """The page and its own files, and nothing else. Its fonts are the reader's own."""
    with gr.Blocks(title=TITLE, analytics_enabled=False) as page:
        gr.Markdown(f"# {TITLE}")
        with gr.Row():
            with gr.Column():
                gr.HTML(PHOTO_FIELD, padding=False)
                question = gr.Textbox(label="Question", placeholder="What is on the table?", max_lines=1)
                choices = gr.Textbox(label="Choices, if it must pick one", placeholder="red, green, blue", max_lines=1)
                ask = gr.Button("Ask", variant="primary", elem_id="ask")
            with gr.Column():
                gr.HTML('<div id="result" aria-live="polite"></div>', padding=False)
        gr.on([ask.click, question.submit, choices.submit], None, [question, choices], js="(q, c) => askModel(q, c)")
    app = gr.mount_gradio_app(
        FastAPI(openapi_url=None),
        page,
        path="/",
        theme=gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=_beside("page.css"),
        head=f"<script>{_beside('page.js')}</script>",
        footer_links=[],
        ssr_mode=False,
    )

    async def only_the_page(scope: Scope, receive: Receive, send: Send) -> None:
        is_of_the_page = scope["path"] in PAGE_PATHS or scope["path"].startswith(PAGE_FOLDERS)
        if is_of_the_page and scope.get("method") in ("GET", "HEAD"):
            await app(scope, receive, send)
        else:
            await JSONResponse({"detail": "There is no such route. /docs lists them."}, 404)(scope, receive, send)

    return only_the_page


def _beside(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
