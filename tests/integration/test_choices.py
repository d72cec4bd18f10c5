"""Questions with their own choices, in training and answering, and sheets with a column for each question."""

import json
from itertools import permutations

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from mmf_dpt import Answerer, Example, UserError, build_model, evaluate
from mmf_dpt.backbones.blip import BlipDecoder
from tests.support import tiny
from tests.support.own_data import read_table, write_table, write_workbook
from tests.support.runs import mmf_dpt

PHOTO = tiny.random_photo(32, 32, seed=0)
CHOICES = ["red", "fire truck", "Café 猫", "big blue ball"]
DECODERS = ["blip", "vlm"]


def model_on(weights, kind, **options):
    torch.manual_seed(0)
    heads = {"itm_head": "dpt_itm_pretrained"} if kind == "vlm" else {}
    backbone = tiny.backbone_section(weights[kind], kind)
    return build_model(
        ["yes", "red", "blue", "fire truck"], {"backbone": backbone, "candidates": 2, **heads, **options}
    )


@pytest.mark.parametrize(("kind", "source"), [("vilt", "list"), ("blip", "list"), ("blip", "both"), ("vlm", "free")])
def test_each_choice_is_verified_and_neither_order_nor_neighbours_count(weights, kind, source):
    model = model_on(weights, kind, answer_from=source).eval()
    plain = Example(PHOTO, "Is it red?")

    def answers(*examples):
        return model.answer(model.batch(examples), top_k=9)

    [alone], [without] = answers(Example(PHOTO, "What is it?", choices=CHOICES)), answers(plain)
    assert sorted(each.answer for each in alone.candidates) == sorted(CHOICES)
    assert all(each.itm is not None for each in alone.candidates)
    assert sum(each.mlm for each in alone.candidates) == pytest.approx(1)
    for order in list(permutations(CHOICES))[::7]:
        mixed = answers(
            plain, Example(PHOTO, "What is it?", choices=order), Example(PHOTO, "Who?", choices=["a", "red"])
        )
        for given, expected in zip(mixed, (without, alone), strict=False):
            assert [each.answer for each in given.candidates] == [each.answer for each in expected.candidates]
            assert [each.score for each in given.candidates] == pytest.approx(
                [each.score for each in expected.candidates], abs=1e-4
            )


@pytest.mark.parametrize("kind", DECODERS)
def test_a_decoder_scores_them_as_it_would_a_list_of_them(weights, kind):
    as_a_list = Answerer.load(weights[kind], choices=CHOICES, precision="fp32")(PHOTO, "What is it?")
    as_its_own = Answerer.load(weights[kind], precision="fp32")(PHOTO, "What is it?", choices="|".join(CHOICES))
    assert (as_its_own.answer, as_its_own.confidence) == (
        as_a_list.answer,
        pytest.approx(as_a_list.confidence, abs=1e-4),
    )


@pytest.mark.parametrize(("kind", "source"), [("vilt", "list"), ("blip", "list"), ("blip", "both"), ("vlm", "both")])
def test_the_loss_is_among_the_choices(weights, kind, source):
    model = model_on(weights, kind, answer_from=source, task="mlm", head_dropout=0.0)
    batch = model.batch([Example(PHOTO, "What is it?", "red", choices=CHOICES)])
    [answer] = model.answer(batch)
    loss = model(batch)["dpt_mlm"]
    loss.backward()
    assert (-loss).exp().item() == pytest.approx({each.answer: each.mlm for each in answer.candidates}["red"], rel=1e-3)
    assert any(weight.grad is not None and weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("is_own", [False, True])
def test_many_choices_take_a_narrow_beam(weights, monkeypatch, is_own):
    many = [f"{a} {b} {c}" for a in tiny.COLOURS for b in (*tiny.THINGS, "table") for c in ("is", "on", "the", "it")]
    widths, extend = [], BlipDecoder.extend
    monkeypatch.setattr(BlipDecoder, "extend", lambda *given: widths.append(len(given[-1])) or extend(*given))
    answerer = Answerer.load(weights["blip"], choices=None if is_own else many)
    assert answerer(PHOTO, "What?", choices=many if is_own else None).answer in many
    assert max(widths) <= 5


@pytest.mark.parametrize("options", [[], ["model_config.dpt.task=mlm_itm", "model_config.dpt.answer_from=list"]])
def test_a_run_evaluate_and_predict_agree_on_a_table_with_choices(tune, data, tmp_path, options):
    rows = []
    for number, row in enumerate(read_table(data / "questions.csv")):
        choices = [row["answer"], f"Éclair {number}", "table"]
        rows.append([*row.values(), "|".join(np.roll(choices, number)) if number % 4 else ""])
    write_table(data / "questions.csv", rows, ["image", "question", "answer", "split", "choices"])
    saved = tune("save", *options, "optimizer.params.lr=1e-3")
    tested = [row for row in rows if row[3] == "test"]
    assert all(
        scored["answer"] in row[4].split("|") for scored, row in zip(saved.scored, tested, strict=True) if row[4]
    )
    assert evaluate(saved.folder, data, split="test").accuracy == pytest.approx(saved.metrics["accuracy"])
    mmf_dpt("predict", saved.folder, data / "questions.csv", "-o", tmp_path / "out.csv")
    predicted = [row["prediction"] for row in read_table(tmp_path / "out.csv") if row["split"] == "test"]
    assert predicted == [row["answer"] for row in saved.scored]


def test_a_confidence_that_was_fitted_without_choices_is_not_called_calibrated_with_them(tune, data):
    answerer = Answerer.load(tune("save").folder)
    answers = answerer(data / "images/n40.jpg", ["Is it red?"] * 2, choices=[None, ["yes", "no"]])
    assert [each.calibrated for each in answers] == [True, False]
    assert answers[1].confidence >= 0.5


@pytest.mark.parametrize("kind", DECODERS)
def test_an_instruction_changes_no_prompt(weights, kind):
    answerer = Answerer.load(weights[kind])
    typed = "Is it red?\nAnswer the question using a single word or phrase."
    assert torch.equal(*(answerer.batch([PHOTO], [text]).prompts.ids for text in (typed, "Is it red?")))
    assert answerer(PHOTO, typed).question == typed


def test_a_run_reads_no_instruction_either(tune, data):
    plain = tune("plain").scored
    rows = [{**row, "question": f"{row['question']} Reply briefly."} for row in read_table(data / "questions.csv")]
    write_table(data / "questions.csv", [row.values() for row in rows], list(rows[0]))
    assert [row["confidence"] for row in tune("told").scored] == [row["confidence"] for row in plain]


class Column:
    """What `datasets` gives for a column: no list, but it has a length and items."""

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


@pytest.mark.parametrize("column", [Column, pa.array, np.array])
def test_columns_work_as_lists_do(weights, data, column):
    answerer = Answerer.load(weights["blip"])
    images, questions, choices = (
        [str(data / f"images/n{n}.jpg") for n in (1, 2)],
        ["Who?", "What?"],
        ["red|blue", "yes|no"],
    )
    expected = answerer(images, questions, choices=choices)
    assert answerer(column(images), column(questions), choices=column(choices)) == expected
    assert expected[1].answer in ("yes", "no")
    with pytest.raises(UserError, match="3 lists of choices for 2 questions"):
        answerer(images, questions, choices=[["a", "b"]] * 3)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_predict_fills_a_sheet_with_a_column_for_each_question(weights, data, tmp_path, suffix):
    header, rows = (
        ["photo", "Is it red?", "note", "What is it?"],
        [["n1.jpg", "maybe", "=1", None], ["n2.jpg", None, "b", None]],
    )
    table, output = data / f"sheet{suffix}", tmp_path / f"out{suffix}"
    if suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist([dict(zip(header, row, strict=True)) for row in rows]), table)
    else:
        write_table(table, rows, header) if suffix == ".csv" else write_workbook(table, [header, *rows])
    mmf_dpt("predict", weights["blip"], table, "-o", output, "--choices", "red,blue", "--precision", "fp32")
    if suffix == ".xlsx":
        names, *cells = openpyxl.load_workbook(output).active.values
        filled = [dict(zip(names, row, strict=True)) for row in cells]
    else:
        filled = read_table(output) if suffix == ".csv" else pq.read_table(output).to_pylist()
    expected = Answerer.load(weights["blip"], choices=["red", "blue"], precision="fp32")(
        data / "images/n2.jpg", header[1::2]
    )
    assert list(filled[0])[:6] == [*header, "confidence: Is it red", "confidence: What is it"]
    assert (filled[0]["Is it red?"], bool(filled[0]["confidence: Is it red"])) == ("maybe", False)
    assert [filled[1][question] for question in header[1::2]] == [each.answer for each in expected]
    assert float(filled[1]["confidence: What is it"]) == pytest.approx(expected[1].confidence, abs=1e-3)


def test_predict_says_which_of_a_rows_questions_it_answers(weights, data, tmp_path):
    write_workbook(data / "two.xlsx", [["image", "q1", "q2"], ["n1.jpg", "Who?", "What?"]])
    mmf_dpt("predict", weights["blip"], data / "two.xlsx", "-o", tmp_path / "out.xlsx")
    assert [row[3] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active.values] == ["asked", "Who?", "What?"]
    asked = json.loads(mmf_dpt("ask", weights["blip"], data / "images/n1.jpg", "Who?", "--choices", "a, b|c", "--json"))
    assert asked["answer"] in ("a, b", "c")
