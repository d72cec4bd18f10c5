import json
import pickle

import numpy as np
import pyarrow as pa
import pytest

from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.questions.answers import answers_by_frequency, read_answers
from mmf_dpt.data.questions.splits import Splits
from mmf_dpt.data.questions.table import shuffle_image_ids
from mmf_dpt.errors import UserError
from tests.support.tiny import convert_to_hdf5

QUESTIONS = {
    "01827492": {
        "imageId": "007",
        "question": "Is the caf\u00e9 open?",
        "answer": "no",
        "fullAnswer": "No, it is shut.",
    },
    "1827492": {"imageId": "7", "question": "Who is it?"},
}
TEXT = json.dumps(QUESTIONS, ensure_ascii=False, indent=1)


def read_questions(folder, content):
    (folder / "val_balanced_questions.json").write_bytes(content)
    return Gqa(folder).questions(["val"]).arrow.to_pylist()


@pytest.mark.parametrize(
    "content",
    [TEXT.encode(), TEXT.replace("\n", "\r\n").replace('"no"', '"no "').encode("utf-8-sig")],
    ids=["clean", "notepad"],
)
def test_ids_stay_strings_and_the_full_answer_is_dropped(tmp_path, content):
    rows = read_questions(tmp_path, content)
    assert [{key: value for key, value in row.items() if value is not None} for row in rows] == [
        {"id": "01827492", "image_id": "007", "question": "Is the caf\u00e9 open?", "answer": "no"},
        {"id": "1827492", "image_id": "7", "question": "Who is it?"},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT[:-20].encode(), "not whole UTF-8 JSON"),
        (TEXT.encode("utf-16"), "not whole UTF-8 JSON"),
        (TEXT.encode("cp1252"), "not whole UTF-8 JSON"),
        (b"[]", "holds no questions"),
        (TEXT.replace('"7"', "7").encode(), "question 1827492 needs text as its 'imageId', and has 7"),
        (TEXT.replace("Who is it?", " ").encode(), "needs text as its 'question'"),
        (TEXT.replace("01827492", "1827492").encode(), "'1827492' occurs twice"),
    ],
    ids=["cut", "utf-16", "cp1252", "list", "number", "blank", "repeat"],
)
def test_a_bad_question_file_is_explained(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_questions(tmp_path, content)


def test_a_changed_file_is_read_again(tmp_path):
    read_questions(tmp_path, TEXT.encode())
    assert read_questions(tmp_path, TEXT.replace('"no"', '"yes"').encode())[0]["answer"] == "yes"


def test_hdf5_regions_are_trimmed_and_have_no_tags(gqa, own_gqa):
    convert_to_hdf5(own_gqa)
    ids = ["n1", "n10", "n3"]
    for ours, original in zip(Gqa(own_gqa).regions().read(ids), Gqa(gqa).regions().read(ids), strict=True):
        np.testing.assert_array_equal(ours.features, original.features)
        np.testing.assert_array_equal(ours.boxes, original.boxes)
        assert (ours.width, ours.height, ours.tags) == (300, 200, [])


def test_a_missing_or_damaged_hdf5_file_is_named(own_gqa):
    convert_to_hdf5(own_gqa)
    (own_gqa / "objects/gqa_objects_1.h5").write_bytes(b"half a download")
    with pytest.raises(UserError, match=r"Cannot read .*gqa_objects_1\.h5"):
        Gqa(own_gqa).regions()
    (own_gqa / "objects/gqa_objects_1.h5").unlink()
    with pytest.raises(UserError, match=r"not beside it: gqa_objects_1\.h5"):
        Gqa(own_gqa).regions()


def test_npz_regions_have_tags_and_are_mapped(gqa):
    store = Gqa(gqa).regions()
    [image] = pickle.loads(pickle.dumps(store)).read(["n2"])
    assert (image.tags, image.attributes) == (["cube"] * 4, ["light blue"] * 4)
    np.testing.assert_array_equal(image.features, np.load(gqa / "features/n2.npz")["features"])
    assert isinstance(image.features, np.memmap)
    assert len(pickle.dumps(store)) < 500, "a worker gets the path, not the features"


def test_the_store_is_built_once_and_outside_the_data(own_gqa, monkeypatch):
    before = sorted(own_gqa.rglob("*"))
    first = Gqa(own_gqa).regions()
    monkeypatch.delattr(np, "load")
    assert Gqa(own_gqa).regions().folder == first.folder
    assert sorted(own_gqa.rglob("*")) == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"boxes": None}, r"n3\.npz: it lacks the fields boxes"),
        ({"features": np.zeros((5, 7))}, "n3 has features of size 7; the images before it have 10"),
        ({"features": np.full((5, 10), np.nan)}, "n3 has features or boxes that are NaN"),
        ({"features": np.full((5, 10), 1e6)}, "too large for float16"),
        ({"boxes": np.zeros((4, 4))}, r"n3 has features \(5, 10\) and boxes \(4, 4\)"),
        ({"objects_id": np.full(5, 3)}, "outside the 3 lines of objects_vocab.txt"),
        ({"img_w": 0}, "has the size 0 x 200"),
        ({"features": np.array([{}])}, r"Cannot read .*n3\.npz"),
    ],
)
def test_a_bad_npz_is_named(own_gqa, changes, message):
    path = own_gqa / "features/n3.npz"
    np.savez(path, **{key: value for key, value in {**np.load(path), **changes}.items() if value is not None})
    with pytest.raises(UserError, match=message):
        Gqa(own_gqa).regions()


def test_a_split_in_chunks_is_read_in_their_order(tmp_path):
    (tmp_path / "train_all_questions").mkdir()
    for number in (10, 2, 0):
        (tmp_path / f"train_all_questions/train_all_questions_{number}.json").write_text(
            json.dumps({number: QUESTIONS["1827492"]})
        )
    assert Gqa(tmp_path).questions(["train_all"]).arrow["id"].to_pylist() == ["0", "2", "10"]


def test_shots_are_seeded_nested_and_never_yes_or_no(gqa):
    train = Splits({"train": ["train"]}, held_out=0).select(Gqa(gqa), "train")
    few, many, other = (train.shots(*sample).column("id").to_pylist() for sample in [(5, 1), (60, 1), (5, 2)])
    assert (few == many[:5], few == other, len(set(many))) == (True, False, 60)
    assert not {"yes", "no"} & {*train.shots(60, 1).column("answer").to_pylist()}
    with pytest.raises(UserError, match="only 60 questions that are not yes/no"):
        train.shots(61, 1)


def test_the_published_answer_lists_are_read_whole(shared):
    sizes = [
        len(read_answers(shared / "formats" / name)) for name in ("gqa_answers_1842.json", "vqa_answers_3129.json")
    ]
    assert sizes == [1842, 3129]


def test_held_out_divides_by_image(gqa):
    splits = Splits({"train": ["train", "val"]}, held_out=0.25)
    train, val = ({*splits.select(Gqa(gqa), role).column("image_id").to_pylist()} for role in ("train", "val"))
    assert (len(train), len(val), train & val) == (27, 9, set())


def test_shuffling_leaves_no_image_in_place(gqa):
    swap = shuffle_image_ids(Gqa(gqa).questions(["testdev"]).arrow["image_id"])
    assert sorted(swap) == sorted(swap.values())
    assert all(image != other for image, other in swap.items())


def test_answers_are_ordered_by_count_and_then_alphabet():
    assert answers_by_frequency(seen := pa.array(["red", "no", "blue", "no"])) == ["no", "blue", "red"]
    assert answers_by_frequency(seen, least=2) == ["no"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeff007\r\nno \r\n\r\nfire truck"),
        ("a.json", '["007", "no", "fire truck"]'),
        ("a.json", '{"fire truck": 2, "007": 0, "no": 1}'),
    ],
)
def test_a_given_answer_list(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_answers(tmp_path / name) == ["007", "no", "fire truck"]


@pytest.mark.parametrize(
    ("content", "message"),
    [('["a", "a"]', "more than once: a"), ('{"a": 1}', "numbers 0 to 0"), ("[7]", "text"), ("[", "Cannot read")],
)
def test_a_bad_answer_list_is_explained(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(UserError, match=message):
        read_answers(tmp_path / "a.json")
