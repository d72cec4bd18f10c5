"""A model hub of a test's own, on loopback."""

import hashlib
import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from tests.support.runs import serving

COMMIT = "a" * 40


@contextmanager
def mock_hub(cache, models, refusals=None):
    """`models` are folders by name. `refusals` are a status and its headers, by the end of a path or a model's name."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            owner, model, *rest = path.removeprefix("/api/models").strip("/").split("/")
            name = f"{owner}/{model}"
            for key, (status, headers) in (refusals or {}).items():
                if key == name or path.endswith(key):
                    return self.respond(status, b"", headers)
            if name not in models:
                return self.respond(404, b"", {"X-Error-Code": "RepoNotFound"})
            if rest[1:2] and rest[1] not in ("main", COMMIT):
                return self.respond(404, b"", {"X-Error-Code": "RevisionNotFound"})
            files = {
                file.relative_to(models[name]).as_posix(): file for file in models[name].rglob("*") if file.is_file()
            }
            if path.startswith("/api/"):
                return self.respond(200, json.dumps(self.describe(name, files, rest)).encode())
            if file := files.get("/".join(rest[2:])):
                return self.respond(200, file.read_bytes(), {"ETag": f'"{checksum(file)}"'})
            return self.respond(404, b"", {"X-Error-Code": "EntryNotFound"})

        do_HEAD = do_GET

        def describe(self, name, files, rest):
            if rest[:1] != ["tree"]:
                return {"id": name, "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            listed = {each: file for each, file in files.items() if each.startswith("/".join(rest[2:]))}
            return [
                {"type": "file", "path": p, "size": f.stat().st_size, "oid": checksum(f)} for p, f in listed.items()
            ]

        def respond(self, status, body, headers=None):
            self.send_response(status)
            for key, value in {"X-Repo-Commit": COMMIT, "Content-Length": len(body), **(headers or {})}.items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def log_message(self, *_):
            pass

    with serving(Handler) as address, pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "ENDPOINT", address)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        never_waits = SimpleNamespace(**{**vars(time), "sleep": lambda _: None})
        patch.setattr("huggingface_hub.utils._http.time", never_waits, raising=False)  # Between its tries.
        yield address


def checksum(file):
    return hashlib.sha1(file.read_bytes()).hexdigest()
