"""Inputs that could give a wrong result with no error."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from mmf_dpt import Answerer, Example, UserError, build_model, load_model, save_model
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.files.cache import cache_root
from mmf_dpt.model.answers import AnswerNames
from tests.support import tiny
from tests.support.models import gqa_examples, tiny_model
from tests.support.own_data import read_table, write_photos, write_table
from tests.support.runs import mmf_dpt

WITH_SPLITS = ("image", "question", "answer", "split")


@pytest.fixture
def table(tmp_path):
    write_photos(tmp_path / "data/images", range(80))
    return tmp_path / "data/questions.csv"


def rows_on(numbers, answer="yes", *more):
    return [[f"p{number}.png", "Is it red?", answer, *more] for number in numbers]


def test_a_candidate_that_is_not_allowed_is_neither_verified_nor_chosen(weights):
    model = tiny_model(weights["blip"], "blip", answer_from="free", task="mlm_itm", candidates=8, candidate_floor=0.0)
    batch = model.eval().batch([Example(tiny.random_photo(32, 32, seed), "Is it red?") for seed in range(8)])
    output = model.infer(batch, None)
    assert not output.candidates.is_allowed.all()
    assert output.candidates.scores["p2"].mask.equal(output.candidates.is_allowed)
    assert (output.scores.argmax(1) >= len(model.answers)).all()


def test_a_prior_reaches_a_photo_of_another_size_than_its_features(weights, gqa, trained_grounder):
    model = tiny_model(weights["vilt"], "vilt", trained_grounder)
    batch = model.batch(gqa_examples(gqa, "val", photos=True)[:3])
    seen = []
    map_box_prior = model.backbone.map_box_prior
    model.backbone.map_box_prior = lambda prior, boxes, *more: seen.append(boxes) or map_box_prior(prior, boxes, *more)
    model.infer(batch, model.refiner(batch))
    assert 0 < torch.cat(seen)[..., 2].max() <= 48


def test_a_checkpoint_is_scored_on_its_own_prompt_unless_another_is_named_with_it(run, outputs):
    def scored_ids(*options):
        outputs.clear()
        saved = run(*options)
        return saved, outputs[-1][0]["inputs"].prompts.ids.tolist()

    first, trained_on = scored_ids("model_config.dpt.prompt=mask")
    scoring = ["run_type=test", f"checkpoint.resume_file={first.folder / 'dpt_final.pth'}"]
    assert scored_ids(*scoring)[1] == trained_on
    assert scored_ids(*scoring, "model_config.dpt.prompt=declaration")[1] != trained_on


def test_copies_of_one_row_calibrate_nothing(table, tune):
    rows = [*rows_on(range(8), "yes", "train"), *25 * rows_on([10], "no", "val"), *rows_on([11], "no", "test")]
    write_table(table, rows, WITH_SPLITS)
    saved = tune("save")
    assert not load_model(saved.folder).confidence.is_calibrated
    assert saved.scored[0]["calibrated"].lower() == "false"


def test_val_calibrates_without_validation(table, tune):
    rows = [*rows_on(range(8), "yes", "train"), *rows_on(range(10, 35), "no", "val"), *rows_on([40], "no", "test")]
    write_table(table, rows, WITH_SPLITS)
    assert load_model(tune("save", "training.validate=false").folder).confidence.questions == 25 + 8


def test_a_saved_model_scores_every_row_of_a_new_table(table, tune):
    write_table(table, rows_on(range(30)))
    first = tune("first")
    write_table(table, rows_on(range(30, 80)))
    scored = tune("second", "run_type=test", f"checkpoint.resume_file={first.folder / 'dpt_final.pth'}")
    assert scored.metrics["questions"] == 50


@pytest.mark.parametrize(("listed", "truth"), [("2", "two"), ("red", "Red."), ("$ 5", "$5"), ("50 %", "50%")])
def test_another_spelling_of_the_truth_is_right(weights, table, tmp_path, listed, truth):
    save_model(build_model([listed], {"backbone": tiny.backbone_section(weights["vilt"], "vilt")}), tmp_path / "export")
    write_table(table, [*rows_on([1], truth), *rows_on([2], "other")])
    mmf_dpt("predict", tmp_path / "export", table, "-o", tmp_path / "out.csv")
    assert [row["correct"] for row in read_table(tmp_path / "out.csv")] == ["1", "0"]


@pytest.mark.parametrize("answer", ["$5", "50%", "café"])
def test_a_written_answer_is_spelled_as_the_table_has_it(tmp_path, answer):
    (tmp_path / "vocab.txt").write_text("[PAD] [UNK] [CLS] [SEP] [MASK] $ % 5 50 cafe".replace(" ", "\n"))
    tokenizer = Tokenizer.from_pretrained(str(tmp_path), 32)
    [written] = tokenizer.encode([answer])
    assert AnswerNames(["café"], tokenizer).decode(torch.tensor([[1, *written.ids]])) == [answer]


def test_each_of_lxmerts_answers_has_its_score(weights, table, tmp_path):
    save_model(build_model(["red"], {"backbone": tiny.backbone_section(weights["vilt"], "vilt")}), tmp_path / "export")
    entry = {"img_id": "p1", "sent": "What color is it?", "label": {"green": 1, "red": 0.9}}
    table.with_suffix(".json").write_text(json.dumps([entry]))
    mmf_dpt("predict", tmp_path / "export", table.with_suffix(".json"), "-o", tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv")[0]["correct"] == "0.9"


def test_init_from_lists_an_answer_once_however_it_is_spelled(table, tune):
    write_table(table, [*rows_on(range(10), "red"), *rows_on(range(10, 20), "blue")])
    first = tune("first")
    write_table(table, [*rows_on(range(20, 40), "Red"), *rows_on(range(40, 60), "green")])
    second = tune("second", f"model_config.dpt.init_from={first.folder}")
    assert sorted(load_model(second.folder).answers) == ["Red", "blue", "green"]


def test_answers_with_the_same_tokens_are_named(table, tune, capsys):
    write_table(table, [*rows_on(range(10), "red"), *rows_on(range(10, 20), "réd")])
    tune("save")
    assert "which have the same tokens: " in " ".join(capsys.readouterr().err.split())


def test_an_examples_few_answers_are_all_right_as_in_a_table(weights):
    model = tiny_model(weights["vilt"], "vilt")
    [targets] = model.batch([Example(tiny.random_photo(32, 32), "What color?", ["red", "green"])]).targets
    assert targets[[model.answers.index("red"), model.answers.index("green")]].tolist() == [1, 1]


@pytest.fixture(scope="module", params=["blip", "vilt", "vlm"])
def export(request, weights, tmp_path_factory):
    save_model(tiny_model(weights[request.param], request.param), folder := tmp_path_factory.mktemp("export"))
    return folder


def test_weights_that_were_changed_are_refused(export, tmp_path):
    copy = shutil.copytree(export, tmp_path / "copy")
    tensors = {key: torch.zeros_like(value) for key, value in load_file(export / "model.safetensors").items()}
    save_file(tensors, copy / "model.safetensors")
    with pytest.raises(UserError, match=r"model\.safetensors"):
        Answerer.load(copy)


@pytest.mark.parametrize("is_cut", [True, False])
def test_each_file_that_is_cut_or_gone_is_named(export, tmp_path, is_cut):
    copy = shutil.copytree(export, tmp_path / "copy")
    for path in [path for path in copy.rglob("*") if path.is_file() and path.name != "README.md"]:
        whole = path.read_bytes()
        path.unlink()
        if is_cut:
            path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(UserError, match=path.name):
            Answerer.load(copy)
        path.write_bytes(whole)


def test_a_cut_file_in_the_towers_cache_is_made_again(table, tune):
    write_table(table, rows_on(range(20)))
    first = tune("first")
    for path in cache_root().glob("towers/*/*.npy"):
        path.write_bytes(path.read_bytes()[:200])
    assert tune("second").scored == first.scored
