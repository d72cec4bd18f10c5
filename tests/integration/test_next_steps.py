"""What the report and `predict` say to do next, and what the pictures are of."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import load_workbook

from mmf_dpt import Answerer, UserError
from mmf_dpt.answering.explanations import HEAD_AGREES, explain
from mmf_dpt.evaluation.labels import Doubt, labelling_order
from mmf_dpt.report.next_steps import Threshold, by_question
from tests.support.checklists import HEADER, checklist, write_checklist
from tests.support.own_data import read_table, write_table, write_workbook
from tests.support.runs import mmf_dpt


def test_the_report_finds_planted_labels_and_the_picture_says_that_the_head_decided(tune, tmp_path):
    data = write_checklist(tmp_path / "data")
    rows = checklist(range(60), "train") + checklist(range(90, 120), "test")
    rows[0][2], rows[21][2], rows[-2][2] = "blue", "yes", "<i>pink</i>"
    write_table(data / "questions.csv", rows, HEADER)
    saved = tune("run", "training.max_updates=0")
    mmf_dpt("report", saved.folder, "--examples", 1, "--wanted-accuracy", 97.5, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()

    def cells(table):
        return re.findall(r"<t[dh][^>]*>([^<]*)", page.partition(f'id="{table}"')[2].partition("</table>")[0])

    suspects = np.reshape(cells("suspects"), (-1, 6))[1:, 1:5].tolist()
    assert sorted(suspects[:2]) == [["p0", "What color is it?", "blue", "red"], ["p10", "Is it red?", "yes", "no"]]
    assert "Of 120 training rows" in page
    assert [text for text in cells("checklist") if text.endswith("?")] == ["What color is it?", "Is it red?"]
    assert "97.5%" in cells("thresholds")
    assert re.search(r'(?s)class="confusion">\s*<td class="text">&lt;i&gt;pink.*?<img alt="Photo".*?p119', page)

    answerer = Answerer.load(saved.folder)
    assert explain(answerer, data / "images/p91.png", "What color is it?").note.startswith("The fitted head decided")
    assert explain(answerer, data / "images/p91.png", "Where was this taken?").note == HEAD_AGREES


def test_a_threshold_is_the_lowest_that_reaches_the_accuracy_and_splits_no_tie():
    confidences = np.repeat([0.9, 0.8, 0.7], 20)
    scores = np.array([1.0] * 20 + [1.0] * 16 + [0.0] * 4 + [1.0] * 2 + [0.0] * 18)
    found = {
        wanted: Threshold.lowest_for(wanted, confidences, scores, list(map(str, range(60)))) for wanted in (60, 90, 91)
    }
    assert [(each.confidence, round(each.share)) for each in found.values()] == [(0.7, 100), (0.8, 67), (0.9, 33)]
    assert Threshold.lowest_for(99, confidences[::-1], scores, ["a"] * 60) is None


def test_questions_that_hardly_repeat_are_no_checklist():
    rows = [{"question": f"What is thing {number}?", "image_id": "a"} for number in [0, 0, 0, *range(1, 9)]]
    assert by_question(rows, np.ones((1, len(rows)))) == []


def test_doubt_comes_first_and_a_repeated_question_waits():
    doubts = [None, Doubt(0.8, "Is it red?"), Doubt(0.9, "is it red"), Doubt(0.5, "Who?"), None, Doubt(0.0, "Why?")]
    assert labelling_order(doubts) == [2, 3, 1, 5, 0, 4]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_predict_puts_first_what_is_worth_labelling_and_loses_no_row(weights, data, tmp_path, suffix):
    header = ["image", "question", "answer", "own"]
    rows = [[f"n{n}.jpg", f"What color is cube {n}?", "red" if n == 1 else None, f"row {n}"] for n in range(1, 8)]
    table, output = data / f"new{suffix}", tmp_path / f"out{suffix}"
    if suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist([dict(zip(header, row, strict=True)) for row in rows]), table)
    else:
        write_table(table, rows, header) if suffix == ".csv" else write_workbook(table, [header, *rows])
    mmf_dpt("predict", weights["blip"], table, "--choices", "red,green", "--to-label-first", "-o", output)
    if suffix == ".xlsx":
        names, *values = load_workbook(output).active.values
        written = [dict(zip(names, row, strict=True)) for row in values]
    else:
        written = read_table(output) if suffix == ".csv" else pq.read_table(output).to_pylist()
    assert sorted((row["image"], row["own"]) for row in written) == [(row[0], row[3]) for row in rows]
    confidences = [float(row["confidence"]) for row in written[:-1]]
    assert (confidences, written[-1]["own"]) == (sorted(confidences), "row 1")
    assert [row["own"] for row in written[:-1]] != [row[3] for row in rows[1:]]


def test_a_wide_sheets_rows_are_ordered_by_their_most_doubtful_cell(weights, data, tmp_path):
    rows = [["n1.jpg", "red", "red"], *([f"n{n}.jpg", "", ""] for n in range(2, 7))]
    table = write_table(data / "wide.csv", rows, ["image", "What color is it?", "What is it?"])
    mmf_dpt("predict", weights["blip"], table, "--choices", "red,green", "--to-label-first", "-o", tmp_path / "out.csv")
    written = read_table(tmp_path / "out.csv")
    least = [min(float(value) for name, value in row.items() if name.startswith("confidence")) for row in written[:-1]]
    assert (len(written), least[0], written[-1]["image"]) == (6, min(least), "n1.jpg")


def test_a_run_takes_its_prior_from_grad_cam_and_its_export_answers(tune, data, weights, tmp_path, run):
    prior = f"model_config.dpt.gap.prior={{type: grad_cam, weights: {weights['blip']}}}"
    alone = [
        "model_config.dpt.combiner=sum",
        "model_config.dpt.fitted_head=null",
        "model_config.dpt.backbone.lora_rank=0",
    ]
    saved = tune("run", prior, *alone, "dataset_config.dpt_custom.max_scored=4")
    mmf_dpt("export", saved.folder)
    answerer = Answerer.load(saved.folder / "export")
    for row in saved.scored:
        explanation = explain(answerer, data / f"images/{row['image']}.jpg", row["question"])
        assert explanation.answer.confidence == pytest.approx(float(row["confidence"]), abs=1e-3)
    assert "GAP's prior" in explanation.pictures
    with pytest.raises(UserError, match="Grad-CAM reads photos"):
        run("model_config.dpt.gap.prior=grad_cam")
