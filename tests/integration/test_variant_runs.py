"""Whole runs of the other backbones and prompts, and their official metrics."""

import json
import shutil

import pytest

from mmf_dpt.errors import UserError
from tests.support.tiny import VOCABULARY, convert_to_hdf5

DATA, MODEL = "dataset_config.dpt_gqa", "model_config.dpt"


@pytest.fixture
def on(config, weights, tmp_path):
    def backbone(kind):
        (tmp_path / "other.yaml").write_text(config.read_text().replace("layers: null", f"type: {kind}"))
        small = [f"{MODEL}.backbone.shorter_side=16"] * (kind == "vilt")
        return [f"config={tmp_path / 'other.yaml'}", f"{MODEL}.backbone.weights={weights[kind]}", *small]

    return backbone


def test_vilt_needs_every_photo_and_no_features(run, on, own_gqa, outputs):
    shutil.rmtree(own_gqa / "features")
    arguments = [*on("vilt"), f"{DATA}.data_dir={own_gqa}", f"{DATA}.max_regions=1"]
    run(*arguments, "run_type=test", "training.num_workers=1")
    assert outputs[0][0]["inputs"].images.mask.sum(1).unique().tolist() == [4, 6]
    (own_gqa / "images/n40.jpg").write_bytes(b"half a download")
    with pytest.raises(UserError, match=r"Cannot read the photo .*n40\.jpg"):
        run(*arguments, "run_type=test")
    (own_gqa / "images/n40.jpg").unlink()
    with pytest.raises(UserError, match="no photos of these images: n40"):
        run(*arguments)
    shutil.rmtree(own_gqa / "images")
    with pytest.raises(UserError, match=r"images\.zip"):
        run(*arguments)


def test_features_of_another_detector_get_a_warning(run, on, own_gqa, capsys):
    def warns(*arguments):
        run(*arguments, f"{DATA}.data_dir={own_gqa}", "run_type=test")
        return "pre-trained on features of the detector" in capsys.readouterr().err

    assert [warns(*on("lxmert")), warns(*on("vinvl")), warns(*on("vinvl"), f"{DATA}.detector=vinvl")] == [
        False,
        True,
        False,
    ]
    convert_to_hdf5(own_gqa)
    assert [warns(*on("lxmert")), warns()] == [True, False]


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("declaration", "what color is the cube ? answer : the cube is [MASK] ."),
        ("declaration_only", "the cube is [MASK] ."),
        ("mask", "what color is the cube ? answer : [MASK]"),
        ("dynamic", f"what color is the cube ? answer : {' '.join(f'V{n}' for n in range(16))} [MASK]"),
    ],
)
def test_the_prompts_of_table_2(run, outputs, prompt, text):
    run(f"{MODEL}.prompt={prompt}", "run_type=test", f"{DATA}.max_scored=1")
    tokens = [*VOCABULARY, *(f"V{n}" for n in range(16))]
    assert " ".join(tokens[index] for index in outputs[0][0]["inputs"].prompts.ids[0]) == f"[CLS] {text} [SEP]"


def test_the_mask_alone_and_no_candidates(run, outputs):
    saved = run(f"{MODEL}.with_cls=false", f"{MODEL}.candidates=0", "training.max_epochs=15")
    assert (saved.weights["dpt.scorer.mlm_head.hidden.0.weight"].shape, "itm_logits" in outputs[0][1]) == (
        (32, 32),
        False,
    )
    assert saved.metrics["accuracy"] > 90


@pytest.mark.parametrize(("tags", "text"), [("described", "red cube red cube"), ("distinct", "cube")])
def test_the_forms_of_tags(run, outputs, tags, text):
    run(f"{DATA}.tags={tags}", "run_type=test", f"{DATA}.max_scored=1")
    assert " ".join(VOCABULARY[index] for index in outputs[0][0]["inputs"].images.tags.ids[0]) == text


def test_official_figures_are_metrics_and_can_pick_the_checkpoint(run, own_gqa):
    ids = json.loads((own_gqa / "questions/testdev_balanced_questions.json").read_text())
    (own_gqa / "testdev_choices.json").write_text(json.dumps({key: {"valid": ["no"], "plausible": []} for key in ids}))
    metrics = [
        "evaluation.metrics=[dpt_open,dpt_validity,dpt_distribution]",
        "training.early_stop.criteria=dpt_gqa/dpt_open",
    ]
    saved = run(*metrics, f"{DATA}.data_dir={own_gqa}", f"{DATA}.held_out=0.25")
    hits = [
        row["prediction"] == ids[row["questionId"]]["answer"]
        for row in saved.predictions
        if row["questionId"][:2] != "00"
    ]
    noes = [row["prediction"] == "no" for row in saved.predictions]
    expected = [pytest.approx(100 * sum(hits) / 20), pytest.approx(100 * sum(noes) / 29), None]
    assert [saved.metrics[name] for name in ("open", "validity", "distribution")] == expected
    assert 0 < saved.checkpoint["best_metric_value"] <= 1
