"""Asking one question, of a run, of an export and of pre-trained weights."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from mmf_dpt import Answerer, UserError, save_model
from mmf_dpt.declarations.t5 import T5Text, load_t5
from tests.support import tiny
from tests.support.runs import command, mmf_dpt

QUESTION = "What color is the cube?"


def asked_in(gqa):
    records = json.loads((gqa / "questions/testdev_balanced_questions.json").read_text()).values()
    return [record["imageId"] for record in records], [record["question"] for record in records]


def scores(answers):
    return torch.tensor([[candidate.score for candidate in answer.candidates] for answer in answers])


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("vinvl", {"mlm_head": "dpt_mlm_pretrained", "itm_head": "dpt_itm_pretrained", "calibration": 0.5}),
        ("uniter", {"prompt": "dynamic", "mlm_head": "dpt_mlm_tags"}),
        ("vilt", {"gap": "grounder"}),
        ("lxmert", {"declarer": "t5"}),
        ("updn", {"task": "baseline", "rubi": True, "gap": "uniform", "glove": True}),
        ("ban", {"gap": "grounder"}),
    ],
)
def test_a_run_and_its_export_answer_as_batch_prediction_did(
    run, config, weights, gqa, bert, grounder_config, outputs, tmp_path, capsys, kind, changes
):
    """The export does so with all that it started from deleted."""
    (first := tmp_path / "first").mkdir()
    copy = shutil.copytree if weights[kind].is_dir() else shutil.copy
    changes, backbone = dict(changes), tiny.backbone_section(copy(weights[kind], first / weights[kind].name), kind)
    if changes.pop("glove", False):
        vectors = np.random.default_rng(0).normal(size=(len(words := tiny.VOCABULARY[5:]), 4))
        (first / "glove.txt").write_text(
            "".join(f"{w} {' '.join(map(str, v))}\n" for w, v in zip(words, vectors, strict=True))
        )
        backbone["glove"] = str(first / "glove.txt")
    if "declarer" in changes:
        load_t5(str(weights["t5"]), text := T5Text(str(weights["t5"]))).save_pretrained(first / "t5")
        text.tokenizer.save_pretrained(first / "t5")
        changes["declarer"] = str(first / "t5")
    (first / "grounder.yaml").write_text(
        grounder_config.read_text().replace(str(bert), str(shutil.copytree(bert, first / "words")))
    )
    gap = {"prior": changes.pop("gap", "none"), "grounder": str(first / "grounder.yaml"), "attention_epochs": 0}
    own = yaml.safe_load(config.read_text())
    own["model_config"]["dpt"] |= {**changes, "gap": gap, "backbone": backbone}
    (first / "own.yaml").write_text(yaml.safe_dump(own))
    saved = run("training.max_updates=3", "evaluation.prune=false", config=first / "own.yaml")
    expected = torch.cat([output["scores"] for _, output in outputs[-2:]]).topk(3).values

    (images, questions), answerer = asked_in(gqa), Answerer.load(saved.folder)
    answers = answerer(images, questions, top_k=3)
    assert [answer.answer for answer in answers] == [entry["prediction"] for entry in saved.predictions]
    torch.testing.assert_close(scores(answers), expected, atol=1e-4, rtol=0)

    save_model(answerer.model, tmp_path / "export")
    shutil.rmtree(first)
    exported = Answerer.load(shutil.move(tmp_path / "export", tmp_path / "moved"))
    assert ("cannot use this export" in capsys.readouterr().err) == (kind == "vilt")
    if kind == "vilt":  # Its grounder needs features beside the photos, and only the dataset has both.
        exported.images = answerer.images
    files = images if kind == "vilt" else [gqa / f"features/{image}.npz" for image in images]
    again = exported(files, questions, top_k=3)
    assert [(each.declaration, each.answer) for each in again] == [(each.declaration, each.answer) for each in answers]
    # Mapped weights are not aligned, which can change a matmul's last bit.
    torch.testing.assert_close(scores(again), scores(answers), atol=1e-6, rtol=0)
    assert {path.suffix for path in (tmp_path / "moved").rglob("*.*")} <= {".json", ".md", ".safetensors", ".txt"}


@pytest.fixture(scope="module")
def answerer(trained):
    return Answerer.load(trained.folder)


def test_an_answer_has_its_declaration_and_every_score(answerer, gqa):
    answer = answerer("n37", QUESTION, top_k=5)
    assert (answer.answer, answer.declaration) == ("green", "the cube is [MASK].")
    assert [candidate.itm is None for candidate in answer.candidates] == [False] * 3 + [True] * 2
    assert [c.score for c in answer.candidates] == pytest.approx([c.mlm + (c.itm or 0) for c in answer.candidates])
    assert answerer(gqa / "images/n37.jpg", QUESTION) == answerer(gqa / "features/n37.npz", QUESTION) == answer
    assert [each.answer for each in answerer("n37", [QUESTION, "Is it red?"])] == ["green", "no"]


@pytest.mark.parametrize(
    ("image", "question", "said"),
    [
        ("n99", QUESTION, "'n99' is not a file nor an image of"),
        (Image.new("RGB", (9, 9)), QUESTION, "features of the detector 'bottom_up', which cannot be made here"),
        ("n37", " ", "A question must be text"),
        ("n37", "?" * 1001, "the limit is 1,000"),
        (["n37"], [QUESTION] * 2, "1 images for 2 questions"),
    ],
)
def test_a_mistake_is_named(answerer, image, question, said):
    with pytest.raises(UserError, match=said):
        answerer(image, question)


def test_features_of_another_extractor_are_refused(answerer, trained, run, tmp_path):
    np.savez(tmp_path / "wide.npz", features=np.ones((2, 11)), boxes=np.ones((2, 4)), img_w=9, img_h=9)
    with pytest.raises(UserError, match="'bottom_up', of size 10, and these are from 'bottom_up', of size 11"):
        answerer(tmp_path / "wide.npz", QUESTION)
    with pytest.raises(UserError, match="trained on features from 'bottom_up', of size 10, and these are from 'mine'"):
        run(
            "run_type=test",
            f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}",
            "dataset_config.dpt_gqa.detector=mine",
        )


def test_an_export_replaces_nothing_and_has_a_version(answerer, tmp_path):
    save_model(answerer.model, tmp_path)
    with pytest.raises(UserError, match="exists already"):
        save_model(answerer.model, tmp_path)
    (path := tmp_path / "config.json").write_text(
        path.read_text().replace('"format_version": 3', '"format_version": 4')
    )
    with pytest.raises(UserError, match="needs a newer mmf-dpt"):
        Answerer.load(tmp_path)


def test_the_command_answers_from_an_export_where_there_is_no_mmf(answerer, gqa, tmp_path):
    save_model(answerer.model, tmp_path / "export")
    arguments = [tmp_path / "export", gqa / "features/n37.npz", QUESTION, "--json"]
    result = command("mmf-dpt", "ask", *arguments, MMF_DPT_HOST=str(tmp_path / "none"))
    assert (json.loads(result.stdout), result.stderr) == (asdict(Answerer.load(arguments[0])(*arguments[1:3])), "")
    assert json.loads(result.stdout)["answer"] == answerer("n37", QUESTION).answer


@pytest.mark.parametrize("kind", ["vinvl", "uniter", "vilt", "lxmert"])
def test_zero_shot_scores_the_choices_as_a_run_of_pretrained_heads_does(run, weights, gqa, outputs, tmp_path, kind):
    (tmp_path / "choices.txt").write_text("\n".join(tiny.COLOURS))
    model = {"task": "mlm", "mlm_head": "dpt_mlm_pretrained", "backbone": {"type": kind, "weights": str(weights[kind])}}
    data = {"data_dir": str(gqa), "answers": str(tmp_path / "choices.txt"), "max_scored": 1}
    config = {
        "model": "dpt",
        "datasets": "dpt_gqa",
        "model_config": {"dpt": model},
        "dataset_config": {"dpt_gqa": data},
    }
    (tmp_path / "zero.yaml").write_text(yaml.safe_dump(config))
    run("run_type=test", "training.max_epochs=1", "training.num_workers=0", config=tmp_path / "zero.yaml")
    image = gqa / ("images/n36.jpg" if kind == "vilt" else "features/n36.npz")
    answer = json.loads(mmf_dpt("ask", weights[kind], image, QUESTION, "--choices", "red, green,light blue", "--json"))
    found = {candidate["answer"]: candidate["mlm"] for candidate in answer["candidates"]}
    assert [found[colour] for colour in tiny.COLOURS] == pytest.approx(outputs[0][1]["scores"][0].tolist(), abs=1e-4)


def test_a_plain_bert_answers_zero_shot_from_the_tags(bert, gqa):
    answerer = Answerer.zero_shot(bert, tiny.THINGS)
    first, same, other = answerer([gqa / f"features/n{number}.npz" for number in (36, 37, 40)], "What is on the table?")
    torch.testing.assert_close(scores([first]), scores([same]))
    assert (first.candidates[0].itm, first.candidates != other.candidates) == (None, True)
