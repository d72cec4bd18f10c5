"""A user's table, as it is really saved."""

import csv
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.own_splits import Reading, draw_splits
from mmf_dpt.data.images import finder
from mmf_dpt.data.images.identity import Identity
from mmf_dpt.data.questions.matching import own_score
from mmf_dpt.data.questions.record import NOTHING
from mmf_dpt.data.questions.split_names import canonical_split
from mmf_dpt.errors import UserError
from tests.support.own_data import read_records

CLEAN = 'image,question,answer\na.jpg,Which agent?,007\nb.jpg,"Any, or not?",NA\nc.jpg,Is it café?,no\n'
READ = [("a.jpg", "Which agent?", ["007"]), ("b.jpg", "Any, or not?", ["NA"]), ("c.jpg", "Is it café?", ["no"])]
OBJECTS = [{"image": image, "question": question, "answer": answer} for image, question, [answer] in READ]
PHOTOS = ["a.jpg", "b.JPG", "c.png", "cats/1.jpg", "dogs/1.jpg", "dogs/rex.jpg", "COCO_val2014_000000000042.jpg"]
TEXT = st.text("ab0 ,;\t|\"'=é\N{LINE SEPARATOR}\n", min_size=1).map(lambda text: " ".join(text.split())).filter(bool)
TEXT = TEXT.filter(lambda text: not text.startswith("'"))  # Before a formula, an apostrophe only says that it is text.


def read(folder, content, name="questions.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(record.image, record.question, record.answers) for record in read_records(folder / name)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", CLEAN),
        ("q.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("q.csv", CLEAN.replace("\n", "\r")),
        ("q.csv", "sep=;\n" + CLEAN.replace(",", ";").replace("Any;", "Any,")),
        (
            "q.csv",
            "My questions, 2026\n,,\n" + CLEAN.replace("image,question,answer", " Image File , QUESTION,Answer 1"),
        ),
        ("q.csv", CLEAN.replace("\n", ",,\n\n , ,\n")),
        ("q.csv", CLEAN.replace(",", ", ").replace("Any,  ", "Any, ")),
        ("q.tsv", CLEAN.replace(",", "\t").replace('"Any\t or not?"', "Any, or not?")),
        ("q.json", json.dumps(OBJECTS)),
        ("q.json", json.dumps({"about": "mine", "questions": OBJECTS})),
        ("q.json", json.dumps(dict(enumerate(OBJECTS)))),
        ("q.jsonl", "\n\n".join(map(json.dumps, OBJECTS))),
    ],
)
def test_each_form_gives_the_clean_tables_rows(tmp_path, name, content):
    assert read(tmp_path, content, name) == READ


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"])
)
def test_what_a_spreadsheet_writes_is_read_back(tmp_path, rows, delimiter, ending):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending)
    writer.writerows([["answer", "image", "question"], *([answer, "a", question] for question, answer in rows)])
    assert read(tmp_path, text.getvalue()) == [("a", question, [answer]) for question, answer in rows]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text('a,"\n\0[]{}:1', max_size=30), st.sampled_from(["q.csv", "q.json", "q.jsonl"]))
def test_any_text_is_read_or_refused_by_name(tmp_path, text, name):
    try:
        rows = read(tmp_path, "image,question,answer\n" * (name == "q.csv") + text, name)
    except UserError as error:
        assert name in str(error)
    else:
        assert all(image and question for image, question, _ in rows)


@pytest.mark.parametrize(
    ("name", "content", "answers"),
    [
        ("q.csv", "image,question,answer 1,answer_2,answer3\na,Q,cup,,mug", ["cup", "mug"]),
        ("q.csv", "image,question,answers\na,Q,cup | mug", ["cup", "mug"]),
        ("q.csv", """image,question,answers\na,Q,"['cup', ""tom's""]\"""", ["cup", "tom's"]),
        ("q.csv", "image,question,answer\na,Q,a|b", ["a|b"]),
        ("q.jsonl", '{"image": 1, "question": "Q", "answers": [1.50, {"answer": "none"}, null]}', ["1.50", "none"]),
    ],
)
def test_several_answers(tmp_path, name, content, answers):
    assert read(tmp_path, content, name)[0][2] == answers


@pytest.fixture
def rows_of(tmp_path):
    for name in PHOTOS:
        (path := tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def rows(content, splits=("train", "val", "test")):
        (tmp_path / "questions.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Custom(tmp_path).questions(splits).arrow.to_pylist()

    return rows


def test_an_image_may_be_named_in_any_clear_way(rows_of):
    names = {"a": "a", "B.jpg": "b", "images/c.png": "c", r"C:\me\images\cats\1.jpg": "cats/1", "rex.jpg": "dogs/rex"}
    names |= {"./dogs/1": "dogs/1", "42": "42", PHOTOS[-1]: "42"}
    table = "image,question,answer,split\n" + "".join(f"{name},Q,x,Train\n" for name in names)
    assert [row["image_id"] for row in rows_of(table, ["train"])] == list(names.values())


def test_without_splits_each_image_is_in_one_and_no_row_is_lost(rows_of):
    table = "image,question,answer\n" + "".join(f"{name},Q{number},x\n" for number in range(3) for name in PHOTOS)
    images = [{row["image_id"] for row in rows_of(table, [split])} for split in ("train", "val", "test")]
    assert (sum(map(len, images)), len(set().union(*images)), bool(images[0] and images[2])) == (7, 7, True)
    assert sorted(int(row["id"]) for row in rows_of(table)) == list(range(1, 22))


def test_a_run_of_release_1_keeps_its_split():
    photos = dict.fromkeys(["a", "b", "c", "cats/1", "dogs/1", "dogs/rex", "42"], Identity("pixels", "bytes"))
    splits = draw_splits(photos, Reading("rank", as_stored=True), NOTHING)
    assert {image: split for image, split in splits.items() if split != "train"} == {"dogs/rex": "val", "c": "test"}


def test_a_few_answers_are_all_right_and_ten_are_votes(rows_of):
    table = f"image,question,answers,split\na,Q,Mug|cup,train\nb,Q,mug|mug,train\nc,Q,{'cup|' * 9}mug,train"
    rows = rows_of(table, ["train"])
    assert [[own_score(row, answer) for row in rows] for answer in ("mug", "cup")] == [[1, 1, 0.3], [1, 0, 1]]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("pic;asked;answer\na;Q;x", "needs a header .* Its columns are 'pic', 'asked', 'answer'"),
        ("image,question,truth\na,Q,x", "No row has an answer. If one of the columns image, truth has"),
        ("image,question,answer,note\na,What color, roughly?,white", "line 2 has the answer 'roughly.', which looks"),
        ("image,question,answer\nnew/a.jpg,Q,x\nold/a.jpg,Q,y", "line 3: 'old/a.jpg' and 'new/a.jpg' are two files"),
        ("image,question,answer\n", "holds no questions"),
        (CLEAN.encode("cp1252"), "line 4: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        ("Title\n" + CLEAN + "a,Red, or blue?,red", "line 6 has more cells than the header's 3"),
        (CLEAN + 'a,"Open,x\nb,Q,y', "line 5: a quote is not closed"),
        (CLEAN + 'a,"Two\nlines",x\nb,,x', "line 7 has no question"),
        (CLEAN + "d.jpg,Q,x", "line 5: 'd.jpg' is not among the images"),
        (CLEAN + "1.jpg,Q,x", "line 5: '1.jpg' could be any of cats/1, dogs/1"),
        (CLEAN + f"a,{'Q' * 1001},x", "line 5: the question has 1,001 characters, and the limit is 1,000"),
        (f"image,question,answer,note\na,Q,x,{'n' * 100_000}", "line 2 has 100,002 characters"),
        ("image,question,Question,answer\na,Q,R,x", "two columns for its question"),
        ("id,image,question,answer\n7,a,Q,x\n7,b,Q,x", "line 3 has the id '7', as does line 2"),
        ("image,question,answer,split\na,Q,x,train\nb,Q,x,", "line 3 has no split"),
        ("image,question,answer,split\na,Q,x,train", "has no test rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(rows_of, content, said):
    with pytest.raises(UserError, match=f"questions.csv.*{said}"):
        rows_of(content)


def test_an_accent_that_is_stored_apart_makes_no_other_answer(tmp_path):
    (path := tmp_path / "questions.csv").write_text("image,question,answer\na,Where?,cafe\u0301", encoding="utf-8")
    assert read_records(path)[0].answers == ["caf\xe9"]


@pytest.mark.parametrize("typed", ["Train.", "TRAINING", "\uff54\uff52\uff41\uff49\uff4e"])
def test_a_split_as_people_type_it(typed):
    assert canonical_split(typed) == "train"


def test_finding_one_name_in_many_folders_looks_at_each_once(tmp_path, monkeypatch):
    looks = []
    fold = finder._folded_parts
    monkeypatch.setattr(finder, "_folded_parts", lambda name: looks.append(name) or fold(name))
    image_ids = [f"{number}/photo" for number in range(400)]
    found = finder.ImageFinder(image_ids, tmp_path)
    assert [found.find(f"images/{image}.jpg", "", tmp_path) for image in image_ids] == image_ids
    assert len(looks) < 10 * len(image_ids)
