"""What the releases stored, in tests/fixtures, and the scores that they gave."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "fixtures/release_1"
RELEASE_2 = FOLDER.with_name("release_2")
RUNS = ("vinvl", "links", "uniter", "vilt", "lxmert", "updn", "mac", "ban")
EXPORTS = ("vinvl", "lxmert", "updn", "ban")


def assert_gives_its_scores(answerer, name):
    """`answerer` must answer as the run `name` did, with every score within 1e-5."""
    expected = json.loads((FOLDER / f"runs/{name}/expected.json").read_text())
    for image, answer in expected.items():
        assert_answers(answerer, image_file(answerer, image), answer)


def assert_gives_release_2s_scores(answerer, name):
    for image, answer in json.loads((RELEASE_2 / f"runs/{name}/expected.json").read_text()).items():
        assert_answers(answerer, FOLDER.parent / image, answer)


def assert_answers(answerer, image, answer):
    given = asdict(answerer(image, answer["question"], top_k=8))
    expected = {**answer, "candidates": [pytest.approx(each, abs=1e-5) for each in answer["candidates"]]}
    if "confidence" in answer:
        expected["confidence"] = pytest.approx(answer["confidence"], abs=1e-4)
    assert {field: given[field] for field in answer} == expected


def image_file(answerer, image):
    """A feature file, or for a model that reads photos the id."""
    return image if answerer.model.backbone.processor.reads_photos else FOLDER / f"inputs/gqa/features/{image}.npz"
