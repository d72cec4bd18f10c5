"""DPT and GAP in plain PyTorch."""

import ast
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

import mmf_dpt
from mmf_dpt import Answerer, Example, UserError, build_model, extend, load_model, save_model
from tests.support.models import ANSWERS, gqa_examples, step, tiny_model
from tests.support.tiny import FEATURE_SIZE, backbone_section, random_regions

ROOT = Path(__file__).parents[2]
QUESTION = "What color is the cube?"


@pytest.fixture(scope="module")
def examples(gqa):
    return gqa_examples(gqa, "val")[:6]


@pytest.fixture(scope="module")
def model(bert):
    return tiny_model(bert, backbone={"dropout": 0.3})


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["dpt_mlm", "dpt_itm"]),
        ({"task": "mlm", "losses": ["dpt_bce", "dpt_itm"]}, ["dpt_bce"]),
        ({"task": "baseline", "rubi": True}, ["dpt_mlm", "dpt_rubi"]),
        ({"gap": {"prior": "uniform", "only_attention": True}}, ["dpt_prior"]),
    ],
)
def test_the_options_decide_the_losses(bert, examples, options, names):
    model = tiny_model(bert, **options)
    assert list(model(model.batch(examples))) == names


def test_answering_has_no_dropout_and_leaves_the_mode_alone(model, examples):
    batch = model.batch([replace(example, answer=None) for example in examples])
    first = model.answer(batch, top_k=3)
    assert (first == model.answer(batch, top_k=3), model.training, model.backbone.training) == (True, True, True)
    assert (first[0].declaration, len(first[0].candidates)) == ("the ball is [MASK].", 3)


def test_a_saved_model_answers_the_same_with_all_that_it_started_from_deleted(bert, examples, tmp_path):
    weights = shutil.copytree(bert, tmp_path / "bert")
    grounder = mmf_dpt.build_grounder(examples, {"weights": str(weights)})
    model = tiny_model(weights, grounder=grounder, backbone={"freeze_words": True})
    step(model, model.batch(examples), torch.optim.SGD(model.parameters(), lr=0.1))
    save_model(model, tmp_path / "saved")
    shutil.rmtree(weights)
    answers = Answerer.load(tmp_path / "saved", "cpu")(
        [each.image for each in examples], [each.question for each in examples]
    )
    assert answers == model.answer(model.batch(examples))


def test_the_attention_loss_moves_the_attention_to_the_prior(bert, examples, trained_grounder):
    model = tiny_model(bert, grounder=trained_grounder)
    batch = model.batch(examples)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    before = model.attention_loss(batch).item()
    for _ in range(10):
        optimizer.zero_grad()
        model.attention_loss(batch).backward()
        optimizer.step()
    assert model.attention_loss(batch).item() < before / 2


def test_one_answer_is_a_label_and_several_are_votes(model):
    answers = ["red", ["green"], ["red"] * 8 + ["green"] * 2, "unlisted"]
    targets = model.batch([Example(random_regions(2), QUESTION, answer) for answer in answers]).targets
    assert targets[:, 2:4].flatten().tolist() == pytest.approx([1, 0, 0, 1, 1, 0.6, 0, 0])
    assert targets.sum().item() == pytest.approx(3.6)


def test_one_path_in_many_rows_is_read_once(weights, gqa, monkeypatch):
    opened = []
    monkeypatch.setattr("mmf_dpt.model.pipeline.read_photo", lambda path: opened.append(path) or Image.open(path))
    path = gqa / "images/n1.jpg"
    batch = tiny_model(weights["vilt"], "vilt").batch(
        [Example(each, QUESTION) for each in (path, str(path), Path(path))]
    )
    assert (opened, batch.prompts.image_index.tolist()) == ([path], [0, 0, 0])


def test_a_pipeline_travels_to_a_worker_without_its_networks(bert, examples, trained_grounder):
    pipeline = tiny_model(bert, grounder=trained_grounder).pipeline
    batch = pipeline(examples)
    copy = pickle.loads(pickle.dumps(pipeline))
    assert "grounder" in vars(pipeline).keys() - vars(copy).keys()
    assert torch.equal(copy(examples).priors.joint, batch.priors.joint)


@pytest.mark.parametrize(
    ("examples", "said"),
    [
        ([], "at least one example"),
        ([Example("photo.jpg", QUESTION)], "reads Regions, and not photos"),
        ([Example(random_regions(2), "")], "A question must be text"),
        ([Example(replace(random_regions(2), boxes=random_regions(3).boxes), QUESTION)], r"boxes \(3, 4\)"),
        ([Example(replace(random_regions(2), features=random_regions(2).boxes), QUESTION)], "of size 4"),
        ([Example(random_regions(2), QUESTION, answer) for answer in ("red", None)], "Only 1 of 2 examples"),
        ([Example(random_regions(2), QUESTION)], "Losses need examples with answers"),
    ],
)
def test_a_bad_example_is_named(model, examples, said):
    with pytest.raises(UserError, match=said):
        model(model.batch(examples))


@pytest.mark.parametrize(
    ("answers", "options", "feature_size", "said"),
    [
        ("red", {}, FEATURE_SIZE, "a list of one or more texts"),
        (["red", "red"], {}, FEATURE_SIZE, "more than once: red"),
        (ANSWERS, {}, 0, "Give their feature_size"),
        (ANSWERS, {"candidate": 2}, FEATURE_SIZE, "'options.candidate'. Did you mean 'candidates'"),
        (ANSWERS, {"mlm_head": "dpt_mln"}, FEATURE_SIZE, "options.mlm_head cannot be 'dpt_mln'"),
        (ANSWERS, {"gap": {"prior": "grounder"}}, FEATURE_SIZE, "GAP needs a trained grounder"),
    ],
)
def test_a_bad_argument_is_named(bert, answers, options, feature_size, said):
    with pytest.raises(UserError, match=said):
        build_model(answers, {"backbone": backbone_section(bert, "vinvl"), **options}, feature_size=feature_size)


@pytest.mark.parametrize("lost", ["backbone", "model.safetensors"])
def test_an_export_that_lost_a_part_is_named(model, tmp_path, lost):
    save_model(model, tmp_path)
    (tmp_path / lost).rename(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="is not whole"):
        load_model(tmp_path)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.py")), ids=lambda path: path.name)
def test_an_example_uses_only_public_names(path):
    public = {"mmf_dpt": mmf_dpt.__all__, "mmf_dpt.extend": extend.__all__}
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("mmf"):
            assert {alias.name for alias in node.names} <= set(public[node.module])
        if isinstance(node, ast.Import):
            assert not [alias.name for alias in node.names if alias.name.startswith("mmf")]


def test_the_manual_lists_every_public_name():
    manual = (ROOT / "docs/pytorch.md").read_text() + (ROOT / "docs/extending.md").read_text()
    assert [name for name in (*mmf_dpt.__all__, *extend.__all__) if f"`{name}" not in manual] == []
