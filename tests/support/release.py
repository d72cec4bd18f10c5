"""What release 1 stored, in tests/fixtures/release_1, and the scores that it gave."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "fixtures/release_1"
RUNS = ("vinvl", "links", "uniter", "vilt", "lxmert", "updn", "mac", "ban")
EXPORTS = ("vinvl", "lxmert", "updn", "ban")


def assert_gives_its_scores(answerer, name):
    """`answerer` must answer as the run `name` did, with every score within 1e-5."""
    expected = json.loads((FOLDER / f"runs/{name}/expected.json").read_text())
    for image, answer in expected.items():
        given = asdict(answerer(image_file(answerer, image), answer["question"], top_k=8))
        candidates = [pytest.approx(each, abs=1e-5) for each in answer["candidates"]]
        assert {field: given[field] for field in answer} == {**answer, "candidates": candidates}


def image_file(answerer, image):
    """A feature file, or for a model that reads photos the id."""
    return image if answerer.model.backbone.processor.reads_photos else FOLDER / f"inputs/gqa/features/{image}.npz"
