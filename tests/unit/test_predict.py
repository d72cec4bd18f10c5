"""`mmf-dpt predict`, the confidence, and the images that `Answerer` takes."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import torch
from openpyxl import load_workbook
from PIL import Image
from typer.testing import CliRunner

from mmf_dpt import Answerer, UserError, save_model
from mmf_dpt.cli import app
from mmf_dpt.data.questions.matching import own_score
from mmf_dpt.model.confidence import Confidence
from mmf_dpt.scoring.scored import Reliability, scored_row
from tests.support.models import tiny_model
from tests.support.own_data import write_workbook

QUESTIONS = ["Is it red?", "What color is the cube?"]


@pytest.fixture(scope="module")
def export(weights, tmp_path_factory):
    model = tiny_model(weights["blip"], "blip")
    model.confidence = Confidence(0.5, 1.0, -1.0, questions=30)
    save_model(model, folder := tmp_path_factory.mktemp("export"))
    return folder


@pytest.fixture(scope="module")
def answerer(export):
    return Answerer.load(export)


@pytest.fixture
def predict(export, gqa, tmp_path):
    shutil.copytree(gqa / "images", tmp_path / "images")

    def run(table, output, *options, model=export):
        arguments = ["predict", model, tmp_path / table, "--output", tmp_path / output, *options]
        assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
        return tmp_path / output

    return run


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_the_table_comes_back_in_its_order_with_the_answers_of_ask(predict, answerer, gqa, tmp_path):
    asked = [(f"n{number * 7 % 5}.jpg", QUESTIONS[number % 2]) for number in range(12)]
    expected = answerer([gqa / "images" / image for image, _ in asked], [question for _, question in asked])
    truths = [expected[0].answer.upper(), "other", *[""] * 10]
    rows = [["007", *pair, truth] for pair, truth in zip(asked, truths, strict=True)]
    (tmp_path / "new.csv").write_text("\n".join(map(";".join, [["Batch", "Photo", "Question", "Answer"], *rows])))
    header, *written = read_csv(predict("new.csv", "out.csv"))
    assert header == ["Batch", "Photo", "Question", "Answer", "prediction", "confidence", "correct"]
    assert [row[:4] for row in written] == rows
    assert [row[4].lower() for row in written] == [each.answer for each in expected]
    assert [float(row[5]) for row in written] == pytest.approx([each.confidence for each in expected], abs=1e-4)
    assert [row[6] for row in written[:3]] == ["1", "0", ""]


def test_a_bad_row_is_marked_and_loses_no_other(predict, tmp_path):
    (tmp_path / "images/n1.jpg").write_bytes(b"")
    (tmp_path / "new.csv").write_text("image,question\nn1,Why?\ngone.jpg,Why?\nn2,\nn2,Why?")
    header, *rows = read_csv(predict("new.csv", "out.csv"))
    assert (header[-1], [bool(row[2]) for row in rows]) == ("problem", [False, False, False, True])
    assert all(text in row[-1] for text, row in zip(["Cannot read", "not among", "no question", ""], rows, strict=True))


def test_text_stays_text_and_numbers_stay_numbers(predict, tmp_path):
    notes = ["=1+1", "@a", "-5", "007", "#N/A", "a\vb", 3, [1.5, "é"]]
    lines = [json.dumps({"image": "n1", "question": "Why?", "note": note}) for note in notes]
    (tmp_path / "new.jsonl").write_text("\n".join(lines))
    in_csv = ["'=1+1", "'@a", "-5", "007", "#N/A", "a\vb", "3", '[1.5, "é"]']
    assert [row[2] for row in read_csv(predict("new.jsonl", "out.csv"))[1:]] == in_csv
    assert [json.loads(line)["note"] for line in predict("new.jsonl", "out.jsonl").read_text().splitlines()] == notes
    cells = load_workbook(predict("new.jsonl", "out.xlsx")).active["C"][1:]
    assert "".join(cell.data_type for cell in cells) == "ssssssns"
    header, *rows = read_csv(predict("out.xlsx", "again.csv"))
    assert ([row[2] for row in rows], header[3]) == (in_csv, "earlier_prediction")


def test_a_workbook_keeps_its_formats(predict, tmp_path):
    write_workbook(tmp_path / "new.xlsx", [["image", "question", "share"], ["n1", "Why?", (0.05, "0%")]])
    cell = load_workbook(predict("new.xlsx", "out.xlsx")).active["C2"]
    assert (cell.value, cell.number_format) == (0.05, "0%")


def test_it_goes_on_after_a_stop_and_reads_each_photo_once(predict, tmp_path, monkeypatch):
    rows = [f"n{image},Is thing {number} red?" for number in range(12) for image in range(5)]
    (tmp_path / "new.csv").write_text("\n".join(["image,question", *rows]))
    monkeypatch.setattr("mmf_dpt.evaluation.job.QUESTIONS_IN_A_STEP", 32)
    whole = predict("new.csv", "whole.csv").read_text()
    batches, answer = [], Answerer.__call__

    def stopping(self, images, questions, **options):
        batches.append(set(images))
        if len(batches) == 2:
            raise UserError("Stopped")
        return answer(self, images, questions, **options)

    monkeypatch.setattr(Answerer, "__call__", stopping)
    with pytest.raises(UserError, match="Stopped"):
        predict("new.csv", "out.csv")
    assert not (tmp_path / "out.csv").exists()
    assert predict("new.csv", "out.csv").read_text() == whole
    assert ([len(photos) for photos in batches], list(tmp_path.glob(".*"))) == ([2, 2, 2, 1], [])


def test_pretrained_weights_answer_from_choices(predict, weights, tmp_path):
    (tmp_path / "new.csv").write_text("image,question\nn1,What color is it?")
    [_, row] = read_csv(predict("new.csv", "out.csv", "--choices", "red,blue", model=weights["blip"]))
    assert row[2] in ("red", "blue") and 0.5 <= float(row[3]) <= 1


@pytest.mark.parametrize(
    ("content", "output", "message"),
    [
        ("image,question\nn1,Why?", "new.csv", "is the table itself"),
        ("image,question\nn1,Why?", "out.txt", "must end in one of"),
        ("image,question\ngone,Why?", "out.csv", "No row can be answered.*'gone' is not among"),
        (f"image,question,note\nn1,Why?,{'x' * 40_000}", "out.xlsx", "line 2 has 40,000 characters"),
    ],
    ids=["itself", "suffix", "photos", "cell"],
)
def test_a_mistake_is_named_before_the_model_loads(predict, tmp_path, content, output, message):
    (tmp_path / "new.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        predict("new.csv", output, model=tmp_path / "images")


def test_calibration_finds_the_true_chances():
    rng = np.random.default_rng(0)
    evidence = rng.normal(0, 2, (5000, 2))
    are_right = (rng.random(5000) < 1 / (1 + np.exp(1 - evidence @ [0.5, 0.8]))).astype(float)
    evidence = np.column_stack([evidence, np.zeros((5000, 2))])
    fitted = Confidence.fit(evidence, are_right)
    assert (fitted.p1_weight, fitted.p2_weight, fitted.bias) == pytest.approx((0.5, 0.8, -1), abs=0.08)
    errors = [Reliability.of(each(torch.tensor(evidence)).numpy(), are_right) for each in (fitted, Confidence())]
    assert errors[0].calibration_error < 2 < 15 < errors[1].calibration_error


def test_the_calibration_error_and_the_surest_third():
    reliability = Reliability.of(np.array([1, 0.9, 0.5, 0.5, 0.1, 0.1]), np.array([1, 0, 1, 0, 0, 0.0]))
    assert (reliability.calibration_error, reliability.surest_third) == pytest.approx((100 * 1.1 / 6, 50))


def test_an_export_keeps_its_calibration_but_not_for_other_choices(export, answerer, gqa):
    answer = answerer(gqa / "images/n1.jpg", QUESTIONS[0])
    best = answer.candidates[0]
    log_odds = torch.tensor([best.mlm, best.itm]).logit(1e-4) @ torch.tensor([0.5, 1.0]) - 1
    assert (answer.confidence, answer.calibrated) == (pytest.approx(log_odds.sigmoid().item(), abs=1e-5), True)
    answer = Answerer.load(export, choices=["red", "blue"])(gqa / "images/n1.jpg", QUESTIONS[0])
    assert (answer.confidence, answer.calibrated) == (pytest.approx(answer.candidates[0].mlm, abs=1e-4), False)


@pytest.mark.parametrize(
    ("truth", "error"),
    [
        ("Red", ""),
        ("blue", "reranked away"),
        ("green", "among the K, but not first"),
        ("grey", "not among the K"),
        ("pink", "cannot give that answer"),
    ],
)
def test_why_an_answer_was_wrong(truth, error):
    row = {"id": "1", "image_id": "a", "question": "Q", "answer": truth, "answers": None}
    scored = scored_row(row, "red", 0.5, ["blue", "red", "green"], {"red", "blue", "green", "grey"}, False, own_score)
    assert scored["error"] == error


def test_an_image_may_be_bytes_a_file_an_array_or_a_tensor(answerer, gqa):
    path = gqa / "images/n1.jpg"
    pixels = np.array(Image.open(path))
    forms = [path.read_bytes(), io.BytesIO(path.read_bytes()), pixels, torch.tensor(pixels).permute(2, 0, 1) / 255]
    assert [answerer(form, QUESTIONS[0]) for form in forms] == 4 * [answerer(path, QUESTIONS[0])]
    for bad in (b"text", 7, None, pixels[None], pixels - 300.0):
        with pytest.raises(UserError):
            answerer(bad, QUESTIONS[0])
