"""No trained photo is scored unsaid, and an export holds no training row, no stray file, and runs no code unasked."""

import json
import shutil
import stat
from collections import defaultdict

import pytest
import torch
from safetensors.torch import load_file

from mmf_dpt import Answerer, UserError, build_model, save_model
from mmf_dpt.data.datasets.catalog import open_own_data
from mmf_dpt.data.questions.table import sort_by_hash
from tests.support import tiny
from tests.support.models import tiny_model
from tests.support.own_data import save_again_with_a_tag, write_photos, write_table
from tests.support.release import RELEASE_2
from tests.support.runs import forked, mmf_dpt

WITH_SPLITS = ("image", "question", "answer", "split")
NAME = "Zebulon Quixworth"


def rows_on(numbers, question="Is it red?", *more):
    return [[f"p{number}.png", question, "yes" if number % 2 else "no", *more] for number in numbers]


@pytest.fixture
def photos(tmp_path):
    write_photos(tmp_path / "data/images", range(40))
    return tmp_path / "data/images"


@pytest.fixture
def table(tmp_path):
    return tmp_path / "data/questions.csv"


def splits_of(data):
    source = open_own_data({"data_dir": data})
    images = {split: source.questions([split]).arrow["image_id"].to_pylist() for split in source.split_sizes}
    return {image: split for split in images for image in images[split]}


def test_drawn_splits_never_part_the_copies_of_a_photo(photos, table):
    rows = rows_on(range(40))
    for number in range(40):
        shutil.copy(photos / f"p{number}.png", photos / f"p{number} (1).png")
        save_again_with_a_tag(photos / f"p{number}.png", photos / f"p{number} tagged.png")
        rows += [[f"p{number} {ending}.png", "Is it blue?", "no"] for ending in ("(1)", "tagged")]
    write_table(table, rows)
    of_copies = defaultdict(set)
    for image, split in splits_of(table.parent).items():
        of_copies[image.split()[0]].add(split)
    assert {len(splits) for splits in of_copies.values()} == {1}
    assert set().union(*of_copies.values()) == {"train", "val", "test"}


@pytest.mark.parametrize("first", range(0, 36, 6))
def test_more_rows_move_no_trained_photo_out_of_train(photos, table, first):
    trained = set()
    for count in range(2, 12):
        write_table(table, rows_on((first + step) % 40 for step in range(count)))
        splits = splits_of(table.parent)
        assert {splits[image] for image in trained} <= {"train"}
        trained |= {image for image, split in splits.items() if split == "train"}


def test_check_names_copies_that_a_tables_own_splits_part(photos, table):
    save_again_with_a_tag(photos / "p1.png", photos / "other.png")
    write_table(table, [*rows_on(range(4), "Is it red?", "train"), ["other.png", "Why?", "no", "test"]], WITH_SPLITS)
    notice, *_ = json.loads(mmf_dpt("check", table.parent, "--json"))["notices"]
    assert "photos that train has too, under any name: other" in notice


def test_a_published_split_that_shares_photos_is_scored_whole_and_says_so(photos, table, tune, capfd):
    shared, new = rows_on(range(3), "Is it blue?", "test"), rows_on(range(10, 14), "Is it blue?", "test")
    write_table(table, [*rows_on(range(10), "Is it red?", "train"), *shared, *new], WITH_SPLITS)
    saved = tune("save")
    seen = saved.metrics["seen_in_training"]
    assert (saved.metrics["questions"], seen["questions_on_trained_photos"], seen["trained_questions"]) == (7, 3, 0)
    assert seen["accuracy_on_other_photos"] == pytest.approx(25 * sum(int(row["correct"]) for row in saved.scored[3:]))
    assert "3 of its questions are on photos that the model trained on" in " ".join(capfd.readouterr().out.split())


def test_init_from_says_which_test_questions_the_first_model_trained_on(photos, table, tune):
    write_table(table, [*rows_on(range(10), "Is it red?", "train"), *rows_on([30], "Why?", "test")], WITH_SPLITS)
    first = tune("first")
    rows = [*rows_on(range(10), "Is it blue?", "train"), *rows_on([*range(10), 30], "is it red", "test")]
    write_table(table, rows, WITH_SPLITS)
    seen = tune("second", f"model_config.dpt.init_from={first.folder}").metrics["seen_in_training"]
    assert seen["trained_questions"] == 10
    assert seen["accuracy_on_other_questions"] is not None


def test_photos_that_were_saved_again_are_known_to_init_from_and_to_scoring(photos, table, tune):
    write_table(table, [*rows_on(range(10), "Is it red?", "train"), *rows_on([30], "Why?", "test")], WITH_SPLITS)
    first = tune("first")
    for path in photos.iterdir():
        save_again_with_a_tag(path)
    rows = [*rows_on(range(20, 24), "Why?", "train"), *rows_on([*range(10), 30], "Is it red?", "test")]
    write_table(table, rows, WITH_SPLITS)
    assert [row["image"] for row in tune("second", f"model_config.dpt.init_from={first.folder}").scored] == ["p30"]
    scored = tune("third", "run_type=test", f"checkpoint.resume_file={first.folder / 'dpt_final.pth'}")
    assert scored.metrics["seen_in_training"]["questions_on_trained_photos"] == 10


def test_init_from_a_model_of_release_1_draws_its_splits_as_that_did(photos, table, tune, tmp_path):
    write_table(table, rows_on(range(40)))
    state = torch.load(tune("first").folder / "dpt_final.pth", weights_only=True)
    header = state["_extra_state"]
    for key in ("trained_on", "inherited", "reading", "scales_boxes"):
        header.pop(key, None)
    header["format_version"] = 2
    header["config"]["dataset_config"]["dpt_custom"].pop("stable_split", None)
    torch.save(state, tmp_path / "old.pth")
    second = tune("second", f"model_config.dpt.init_from={tmp_path / 'old.pth'}")
    assert {row["image"] for row in second.scored} == set(sort_by_hash(f"p{number}" for number in range(40))[:4])


def files_with(folder, word):
    return [path for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes().lower()]


def test_an_export_has_no_word_of_a_training_question_and_no_tensor_for_each_row(photos, table, tune):
    shapes = []
    for count in (10, 20):
        rows = [*rows_on(range(count), "Is it red?", "train"), ["p1.png", f"Is {NAME} ill?", "yes", "train"]]
        write_table(table, [*rows, *rows_on([30], "Why?", "test")], WITH_SPLITS)
        export = tune(f"save{count}").folder / "export"
        mmf_dpt("export", export.parent)
        assert not files_with(export, "quixworth")
        shapes.append({key: value.shape for key, value in load_file(export / "model.safetensors").items()})
    assert shapes[0] == shapes[1]


def test_an_export_of_a_chat_model_leaves_what_lay_beside_the_weights(weights, tmp_path):
    source = shutil.copytree(weights["vlm"], tmp_path / "weights")
    for name in ("patients.csv", "notes.json", "old/rows.txt"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(json.dumps(NAME))
    save_model(build_model(["yes", "no"], {"backbone": tiny.backbone_section(source, "vlm")}), tmp_path / "export")
    assert not files_with(tmp_path / "export", "quixworth")
    shutil.rmtree(source)
    assert Answerer.load(tmp_path / "export")(tiny.random_photo(32, 32), "Is it red?").answer


def test_an_export_of_own_parts_leaves_the_files_that_they_do_not_read(tmp_path):
    first = shutil.copytree(RELEASE_2 / "exports/code", tmp_path / "first")
    [parts] = (first / "code").iterdir()
    for name in ("secrets.yaml", "scratch.py"):
        ((parts if parts.is_dir() else parts.parent) / name).write_text(f"# {NAME}")
    trust = ["--trust-code"] if "--trust-code" in mmf_dpt("export", "--help") else []
    assert forked("mmf-dpt", "export", first, tmp_path / "second", *trust).returncode == 0
    assert not files_with(tmp_path / "second", "quixworth")


@pytest.mark.parametrize("command", ["ask", "predict", "export", "init_from"])
def test_code_that_an_export_has_gained_runs_only_with_consent(weights, photos, table, tmp_path, command):
    save_model(tiny_model(weights["blip"], "blip"), export := tmp_path / "export")
    (export / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    header = json.loads((export / "config.json").read_text())
    header["code"] = [{"kind": "head", "name": "planted", "module": "planted", "root": "planted.py"}]
    (export / "config.json").write_text(json.dumps(header))
    write_table(table, rows_on(range(20)))
    arguments = {
        "ask": ["mmf-dpt", "ask", export, photos / "p1.png", "Why?"],
        "predict": ["mmf-dpt", "predict", export, table],
        "export": ["mmf-dpt", "export", export, "again"],
        "init_from": ["mmf_run", "config=projects/dpt/custom_blip.yaml", f"model_config.dpt.init_from={export}"],
    }[command]
    refused = forked(*arguments, cwd=tmp_path, DATA_DIR=str(table.parent))
    assert not (tmp_path / "ran").exists()
    assert (refused.returncode, "planted.py" in refused.stderr) == (1, True)


def test_a_models_own_code_is_named_and_two_models_never_share_a_name(tmp_path, stored_parts):
    first = RELEASE_2 / "exports/code"
    with pytest.raises(UserError, match=r"Read \S*stored_parts.*--trust-code"):
        Answerer.load(first)
    Answerer.load(first, trust_code=True)
    second = shutil.copytree(first, tmp_path / "second")
    Answerer.load(second, trust_code=True)
    with next(second.rglob("*.py")).open("a") as file:
        file.write("OTHER = True\n")
    with pytest.raises(UserError, match="is loaded already"):
        Answerer.load(second, trust_code=True)


def test_another_user_can_read_an_export(weights, tmp_path):
    save_model(tiny_model(weights["blip"], "blip"), tmp_path / "export")
    (tmp_path / "usual").touch()
    usual = stat.S_IMODE((tmp_path / "usual").stat().st_mode)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o666 for path in (tmp_path / "export").rglob("*")} == {usual}
