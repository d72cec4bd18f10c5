"""Own data in the layouts of public datasets, in workbooks and in parquet, as `mmf-dpt check` reads it."""

import io
import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from typer.testing import CliRunner

from mmf_dpt.cli import app
from mmf_dpt.data.datasets.catalog import open_own_data
from mmf_dpt.data.images.photos import Photos, read_photo
from mmf_dpt.errors import UserError
from tests.support.own_data import read_records, write_workbook

Q = "Is it red?"
HEADER = ["image", "question", "answer"]
VOTES = ["no"] * 9 + ["yes"]
TALK = [{"from": "human", "value": f"<image>\n{Q}"}, {"from": "gpt", "value": "no"}]

# The tables and photos of a dataset, with {} for the split; an entry; and the key that holds the entries.
LAYOUTS = {
    "VizWiz": (
        "Annotations/{}.json",
        "{}/VizWiz_{}_00000000.jpg",
        {"image": "VizWiz_{}_00000000.jpg", "question": Q, "answers": [{"answer": vote} for vote in VOTES]},
        None,
    ),
    "TextVQA": (
        "TextVQA_0.5.1_{}.json",
        "train_images/0a{}.jpg",
        {"image_id": "0a{}", "question": Q, "question_id": 7, "answers": VOTES, "image_classes": ["Cat"]},
        "data",
    ),
    "A-OKVQA": (
        "aokvqa_v1p0_{}.json",
        "images/000000000310.jpg",
        {"split": "{}", "image_id": 310, "question": Q, "choices": ["a", "b"], "direct_answers": VOTES},
        None,
    ),
    "SLAKE": (
        "{}.json",
        "imgs/xmlab{}/source.jpg",
        {"img_id": 1, "img_name": "xmlab{}/source.jpg", "question": Q, "answer": "no", "answer_type": "CLOSED"},
        None,
    ),
    "CLEVR": (
        "questions/CLEVR_{}_questions.json",
        "images/{}/CLEVR_{}_000000.png",
        {"image_index": 0, "image_filename": "CLEVR_{}_000000.png", "question": Q, "answer": "no", "program": [{}]},
        "questions",
    ),
    "ChartQA": ("{}/{}_human.json", "{}/png/1.png", {"imgname": "1.png", "query": Q, "label": "no"}, None),
    "LXMERT": (
        "{}.json",
        "images/COCO_val2014_000000000042.jpg",
        {"img_id": "COCO_val2014_000000000042", "sent": Q, "label": {"no": 1, "yes": 0.3}},
        None,
    ),
    "LLaVA": ("{}.json", "images/a.jpg", {"id": "a", "image": "coco/a.jpg", "conversations": TALK}, None),
    "image folder": ("{}/metadata.jsonl", "{}/a.jpg", {"file_name": "a.jpg", "question": Q, "answer": "no"}, None),
    "POPE": ("pope_{}.json", "images/a.jpg", {"question_id": 1, "image": "a.jpg", "text": Q, "label": "no"}, "lines"),
}


def write_photo(path, colour="red"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (16, 16), colour).save(path)


def check(*arguments):
    result = CliRunner().invoke(app, ["check", *map(str, arguments), "--json"], catch_exceptions=False)
    findings = json.loads(result.stdout)
    assert result.exit_code == bool(findings["errors"])
    return findings


@pytest.fixture
def data(tmp_path):
    for name in "abc":
        write_photo(tmp_path / f"images/{name}.jpg")
    return tmp_path


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_published_layout(tmp_path, name):
    table, photo, entry, key = LAYOUTS[name]
    for split in ("train", "val", "test"):
        write_photo(tmp_path / photo.replace("{}", split))
        own = {name: value.replace("{}", split) if isinstance(value, str) else value for name, value in entry.items()}
        content = {"info": {}, key: [own]} if key else [own]
        path = tmp_path / table.replace("{}", split)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(own if key == "lines" or path.suffix == ".jsonl" else content))
    (tmp_path / "train_scenes.json").write_text('{"scenes": [{"image_filename": "a.jpg"}]}')
    assert check(tmp_path)["splits"] == {"train": 1, "val": 1, "test": 1}
    source = open_own_data({"data_dir": tmp_path})
    for split in ("train", "val", "test"):
        [row] = source.questions([split]).arrow.to_pylist()
        assert (row["question"], row["answer"], row["accepted"]) == (Q, "no", None)
        assert source.photos().paths[row["image_id"]] == tmp_path / photo.replace("{}", split)


def test_json_lines_under_another_suffix_and_a_long_conversation(tmp_path):
    more = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "paint"}]
    (tmp_path / "q.json").write_text(2 * (json.dumps({"id": 1, "image": "a", "conversations": TALK + more}) + "\n"))
    assert [(each.question, each.answers) for each in read_records(tmp_path / "q.json")] == 2 * [
        (Q, ["no"]),
        ("Why?", ["paint"]),
    ]


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (2, "2"),
        (0.1 + 0.2, "0.3"),
        ("007", "007"),
        ((7, "000"), "007"),
        ((0.05, "0%"), "5%"),
        ((1234.5, "#,##0.00"), "1,234.50"),
        ((-2.5, '0.0" cm"'), "-2.5 cm"),
        ((3, "[$$-409]0.00;[Red]-0.00"), "$3.00"),
        (True, "true"),
        (date(2026, 3, 4), "2026-03-04"),
    ],
)
def test_a_workbooks_cell_is_read_as_it_is_shown(tmp_path, cell, text):
    write_workbook(tmp_path / "q.xlsx", [["Notes"]], Data=[["My questions"], [], HEADER, [], [12, Q, cell]])
    [record] = read_records(tmp_path / "q.xlsx")
    assert (record.image, record.answers, record.where[-17:]) == ("12", [text], "sheet Data, row 5")


def test_a_workbook_may_have_a_sheet_for_each_split(data):
    write_workbook(data / "questions.xlsx", [], Train=[HEADER, ["a", Q, "no"]], Test=[HEADER, ["b", Q, "no"]])
    assert check(data)["splits"] == {"train": 1, "test": 1}
    write_workbook(data / "questions.xlsx", [HEADER, ["a", Q, "no"]], Copy=[HEADER, ["a", Q, "no"]])
    assert "has questions in the sheets Sheet1, Copy" in check(data)["errors"][0]


def test_parquet_with_the_photos_in_it(tmp_path):
    (tmp_path / "data").mkdir()
    for split, colour in {"train": "red", "test": "blue"}.items():
        Image.new("RGB", (4, 4), colour).save(content := io.BytesIO(), "PNG")
        rows = [{"image": {"bytes": content.getvalue(), "path": None}, "question": Q, "answer": 2.0}]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"data/{split}-00000-of-00001.parquet")
    source = open_own_data({"data_dir": tmp_path})
    [row] = source.questions(["test"]).arrow.to_pylist()
    assert (row["answer"], read_photo(source.photos().paths[row["image_id"]]).getpixel((0, 0))) == ("2", (0, 0, 255))


@pytest.mark.parametrize("name", ["questions.xlsx", "questions.parquet"])
def test_a_damaged_file_is_named(data, name):
    (data / name).write_text("image,question,answer")
    assert f"Cannot read {data / name} as " in check(data)["errors"][0]


def test_a_table_by_its_path_with_columns_of_other_names(data):
    (data / "mine.csv").write_text(f"Bild;Frage;Antwort\na;{Q};nein\nb;{Q};ja")
    assert "Its columns are 'Bild', 'Frage', 'Antwort'" in check(data)["errors"][0]
    columns = ["--column=image=Bild", "--column=question=frage"]
    assert check(data / "mine.csv", *columns, "--column=answer=Antwort")["first"]["answers"] == ["nein"]
    assert "has no column 'Lösung'" in check(data, *columns, "--column=answer=Lösung")["errors"][0]


def test_a_split_may_have_any_name(data):
    (data / "questions.csv").write_text(
        "image,question,answer,split\na,Q,x,Train\nb,Q,x,dev\nc,Q,x,test_ood\nc,R,x,more"
    )
    source = open_own_data({"data_dir": data})
    assert [source.questions([split]).arrow["id"].to_pylist() for split in ("val", "test", "more")] == [
        ["2"],
        ["3"],
        ["4"],
    ]
    assert source.unused_splits(["train", "val", "test"]) == {"more": 1}
    with pytest.raises(UserError, match=r"has no other rows.{2}Its splits are train, val, test_ood, more"):
        source.questions(["other"])


def test_every_problem_is_listed_at_once(data):
    (data / "images/c.jpg").write_bytes(b"")
    rows = [["a", Q, 2, "train"], ["a", Q, "2.0", "test"], ["b", Q, None, "train"], ["d", Q, "x", "train"]]
    rows += [["c", Q, "x", "train"], ["a", None, "x", "train"], ["b", Q, "#N/A", "train"]]
    rows += [["b", Q, date(2026, 3, 4), "train"], ["b", Q, json.dumps([*VOTES[1:], "x" * 201]), "train"]]
    write_workbook(data / "questions.xlsx", [[*HEADER, "split"], *rows])
    findings = check(data)
    errors = ["row 5: 'd' is not among", "row 7 has no question", "row 8 has the spreadsheet's error #N/A", "c.jpg"]
    notices = [
        "over 200 characters",
        "a date as an answer",
        "2 and 2.0",
        "no answer, and are left out",
        "photos that train has too",
        "same question",
        "have different answers on one photo",
        "too rare to learn",
    ]
    for kind, expected in {"errors": errors, "notices": notices}.items():
        assert all(text in line for text, line in zip(expected, findings[kind], strict=True))


@pytest.mark.parametrize("suffix", ["HEIC", "avif", "jfif"])
def test_a_phones_photo_is_found_and_yields_to_its_converted_copy(tmp_path, suffix):
    write_photo(tmp_path / f"IMG_1.{suffix}", "blue")
    assert read_photo(Photos.under(tmp_path).paths["IMG_1"]).getpixel((8, 8)) == pytest.approx((0, 0, 255), abs=6)
    write_photo(tmp_path / "IMG_1.jpg")
    assert Photos.under(tmp_path).paths == {"IMG_1": tmp_path / "IMG_1.jpg"}


def test_vqa_rads_own_files_agree(shared):
    sources = [
        open_own_data({"data_dir": shared / f"vqa_rad/VQA_RAD Dataset Public.{suffix}"}) for suffix in ("json", "xlsx")
    ]
    assert [source.split_sizes for source in sources] == 2 * [{"train": 1797, "test": 451}]
    from_json, from_workbook = (source.questions(["train", "test"]).arrow.to_pylist() for source in sources)
    for row in from_json:  # The published JSON has lost one apostrophe.
        row["question"] = row["question"].replace("\N{REPLACEMENT CHARACTER}", "\N{RIGHT SINGLE QUOTATION MARK}")
    assert from_json == from_workbook
