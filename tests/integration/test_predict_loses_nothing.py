"""`predict` replaces no file unasked, mixes no two jobs, answers on the photo that a row names, and copies a table."""

import json
import resource
import shutil
import signal
from datetime import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook, load_workbook

from mmf_dpt import Answerer, UserError, save_model
from mmf_dpt.data.sheets import workbooks, writing
from mmf_dpt.model.confidence import Confidence
from tests.support import tiny
from tests.support.models import tiny_model
from tests.support.own_data import read_records, read_table, write_photos, write_table, write_workbook
from tests.support.runs import mmf_dpt

ASKED = ("image", "question")
HEADER = ["image", "question", "answer"]


@pytest.fixture(scope="module")
def export(weights, tmp_path_factory):
    model = tiny_model(weights["vilt"], "vilt")
    model.confidence = Confidence(0.5, 1.0, -1.0, questions=30)
    save_model(model, folder := tmp_path_factory.mktemp("export"))
    return folder


@pytest.fixture(autouse=True)
def in_a_folder_with_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "images", range(4))


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "new.csv", [[f"p{n % 4}.png", f"Is thing {n} red?"] for n in range(600)], ASKED)


def test_a_file_is_replaced_only_with_overwrite_and_the_table_never(export, tmp_path):
    table = write_table(tmp_path / "new.csv", [["p1.png", "Why?"]], ASKED)
    (tmp_path / "answers.csv").write_text("reviewed")
    with pytest.raises(UserError, match="--overwrite"):
        mmf_dpt("predict", export, table)
    assert (tmp_path / "answers.csv").read_text() == "reviewed"
    (tmp_path / "link.csv").symlink_to(table)
    for output in (table, "link.csv"):
        with pytest.raises(UserError, match="is the table itself"):
            mmf_dpt("predict", export, table, "--output", output, "--overwrite")
    mmf_dpt("predict", export, table, "--overwrite")
    assert len(read_table(tmp_path / "answers.csv")) == 1


def stop_after_a_step(*arguments):
    """Run `predict`, and press Ctrl-C as it comes to its second step."""
    answer, calls = Answerer.__call__, []

    def interrupted(*given, **options):
        if calls:
            raise KeyboardInterrupt
        calls.append(given)
        return answer(*given, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(Answerer, "__call__", interrupted)
        mmf_dpt("predict", *arguments)


def test_a_job_with_other_choices_takes_no_row_of_a_stopped_one(export, table, tmp_path):
    stop_after_a_step(export, table, "--choices", "red,green")
    mmf_dpt("predict", export, table, "--choices", "cube,ball")
    assert {row["prediction"] for row in read_table(tmp_path / "answers.csv")} <= {"cube", "ball"}


def test_a_job_that_starts_meanwhile_gives_no_row_to_a_running_one(export, table, tmp_path, monkeypatch):
    answer = Answerer.__call__

    def start_another(*given, **options):
        monkeypatch.undo()
        monkeypatch.chdir(tmp_path)
        mmf_dpt("predict", export, table, "--choices", "cube,ball")
        return answer(*given, **options)

    monkeypatch.setattr(Answerer, "__call__", start_another)
    with pytest.raises(UserError, match="exists already"):
        mmf_dpt("predict", export, table, "--choices", "red,green")
    assert {row["prediction"] for row in read_table(tmp_path / "answers.csv")} <= {"cube", "ball"}


def test_a_changed_header_of_an_export_starts_the_job_again(export, table, tmp_path):
    copy = shutil.copytree(export, tmp_path / "export")
    stop_after_a_step(copy, table)
    header = json.loads((copy / "config.json").read_text())
    header["confidence"] |= {"bias": 50, "p1_alone_bias": 50}
    (copy / "config.json").write_text(json.dumps(header))
    mmf_dpt("predict", copy, table)
    assert {float(row["confidence"]) for row in read_table(tmp_path / "answers.csv")} == {1}


@pytest.mark.parametrize("other", ["elsewhere/p1.png", "images/p1.heic"])
def test_a_path_that_exists_wins_over_a_photo_of_its_name(export, tmp_path, monkeypatch, other):
    (tmp_path / other).parent.mkdir(exist_ok=True)
    tiny.random_photo(32, 32, seed=99).save(tmp_path / other)
    asked, answer = [], Answerer.__call__
    monkeypatch.setattr(Answerer, "__call__", lambda *given, **more: asked.extend(given[1]) or answer(*given, **more))
    write_table(tmp_path / "new.csv", [[tmp_path / other, "Why?"], ["p1.png", "Why?"]], ASKED)
    mmf_dpt("predict", export, "new.csv")
    assert set(map(str, asked)) == {str(tmp_path / other), str(tmp_path / "images/p1.png")}


def test_the_file_says_when_choices_leave_a_confidence_uncalibrated(export, tmp_path):
    write_table(tmp_path / "new.csv", [["p1.png", "What color?"]], ASKED)
    mmf_dpt("predict", export, "new.csv", "--choices", "green,cube")
    assert read_table(tmp_path / "answers.csv")[0]["calibrated"].lower() == "false"


def test_a_workbook_comes_back_as_it_was_with_columns_added(export, tmp_path):
    workbook = Workbook()
    for row in (["Image", "Question", "Cost", "Twice"], ["p1.png", "Why?", 2.5, "=2*C2"]):
        workbook.active.append(row)
    workbook.active.column_dimensions["C"].hidden = True
    workbook.active["C2"].number_format = "0.00"
    workbook.create_sheet("Notes")["A1"] = "kept"
    workbook.save("new.xlsx")
    mmf_dpt("predict", export, "new.xlsx", "-o", "out.xlsx")
    copy = load_workbook("out.xlsx")
    header, row = copy.worksheets[0].values
    assert (header[4:], row[:4]) == (("prediction", "confidence"), ("p1.png", "Why?", 2.5, "=2*C2"))
    assert (copy.active.column_dimensions["C"].hidden, copy.active["C2"].number_format) == (True, "0.00")
    assert copy["Notes"]["A1"].value == "kept"


def test_parquet_comes_back_with_its_types_and_its_photos_beside_a_stray_one(export, tmp_path):
    photo = {"bytes": (tmp_path / "images/p1.png").read_bytes(), "path": "first.png"}
    table = pa.table({"image": [photo], "question": ["Why?"], "grade": pa.array([3], pa.int8()), "tags": [["a"]]})
    (tmp_path / "apart").mkdir()
    tiny.random_photo(8, 8).save(tmp_path / "apart/logo.jpg")
    pq.write_table(table, tmp_path / "apart/new.parquet")
    mmf_dpt("predict", export, "apart/new.parquet", "-o", "out.parquet")
    copy = pq.read_table("out.parquet")
    assert copy.select(table.column_names).equals(pq.read_table("apart/new.parquet"))
    assert copy["prediction"][0].as_py()


def test_text_that_looks_like_a_formula_is_read_back_as_it_was(export, tmp_path):
    write_table(tmp_path / "new.csv", [["p1.png", "How cold?", "-5 C"]])
    mmf_dpt("predict", export, "new.csv")
    assert read_records(tmp_path / "answers.csv")[0].answers == ["-5 C"]


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        ((2.5, "0"), "3"),
        ((0.125, "0%"), "13%"),
        ((0.05, "#%"), "5%"),
        ((0.75, "# ?/?"), "3/4"),
        ((time(15, 30), "h:mm AM/PM"), "3:30 PM"),
    ],
)
def test_a_cell_is_read_as_the_sheet_shows_it(tmp_path, cell, shown):
    write_workbook(tmp_path / "q.xlsx", [HEADER, ["a", "Q", cell]])
    assert read_records(tmp_path / "q.xlsx")[0].answers == [shown]


def test_a_float32_is_read_as_it_was_typed(tmp_path):
    pq.write_table(pa.table({"image": ["a"], "question": ["Q"], "answer": pa.array([0.1], pa.float32())}), "q.parquet")
    assert read_records(tmp_path / "q.parquet")[0].answers == ["0.1"]


def test_a_second_sheet_with_a_misspelt_header_is_named(tmp_path):
    write_workbook("q.xlsx", [HEADER, ["a", "Q", "x"]], More=[["image", "qestion", "answer"], ["b", "Q", "y"]])
    with pytest.raises(UserError, match="sheet More"):
        read_records(tmp_path / "q.xlsx")


def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path):
    write_workbook("q.xlsx", [HEADER, ["a", "Q", "x"], [None, "R", "y"]])
    (workbook := load_workbook("q.xlsx")).active.merge_cells("A2:A3")
    workbook.save("q.xlsx")
    assert [record.image for record in read_records(tmp_path / "q.xlsx")] == ["a", "a"]


def test_a_format_in_the_last_column_makes_no_more_cells_to_read(tmp_path, monkeypatch):
    write_workbook("q.xlsx", [HEADER, *20 * [["a", "Q", "x"]]])
    workbook = load_workbook("q.xlsx")
    for line in range(2, 22):
        workbook.active[f"XFD{line}"].number_format = "0"
    workbook.save("q.xlsx")
    cells, shown = [], workbooks._shown
    monkeypatch.setattr(workbooks, "_shown", lambda cell: cells.append(cell) or shown(cell))
    assert len(read_records(tmp_path / "q.xlsx")) == 20
    assert len(cells) < 2**14


@pytest.mark.parametrize("job", ["out.xlsx", "out.csv", "out.parquet", "export"])
def test_a_full_disk_is_one_line_and_leaves_no_half_file(export, weights, table, tmp_path, monkeypatch, job):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    model = tiny_model(weights["vlm"], "vlm")
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(UserError, match="too large"):
            rows = ([str(number**9)] for number in range(5000))
            save_model(model, job) if job == "export" else writing.write_sheet(tmp_path / job, ["a"], rows)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path.name for path in tmp_path.iterdir()} == {"images", "new.csv"}
