"""Choices, nested records, wide sheets and photos, as the files of labelling tools and trainers have them."""

import base64
import io
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmf_dpt import UserError, limits
from mmf_dpt.data.datasets.catalog import open_own_data
from mmf_dpt.data.datasets.own_check import check_own_data
from mmf_dpt.data.images.embedded import embedded_folder
from mmf_dpt.data.images.photos import read_photo
from mmf_dpt.data.questions.instructions import without_instruction
from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.nesting import flat_rows
from mmf_dpt.data.sheets.records import records_of
from mmf_dpt.data.sheets.rows import SheetRow
from tests.support import tiny
from tests.support.own_data import read_records, write_photos, write_table, write_workbook

CASES = sorted((Path(__file__).parents[3] / "shared/cases").glob("*/expected.json"))
ASKED = ["p0.png", "Which?"]


def read(path, **options):
    return [(each.image, each.question, each.answers, each.choices) for each in read_records(path, **options)]


def as_json(tmp_path, content, name="questions.json"):
    (tmp_path / name).write_text(json.dumps(content))
    return tmp_path / name


def check(folder, **options):
    return check_own_data(open_own_data({"data_dir": folder, **options}))


def jpeg(seed=0):
    tiny.random_photo(16, 16, seed=seed).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


@pytest.mark.parametrize("expected", CASES, ids=lambda path: path.parent.name)
def test_each_shared_case_is_read_as_expected(expected):
    findings, wanted = check(expected.parent), json.loads(expected.read_text())
    first = {key: value for key, value in asdict(findings.first).items() if key != "choices"}
    assert (findings.errors, findings.questions, first) == ([], wanted["questions"], wanted["first"])


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    ("header", "cells"),
    [
        (["choices", "answer"], ["red|green|blue", "Green."]),
        (["Options", "answer"], ["['red', 'green', 'blue']", "b"]),
        (["choices", "answer"], ["red\ngreen\nblue", "(B)"]),
        (["choices", "answer"], ['{"B": "green", "A": "red", "C": "blue"}', "B. green"]),
        (["A", "B", "C", "D", "answer"], ["red", "green", "blue", "", "The answer is B."]),
        (["Choice A", "Choice B", "Choice C", "Answer"], [" A: red ", "B:green", "C: blue", "B"]),
        (["option_1", "option_2", "option_3", "correct"], ["red", "green", "blue", "2"]),
        (["choice0", "choice1", "choice2", "label"], ["red", "green", "blue", "1.0"]),
        (["answer1", "answer2", "answer3", "correct_answer"], ["red", "green", "blue", "green"]),
        (["answer_a", "answer_b", "answer_c", "answer"], ["red", "green", "blue", "B"]),
    ],
)
def test_choices_and_the_answers_text_come_from_any_form(tmp_path, suffix, header, cells):
    path = tmp_path / f"questions{suffix}"
    header = ["image", "question", *header]
    write_table(path, [[*ASKED, *cells]], header) if suffix == ".csv" else write_workbook(
        path, [header, [*ASKED, *cells]]
    )
    assert read(path) == [(*ASKED, ["green"], ["red", "green", "blue"])]


@pytest.mark.parametrize(
    ("choices", "given", "options", "meant"),
    [
        ("x|y|z", ["0", "2"], {}, ["x", "z"]),
        ("x|y|z", ["3", "2"], {}, ["z", "y"]),
        ("x|y|z", ["1", "2"], {"count_from": "0"}, ["y", "z"]),
        ("x|y|z", ["1", "2"], {"count_from": 1}, ["x", "y"]),
        ("3|2|1", ["1", "3"], {}, ["1", "3"]),
        ("3|2|1", ["1", "0"], {}, ["2", "3"]),
        ("B|A|F", ["A", "F"], {}, ["A", "F"]),
        ("B|A|F", ["A", "C"], {}, ["B", "F"]),
    ],
)
def test_the_whole_table_tells_a_code_from_a_text(tmp_path, choices, given, options, meant):
    path = write_table(
        tmp_path / "q.csv", [[*ASKED, choices, each] for each in given], ["image", "question", "choices", "answer"]
    )
    assert [answer for _, _, [answer], _ in read(path, **options)] == meant


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (["choices", "answer"], [["x|y|z", "1"], ["x|y|z", "2"]], "count from 0 or from 1.*count_from"),
        (["choices", "answer"], [["x|y|z", "0"], ["x|y|z", "3"]], "count from 0 or from 1"),
        (["choices", "answer"], [["red|blue", "green"]], "'green' is none of its choices"),
        (["choices", "answer"], [["red|blue", "C"]], "'C' is none of its choices"),
        (["choices", "answer"], [["red, blue", "red"]], "only one choice.*a|b|c"),
        (["answer", "ground_truth"], [["red", "blue"]], "different answers in 'answer' and 'ground_truth'"),
        (["answer"], [['{"x": 1, "y": 2}']], "needs text as its answer.*layout"),
        (["answer"], [['[{"rectanglelabels": ["cat"]}]']], "needs text as its answer"),
    ],
)
def test_what_would_be_a_guess_is_refused_with_the_way_out(tmp_path, header, rows, message):
    path = write_table(tmp_path / "q.csv", [[*ASKED, *row] for row in rows], ["image", "question", *header])
    with pytest.raises(UserError, match=message):
        read(path)


def test_votes_win_over_an_index(tmp_path):
    record = {"image_id": 1, "question": "Why?", "choices": ["a cab", "a bus"], "correct_choice_idx": 1}
    assert read(as_json(tmp_path, [{**record, "direct_answers": ["ride"] * 10}])) == [("1", "Why?", ["ride"] * 10, [])]


def user(content):
    return {"role": "user", "content": content}


RED, YES = ({"role": "assistant", "content": answer} for answer in ("red", "yes"))
CHAT = [{"role": "system", "content": "Be brief."}, user("<image>Which?"), RED, user("Is it?"), YES]
PAIRS = [{"question": "Which?", "answer": "red"}, {"question": "Is it?", "answer": "yes"}]
PARTS = [{"type": "image_url", "image_url": {"url": "p0.png"}}, {"type": "text", "text": "Which?"}]
RESULTS = [{"from_name": f"answer{n}", "value": {"choices": [text]}} for n, text in ((1, "red"), (2, "yes"))]
CANCELLED = {"was_cancelled": True, "result": [{"from_name": "answer1", "value": {"text": ["blue"]}}]}
NESTED = {
    "messages": [{"messages": CHAT, "images": ["p0.png"]}],
    "content parts": [{"messages": [user(PARTS), *CHAT[2:]]}],
    "image tags": [{"conversations": [user("Picture 1: <img>p0.png</img>\nWhich?"), *CHAT[2:]]}],
    "cauldron": [
        {
            "images": ["p0.png"],
            "texts": [{"user": "Which?", "assistant": "red"}, {"user": "Is it?", "assistant": "yes"}],
        }
    ],
    "under a photo": [{"id": 7, "file_name": "p0.png", "qa": PAIRS}],
    "side by side": [{"image": "p0.png", "questions": ["Which?", "Is it?"], "answers": ["red", "yes"]}],
    "label studio": [
        {"data": {"image": "p0.png", "q1": "Which?", "q2": "Is it?"}, "annotations": [CANCELLED, {"result": RESULTS}]}
    ],
    "numbered": [{"image": "p0.png", "q1": "Which?", "q2": "Is it?", "answer1": "red", "answer2": "yes"}],
    "wide": [{"image": "p0.png", "Which?": "red", "Is it?": "yes"}],
}
BOTH = [(*ASKED, ["red"], []), ("p0.png", "Is it?", ["yes"], [])]


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".parquet", ".csv", ".xlsx"])
@pytest.mark.parametrize("kind", NESTED)
def test_nested_records_give_the_same_rows_in_every_format(tmp_path, kind, suffix):
    path = tmp_path / f"questions{suffix}"
    [record] = NESTED[kind]
    cells = [
        value if isinstance(value, str | int) else str(value) for value in record.values()
    ]  # As pandas writes them.
    if suffix == ".parquet":
        pq.write_table(
            pa.Table.from_pylist([dict(zip(record, cells, strict=True)) if kind == "content parts" else record]), path
        )
    elif suffix == ".csv":
        write_table(path, [cells], list(record))
    elif suffix == ".xlsx":
        write_workbook(path, [list(record), cells])
    else:
        path.write_text(json.dumps([record] if suffix == ".json" else record))
    assert read(path) == BOTH


def test_a_role_may_be_typed_loosely_but_an_unknown_one_loses_no_turn(tmp_path):
    def with_role(role):
        return as_json(tmp_path, [{"image": "p0.png", "messages": [{**CHAT[1], "role": role}, *CHAT[2:]]}])

    assert read(with_role(" User.")) == BOTH
    with pytest.raises(UserError, match="entry 1 has a message with the role 'usr'"):
        read(with_role("usr"))


def test_a_map_from_photos_or_from_splits(tmp_path):
    assert read(as_json(tmp_path, {"p0.png": PAIRS})) == BOTH
    by_split = {split: [{"image": "p0.png", **pair}] for split, pair in zip(("train", "test"), PAIRS, strict=True)}
    assert [each.split for each in read_records(as_json(tmp_path, by_split))] == ["train", "test"]


def test_options_in_a_chats_question_are_its_choices(tmp_path):
    asked = user("<image>\nWhich?\nA. red\nB. dark blue\nAnswer with the option's letter.")
    path = as_json(tmp_path, [{"image": "p0.png", "messages": [asked, {"role": "assistant", "content": "B"}]}])
    assert read(path) == [("p0.png", "Which? Answer with the option's letter.", ["dark blue"], ["red", "dark blue"])]


def test_options_within_a_questions_sentence_are_no_choices(tmp_path):
    question = "Which is larger: (A) the left or (B) the right?"
    assert read(write_table(tmp_path / "q.csv", [["p0.png", question, "left"]])) == [("p0.png", question, ["left"], [])]


def test_a_user_describes_a_layout_of_their_own(tmp_path):
    checks = [{"prompt": {"en": pair["question"]}, "verdict": {"final": pair["answer"]}} for pair in PAIRS]
    visits = [{"scan": {"file": "p0.png"}, "done": done, "checks": checks} for done in (True, False)]
    path = as_json(tmp_path, {"study": {"visits": visits}})
    layout = {"records": "study.visits", "keep": "done", "each": "checks"}
    layout |= {"image": "scan.file", "question": "prompt.en", "answer": "verdict.final"}
    assert read(path, layout=layout) == read(path, layout=as_json(tmp_path, layout, "layout.yaml")) == BOTH
    with pytest.raises(UserError, match=r"no list at layout\.each"):
        read(path, layout={**layout, "each": "chekcs"})
    with pytest.raises(UserError, match=r"layout\.image is no JMESPath"):
        read(path, layout={"image": "my file"})


def test_a_numbered_question_takes_only_its_own_answer(tmp_path):
    assert read(as_json(tmp_path, NESTED["numbered"]), question="q1") == BOTH[:1]


def test_a_wide_sheet_names_the_columns_that_it_does_not_ask(tmp_path):
    write_photos(tmp_path / "images", [0])
    write_table(tmp_path / "questions.csv", [["p0.png", "yes", "B"]], ["photo", "Is it?", "Grade"])
    assert "the columns Grade are not read as questions" in " ".join(check(tmp_path).notices)
    assert read(tmp_path / "questions.csv", questions="grade") == [("p0.png", "Grade", ["B"], [])]


def test_answers_are_joined_from_a_second_file_and_any_other_is_named(tmp_path):
    write_photos(tmp_path / "images", [0])
    write_table(tmp_path / "questions.csv", [[7, *ASKED], [8, "p0.png", "Is it?"]], ["id", "image", "question"])
    write_table(tmp_path / "labels.csv", [[8, "yes"], [7, "red"]], ["question_id", "answer"])
    write_table(tmp_path / "sample_submission.csv", [[7, "no"], [8, "no"]], ["id", "answer"])
    assert read(tmp_path / "questions.csv") == BOTH
    assert "are not read: sample_submission.csv." in " ".join(check(tmp_path).notices)
    write_table(tmp_path / "labels.csv", [[8, "no"], [7, "red"]], ["question_id", "answer"])
    assert "no" in open_own_data({"data_dir": tmp_path})._all_splits.arrow["answer"].to_pylist()
    shutil.copy(tmp_path / "labels.csv", tmp_path / "answers_2.csv")
    assert "may be in answers_2.csv, labels.csv" in check(tmp_path).errors[0]


def test_class_numbers_become_their_names(tmp_path):
    features = {"label": {"names": ["blue", "red"], "_type": "ClassLabel"}}
    table = pa.table({"image": ["p0.png"] * 2, "question": ["Which?"] * 2, "label": [1, -1]})
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}),
        tmp_path / "q.parquet",
    )
    with pa.ipc.new_stream(str(tmp_path / "q.arrow"), table.schema) as writer:
        writer.write_table(table)
    as_json(tmp_path, {"features": features}, "dataset_info.json")
    assert read(tmp_path / "q.parquet") == read(tmp_path / "q.arrow") == [(*ASKED, ["red"], []), (*ASKED, [], [])]


def test_a_photo_in_base64_may_be_long_or_shared_and_is_unpacked_again(tmp_path):
    content = jpeg() + bytes(2 * limits.ROW_CHARACTERS)
    encoded = base64.b64encode(content).decode()
    rows = [
        [4, encoded, "Which?", "red"],
        [5, f"data:image/jpeg;base64,{encoded}", "Who?", "me"],
        [6, "4", "Is it?", "no"],
    ]
    write_table(tmp_path / "questions.csv", rows, ["index", "image", "question", "answer"])
    assert (check(tmp_path).errors, check(tmp_path).images) == ([], 1)
    for _ in range(2):
        [photo] = open_own_data({"data_dir": tmp_path}).photos().paths.values()
        assert photo.read_bytes() == content
        shutil.rmtree(embedded_folder())


@pytest.mark.parametrize(
    "named", ["/data/upload/3/0a1b2c3d-my_photo_1.png", "/data/local-files/?d=images/my%20photo%20%281%29.png"]
)
def test_label_studios_names_find_the_photo(tmp_path, named):
    write_photos(tmp_path / "images", [0, 1])
    (tmp_path / "images/p1.png").rename(tmp_path / "images/my photo (1).png")
    write_table(tmp_path / "questions.csv", [[named, "Which?", "red"]])
    assert check(tmp_path).first.image == "my photo (1).png"


def dicom(path, pixels, interpretation="MONOCHROME2", **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(np.array(pixels, np.int16), interpretation, 16)
    scan.update(tags)
    scan.save_as(path, enforce_file_format=True)
    return path


def test_a_dicom_is_shown_as_a_viewer_would(tmp_path):
    def grey(**options):
        return np.asarray(read_photo(dicom(tmp_path / "s.dcm", [[0, 824, 1064, 1264, 4000]], **options)))[
            0, :, 0
        ].tolist()

    window = {"RescaleIntercept": -1024, "RescaleSlope": 1, "WindowCenter": [40, 0], "WindowWidth": [400, 9]}
    assert grey(**window) == [0, 0, 128, 255, 255]
    assert grey(**window, interpretation="MONOCHROME1") == [255, 255, 127, 0, 0]
    assert grey() == [0, 53, 68, 81, 255]
    assert read_photo(io.BytesIO((tmp_path / "s.dcm").read_bytes())).size == (5, 1)
    with pytest.raises(UserError, match="has 2 frames"):
        read_photo(dicom(tmp_path / "series.dcm", np.zeros((2, 3, 3))))
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "s.dcm").read_bytes()[:200])
    with pytest.raises(UserError, match=r"cut\.dcm"):
        read_photo(tmp_path / "cut.dcm")


@pytest.mark.parametrize(
    ("typed", "asked"),
    [
        ("What is it? Answer with a single word.", "What is it?"),
        ("What is it?\nPlease reply yes or no. Be brief.", "What is it?"),
        ("What is it? (answer in one word)", "What is it?"),
        ("Name the organ shown. Keep your answer short.", "Name the organ shown."),
        ("What is it Answer the question using a single word or phrase.", "What is it"),
        ("Look at the sign. Give the number on it.", None),
        ("Answer with one word: what is it?", None),
        ("Is it red? Use the only light one, is that red?", None),
        ("What does the short reply say?", None),
    ],
)
def test_an_instruction_is_told_from_the_question(typed, asked):
    assert without_instruction(typed) == (asked or typed)


def test_check_looks_at_the_labels(tmp_path):
    write_photos(tmp_path / "images", range(14))
    labels = ["crack"] * 4 + ["scratch"] * 4 + ["cracks", "scrach", "left", "left", "left", "dent"]
    rows = [[f"p{n}.png", "What is wrong?", label, "train"] for n, label in enumerate(labels)]
    rows += [["p0.png", question, answer, "test"] for question, answer in (("Is it?", "yes"), ("is it", "no"))]
    write_table(tmp_path / "questions.csv", rows, ["image", "question", "answer", "split"])
    *_, spellings, conflicts, rare = check(tmp_path).notices
    assert spellings.endswith(": 'cracks' (1) and 'crack' (4), 'scrach' (1) and 'scratch' (4).")
    assert conflicts.endswith("'is it' on p0 is 'yes' and 'no'.")
    assert rare.endswith("too rare to learn: 'cracks', 'scrach', 'dent'.")


def test_a_record_past_a_limit_is_refused(tmp_path):
    with pytest.raises(UserError, match="10,001 questions, and the limit is 10,000"):
        read(as_json(tmp_path, [{"image": "p0.png", "qa": PAIRS[:1] * 10_001}]))
    with pytest.raises(UserError, match="has 2 photos"):
        read(as_json(tmp_path, [{"messages": CHAT, "images": ["p0.png", "p1.png"]}]))


WORDS = st.text("abcxyz", min_size=2, max_size=6)
KEYS = st.sampled_from(
    [
        *("messages", "conversations", "texts", "data", "annotations", "result", "value", "from_name", "qa_pairs"),
        *("multiple_choices", "images", "image", "question", "questions", "answer", "answers", "choices", "role"),
        *("content", "text", "user", "url", "id", "active", "q1", "A", "B"),
    ]
)
JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(0, 3)
    | KEYS
    | st.sampled_from(["", "[]", "{}", "['", '{"a": [1]}', "assistant"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=15,
)


def records_in(record):
    rows = flat_rows(SheetRow("here", list(record.items())), Columns())
    return [each for row in rows for each in records_of(row, Columns())]


@given(st.lists(st.tuples(WORDS, WORDS, st.sampled_from(["text", "parts", "tag"])), min_size=1, max_size=5))
def test_every_turn_keeps_its_own_answer_and_photo(turns):
    messages, expected, photo = [], [], "first.png"
    for number, (question, answer, form) in enumerate(turns):
        photo = photo if form == "text" else f"p{number}.png"
        parts = [{"type": "image", "image": photo}, {"type": "text", "text": question}]
        content = {"text": question, "parts": parts, "tag": f"<img>{photo}</img>{question}"}[form]
        messages += [user(content), {"role": "assistant", "content": answer}]
        expected.append((photo, question, [answer]))
    assert [
        (each.image, each.question, each.answers) for each in records_in({"image": "first.png", "messages": messages})
    ] == expected


@given(st.dictionaries(KEYS, JUNK, max_size=6))
def test_any_record_gives_texts_or_a_message(record):
    try:
        records = records_in({"image": "p0.png", **record})
    except UserError as error:
        assert str(error).startswith("here")
    else:
        assert all(isinstance(text, str) for each in records for text in (each.question, *each.answers, *each.choices))
