"""`mmf-dpt serve`, as its clients see it."""

import re
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler
from threading import Event

import pytest
import requests

from mmf_dpt import Answerer, UserError, save_model
from mmf_dpt.backbones.blip import BlipTower
from mmf_dpt.model.module import VqaModel
from tests.serving.conftest import png, service
from tests.support.forks import Fork, wait_until
from tests.support.models import tiny_model
from tests.support.runs import mmf_dpt, serving

pytest.importorskip("gradio")

QUESTION = "What color is the cube?"
TOKEN = "a-token-of-this-test"
SLOW_SERVICE = """
import sys, time
from pathlib import Path
from mmf_dpt.cli import main
from mmf_dpt.model.module import VqaModel
answer = VqaModel.answer
def slowly(model, batch, top_k):
    if batch.questions[0] == "Slow?":
        Path("began").touch()
        while not Path("go").exists():
            time.sleep(0.01)
    return answer(model, batch, top_k)
VqaModel.answer = slowly
main()
"""


def ask(address, photo=None, question=QUESTION, route="answer", fields=(), **options):
    files = {"image": ("photo.png", png(0) if photo is None else photo)}
    return requests.post(
        f"{address}/{route}", {"question": question, **dict(fields)}, files=files, timeout=60, **options
    )


def assert_is_the_answer(given, answer):
    expected = asdict(answer)
    assert given.keys() == expected.keys()
    assert (given["question"], given["answer"]) == (answer.question, answer.answer)
    assert given["candidates"] == [pytest.approx(each, abs=1e-4) for each in expected["candidates"]]


def test_clients_at_once_get_their_own_answers_in_shared_batches(answerer, monkeypatch):
    asked = [(png(number % 3), f"Is cube {number} red{'?' * number}") for number in range(24)]
    expected = [answerer(*each) for each in asked]
    sizes, encoded = [], []
    answer, forward = VqaModel.answer, BlipTower.forward
    with service(answerer) as address, ThreadPoolExecutor(12) as clients:
        monkeypatch.setattr(VqaModel, "answer", lambda *given: sizes.append(len(given[1].questions)) or answer(*given))
        monkeypatch.setattr(BlipTower, "forward", lambda *given: encoded.append(1) or forward(*given))
        bad = clients.submit(ask, address, b"no photo")
        responses = list(clients.map(lambda each: ask(address, *each), asked))
    for response, own in zip(responses, expected, strict=True):
        assert_is_the_answer(response.json(), own)
    assert (bad.result().status_code, len(encoded), sum(sizes)) == (400, 3, 24)
    assert max(sizes) > 1


def test_a_chat_models_photo_is_encoded_once_too(weights):
    answerer = Answerer.load(weights["vlm"], precision="fp32")
    expected = answerer(png(1), "Is it red?", choices=["yes", "no"])
    encoded = []
    with service(answerer) as address:
        tower = answerer.model.backbone.model.get_encoder(modality="image")
        tower.embeddings.register_forward_hook(lambda *_: encoded.append(1))
        for photo in (0, 1, 0, 1):
            response = ask(address, png(photo), "Is it red?", fields={"choices": "yes,no"})
        assert ask(address, route="explain").json()["note"] == "This model cannot show where it looked."
    assert_is_the_answer(response.json(), expected)
    assert len(encoded) == 2


def test_several_questions_choices_and_pictures(address, answerer):
    questions = [QUESTION, "Is it red?"]
    for given, question in zip(ask(address, question=questions, route="answers").json(), questions, strict=True):
        assert_is_the_answer(given, answerer(png(0), question))
    explained = ask(address, route="explain", fields={"choices": "red, dark|green"}).json()
    assert_is_the_answer(explained["answer"], answerer(png(0), QUESTION, choices=["red, dark", "green"]))
    assert list(explained["pictures"]) == ["Image", "Where it looked (Grad-CAM)"]


@pytest.mark.parametrize(
    ("given", "status", "cause"),
    [
        ({"photo": b"name,age\n"}, 400, "not a photo"),
        ({"photo": b""}, 400, "not a photo"),
        ({"photo": png(0)[:200]}, 400, "Cannot read the photo"),
        ({"photo": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n%%EndComments\nshowpage\n"}, 400, "PostScript"),
        ({"photo": b"P5 9000 9000 255\n"}, 400, "81,000,000 pixels, and the limit is 64,000,000"),
        ({"photo": bytes(200_000)}, 413, "limit of 100,000 bytes"),
        ({"question": " "}, 400, "empty"),
        ({"question": None}, 422, "`question`"),
        ({"question": "why " * 300}, 400, "the limit is 1,000"),
        ({"question": ["Who?", "Why?"]}, 400, "/answers takes several"),
        ({"fields": {"choices": "red"}}, 400, "two or more choices"),
    ],
)
def test_bad_input_gets_its_cause(address, given, status, cause):
    response = ask(address, **given)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text


def test_a_body_that_states_no_length_is_limited_too(address):
    parts = iter([b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n', bytes(150_000)])
    response = requests.post(f"{address}/answer", parts, headers={"Content-Type": "multipart/form-data; boundary=b"})
    assert response.status_code == 413


def test_no_path_or_url_is_read_and_no_upload_is_kept(address, tmp_path, monkeypatch):
    (photo := tmp_path / "private.png").write_bytes(png(0))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    visits = []

    class Witness(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)
            self.send_error(404)

    with serving(Witness) as other:
        for name in (str(photo), f"{other}/photo.png"):
            response = requests.post(f"{address}/answer", {"image": name, "question": QUESTION})
            assert (response.status_code, "no path or URL is read" in response.text) == (422, True)
            assert ask(address, name.encode()).status_code == 400
            for route in ("gradio_api/file=", "gradio_api/proxy=", "file="):
                assert requests.get(f"{address}/{route}{name}").status_code == 404
    assert requests.post(f"{address}/gradio_api/upload", files={"files": png(0)}).status_code == 404
    assert ask(address, route="explain").ok
    assert (visits, list(scratch.iterdir())) == ([], [])


def test_another_sites_page_cannot_call_it(address):
    assert ask(address, headers={"Origin": address}).ok
    for headers in ({"Origin": "https://example.test"}, {"Origin": "null"}, {"Host": "example.test"}):
        assert ask(address, headers=headers).status_code == 403


def test_a_token_guards_all_but_the_health_check(answerer):
    with service(answerer, TOKEN) as address:
        assert requests.get(f"{address}/health").json()["limits"]["requests_in_the_queue"] == 64
        assert [requests.get(f"{address}/{route}").status_code for route in ("", "docs", "openapi.json")] == [401] * 3
        for wrong in ({}, {"Authorization": "Bearer other"}, {"Authorization": "Basic \xe9"}):
            assert ask(address, headers=wrong).status_code == 401
        assert ask(address, headers={"Authorization": f"Bearer {TOKEN}", "Host": "example.test"}).ok
        assert requests.get(address, auth=("anyone", TOKEN)).ok


def test_what_cannot_be_served_is_named(weights, tmp_path, monkeypatch):
    monkeypatch.delenv("MMF_DPT_TOKEN", raising=False)
    with pytest.raises(UserError, match="needs a token"):
        mmf_dpt("serve", weights["blip"], "--host", "0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="Cannot listen"):
        mmf_dpt("serve", weights["blip"], "--port", taken.getsockname()[1])
    save_model(tiny_model(weights["vinvl"]), tmp_path / "on_features")
    with pytest.raises(UserError, match="takes photos, which this model cannot answer on"):
        mmf_dpt("serve", tmp_path / "on_features", "--port", 0)


def test_past_its_queue_it_refuses_at_once_and_stays_healthy(answerer, monkeypatch):
    may_go_on, answer = Event(), VqaModel.answer
    with service(answerer, queue=2) as address, ThreadPoolExecutor(5) as clients:
        monkeypatch.setattr(VqaModel, "answer", lambda *given: may_go_on.wait(60) and answer(*given))
        sent = [clients.submit(ask, address) for _ in range(5)]
        wait_until(lambda: sum(each.done() for each in sent) == 3)
        assert requests.get(f"{address}/health").json()["status"] == "ok"
        may_go_on.set()
        assert sorted(each.result().status_code for each in sent) == [200, 200, 429, 429, 429]
        assert ask(address).ok


def test_sigterm_lets_the_requests_in_flight_finish(weights, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_SERVICE)
    arguments = [tmp_path / "slow.py", "serve", weights["blip"], "--port", 0]
    with Fork("python", *arguments, cwd=tmp_path) as job, ThreadPoolExecutor(1) as client:
        wait_until(lambda: job.poll() is not None or "may wait" in job.stderr_so_far())
        [address] = re.findall(r"http://127\.0\.0\.1:\d+", job.stderr_so_far())
        in_flight = client.submit(ask, address, question="Slow?")
        wait_until((tmp_path / "began").exists)
        job.send_signal(signal.SIGTERM)
        wait_until(lambda: not takes_connections(address))
        (tmp_path / "go").touch()
        assert (in_flight.result().json()["question"], job.result().returncode) == ("Slow?", 0)


def takes_connections(address):
    try:
        return requests.get(f"{address}/health").ok
    except requests.ConnectionError:
        return False
