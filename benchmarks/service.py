"""`mmf-dpt serve` under load, on loopback: GQA_DIR=DIR python -m benchmarks.service [MODEL] [--seconds 300]

Its clients ask 30 questions on each of some photos, round and round. Each answer is checked against `Answerer`'s.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import psutil
import requests

from benchmarks.blip_training import photos_with_questions
from benchmarks.meters import seconds
from benchmarks.peers import Asked
from mmf_dpt import Answerer
from mmf_dpt.cli.ask import DEFAULT_MODEL
from mmf_dpt.modules.reuse import MOST_KEPT
from mmf_dpt.serving.batcher import KEPT_SECONDS

CLIENTS = 16
QUESTIONS = 30
TIMED_PHOTOS = 24
PHOTOS = MOST_KEPT + 1  # So that the service has dropped its work on a photo before that comes again.

# A photo's bytes, and some of its questions with their expected answers.
Request = tuple[bytes, Sequence[str], Sequence[str]]


@contextmanager
def running_service(model: str, precision: str) -> Iterator[tuple[str, psutil.Process]]:
    command = [str(Path(sys.executable).with_name("mmf-dpt")), "serve", model, "--port=0", f"--precision={precision}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        try:
            address = next(found for line in service.stderr or () for found in re.findall(r"http://[\d.:]+", line))
            yield address, psutil.Process(service.pid)
        finally:
            service.terminate()


def expected_answers(answerer: Answerer, photos: Sequence[Asked]) -> list[Asked]:
    """The photos with `Answerer`'s answers, given all in one call."""
    paths = [asked.photo for asked in photos for _ in asked.questions]
    answers = iter(answerer(paths, [question for asked in photos for question in asked.questions]))
    return [Asked(each.photo, each.questions, [next(answers).answer for _ in each.questions]) for each in photos]


def answerers_rate(answerer: Answerer, photos: Sequence[Asked]) -> float:
    """In questions a second."""
    return QUESTIONS * len(photos) / seconds(partial(expected_answers, answerer, photos))


def requests_on(photos: Sequence[Asked], size: int) -> list[Request]:
    """Photo by photo, with so many questions in each."""
    parts = [slice(start, start + size) for start in range(0, QUESTIONS, size)]
    contents = {asked.photo: asked.photo.read_bytes() for asked in photos}
    return [(contents[each.photo], each.questions[part], each.answers[part]) for each in photos for part in parts]


def patterns(photos: Sequence[Asked]) -> dict[str, Sequence[Iterator[Request]]]:
    """By name, what each client sends, one request after the other."""
    apart = [cycle(requests_on(photos[number::CLIENTS], 1)) for number in range(CLIENTS)]
    return {
        "one question a request, all on the same photo": [cycle(requests_on(photos, 1))] * CLIENTS,
        "all of a photo's questions in a request": [cycle(requests_on(photos, QUESTIONS))] * CLIENTS,
        "one question a request, each client on its own photo": apart,
    }


def load(address: str, service: psutil.Process, take: Sequence[Iterator[Request]], duration: float) -> str:
    start = perf_counter()

    def client(own_requests: Iterator[Request]) -> list[bool]:
        are_the_same = []
        with requests.Session() as session:
            while perf_counter() < start + duration:
                photo, questions, expected = next(own_requests)
                route = "answer" if len(questions) == 1 else "answers"
                response = session.post(f"{address}/{route}", {"question": questions}, files={"image": photo})
                response.raise_for_status()
                answers = [response.json()] if len(questions) == 1 else response.json()
                if [answer["question"] for answer in answers] != list(questions):
                    raise SystemExit("A client got another's answer.")
                are_the_same += [answer["answer"] == own for answer, own in zip(answers, expected, strict=True)]
        return are_the_same

    memory, waits = [], []
    with ThreadPoolExecutor(len(take)) as clients:
        results = [clients.submit(client, each) for each in take]
        while not all(result.done() for result in results):
            waits.append(requests.get(f"{address}/health").elapsed.total_seconds())
            memory.append(service.memory_info().rss / 1e6)
            sleep(0.25)
    are_the_same = [each for result in results for each in result.result()]
    quarters = [max(memory[len(memory) * part // 4 : len(memory) * (part + 1) // 4]) for part in range(4)]
    return (
        f"{len(are_the_same) / (perf_counter() - start):.1f} questions a second; "
        f"{sum(are_the_same):,} of {len(are_the_same):,} answers are the same; "
        f"peak MB in each quarter {', '.join(f'{each:.0f}' for each in quarters)}; "
        f"/health in {1000 * median(waits):.0f} ms, at most {1000 * max(waits):.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--seconds", type=float, default=300, help="of the first pattern; the others take a tenth")
    parser.add_argument("--precision", default="fp32")
    options = parser.parse_args()
    answerer = Answerer.load(options.model, precision=options.precision)
    photos = expected_answers(answerer, photos_with_questions("train", PHOTOS, QUESTIONS))
    with running_service(options.model, options.precision) as (address, service):
        for number, (name, take) in enumerate(patterns(photos).items()):
            idle_since = perf_counter()
            print(f"Answerer: {answerers_rate(answerer, photos[:TIMED_PHOTOS]):.1f} questions a second", flush=True)
            sleep(max(idle_since + KEPT_SECONDS + 1 - perf_counter(), 0))  # Until the service has dropped all photos.
            print(f"{name}: {load(address, service, take, options.seconds / (10 if number else 1))}", flush=True)


if __name__ == "__main__":
    main()
