"""MMF's own models, and a user's: as they are, and with DPT by config alone."""

import re
from pathlib import Path

import pytest
import torch
import yaml
from mmf.common.registry import registry
from torch.testing import assert_close
from transformers import ViTModel

from mmf_dpt import Answerer, UserError
from mmf_dpt.mmf_compat.trainer import UPSTREAM_TRAINER
from tests.support import tiny
from tests.support.mmf_configs import BERT, model_sizes
from tests.support.runs import Saved, forked, main_only, mmf_dpt
from tests.support.trainers import batch_of, launch, scores

OWN_MODEL = Path(__file__).parents[1] / "support/own_model"
TRAINING = {"batch_size": 16, "max_updates": 2, "num_workers": 0, "seed": 1}


def write(path, config):
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.fixture
def preset(bert, vit, zoo, tmp_path):
    """A config for a shipped preset, or for the user's model, at a tiny size."""
    own = {"type": "mmf", "model": "own", "ids_field": "tokens", "mask_field": "present", "segments_field": None}
    backbones = {"own": {**own, "states": "joiner", "text_start": -1}}

    def make(name, dataset="vqa2", **changes):
        backbone = {"tokenizer": str(bert), **backbones.get(name, {}), **changes}
        sizes = {"words": len(tiny.VOCABULARY)} if name == "own" else model_sizes(name, bert, vit)
        dpt = {"candidates": 3, "head_dropout": 0.0, "backbone": backbone}
        config = {"includes": [] if name == "own" else [f"configs/adapters/{name}.yaml"], "model": "dpt"}
        config |= {"datasets": dataset, "model_config": {"dpt": dpt, name: sizes}}
        config |= {"training": {**TRAINING, "precision": "fp32"}, "optimizer": {"params": {"lr": 3e-3}}}
        config["env"] = {"data_dir": str(zoo), "user_dir": str(OWN_MODEL) if name == "own" else ""}
        config["run_type"] = "train_val" if dataset == "vqa2" else "train_test"
        return write(tmp_path / "preset.yaml", config)

    return make


@pytest.mark.parametrize(
    ("name", "dataset"),
    [
        ("visual_bert", "dpt_zoo_vqa2"),
        ("vilbert", "vqa2"),
        ("own", "vqa2"),
        pytest.param("uniter", "vqa2", marks=main_only),
        pytest.param("vinvl", "vqa2", marks=main_only),
        pytest.param("vilt", "dpt_zoo_vqa2", marks=main_only),
    ],
)
def test_it_learns_from_the_image_whatever_the_batch_and_reloads(run, preset, outputs, capsys, name, dataset):
    """Without the image, about half of the answers can be right."""
    config = preset(name, dataset)
    counted = [f"dataset_config.{dataset}.min_answer_count=1"] if dataset != "vqa2" else []
    saved = run("training.max_updates=60", *counted, config=config)
    assert (saved.metrics["accuracy"] > 70, "does not change" in capsys.readouterr().err) == (True, False)
    batched = torch.cat([output["scores"] for _, output in outputs[-2:]])
    scoring = ["run_type=" + ("val" if dataset == "vqa2" else "test"), "training.batch_size=1"]
    run(*scoring, f"checkpoint.resume_file={saved.folder / 'dpt_final.pth'}", config=config)
    assert_close(torch.cat([output["scores"] for _, output in outputs[-29:]]), batched, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["visual_bert", "vilbert", "own"])
def test_it_scores_on_a_gpu(gpu, preset, tmp_path, monkeypatch, name):
    settings = yaml.safe_load(preset(name, "dpt_zoo_vqa2").read_text())
    trainer = launch(settings, tmp_path / "save")
    monkeypatch.setitem(registry.mapping["state"], "config", trainer.config)
    batch = batch_of(trainer, [0, 1, 2])
    expected = scores(trainer, batch.to(trainer.device)).cpu()
    with gpu():
        trainer.model.to("cuda")
        assert_close(scores(trainer, batch.to("cuda")).cpu(), expected, atol=1e-2, rtol=0)


@main_only
def test_mmfs_vit_computes_what_transformers_does(vit):
    from mmf.modules.encoders import ViTEncoder
    from omegaconf import OmegaConf

    photos, ours = torch.randn(2, 3, 32, 32), ViTEncoder(OmegaConf.create({"pretrained_model_name": str(vit)})).eval()
    assert_close(ours(photos)[0], ViTModel.from_pretrained(vit)(photos)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [["prompt=dynamic"], ["task=baseline", "rubi=true"], ["calibration=0.5"]])
def test_other_forms_of_dpt_work_too(run, preset, options):
    config, options = preset("own"), [f"model_config.dpt.{option}" for option in options]
    before, after = (run(*options, f"training.max_updates={count}", config=config).weights for count in (0, 2))
    unchanged = [key for key in before if torch.equal(before[key], after[key])]
    assert unchanged == ["dpt.backbone.model.head.weight", "dpt.backbone.model.head.bias"]


def test_a_blank_that_cannot_see_the_image_is_warned_of(run, preset, capsys):
    run(config=preset("own", states="reader:0"))
    assert "the state of [MASK] at 'reader:0' does not change with the image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("visual_bert", {"states": "model.brt:0"}, "lacks. It has model.bert, model.bert.embeddings, "),
        ("own", {"states": "joiner.attention"}, "It has joiner.self_attn, "),
        ("own", {"states": "reader"}, "is no tensor: reader gives (tensor [1, "),
        ("own", {"states": "joiner:0"}, "is no tensor"),
        ("own", {"summary": "unused"}, "never calls it"),
        ("own", {"summary": "regions"}, "not a vector for a text"),
        ("own", {"text_start": 500}, "from text_start=500 on"),
        ("own", {"model": "onw"}, "Did you mean 'own'?"),
    ],
)
def test_a_wrong_option_says_what_there_is(run, preset, name, change, said):
    with pytest.raises(UserError, match=re.escape(said)):
        run(config=preset(name, **change))


@pytest.mark.parametrize(
    ("dataset", "reason"), [("vqa2", "only MMF builds this run"), ("dpt_zoo_vqa2", "has a backbone")]
)
def test_a_report_has_its_figures_and_no_pictures(run, preset, tmp_path, dataset, reason):
    saved = run(config=preset("own", dataset))
    mmf_dpt("report", saved.folder, "--examples", 2, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    wanted = [f"{saved.metrics['accuracy']:.2f}", "own (MMF)", "By first word", "No pictures: ", reason]
    assert ([text for text in wanted if text not in page], "attention" in page.partition("<article>")[2]) == ([], False)
    with pytest.raises(UserError, match="has a backbone that only MMF builds"):
        Answerer.load(saved.folder)


def test_gap_is_refused(run, preset):
    with pytest.raises(UserError, match="GAP refines attention"):
        run("model_config.dpt.gap.prior=uniform", config=preset("own"))


@pytest.fixture
def visual_bert(bert, zoo, tmp_path):
    """What a user of stock VisualBERT on stock vqa2 has."""
    model = {"bert_model_name": str(bert), **BERT, "visual_embedding_dim": 10, "losses": [{"type": "logit_bce"}]}
    model |= {"training_head_type": "classification", "num_labels": 9}
    text = {"tokenizer_config": {"type": str(bert), "params": {}}, "mask_probability": 0, "max_seq_length": 16}
    dataset = {"return_features_info": True, "max_features": 6}
    dataset["processors"] = {"text_processor": {"type": "bert_tokenizer", "params": text}}
    config = {"model": "visual_bert", "datasets": "vqa2", "run_type": "train_val", "env": {"data_dir": str(zoo)}}
    config |= {"model_config": {"visual_bert": model}, "dataset_config": {"vqa2": dataset}}
    config |= {"optimizer": {"type": "adam_w", "params": {"lr": 3e-3}}, "evaluation": {"metrics": ["vqa_accuracy"]}}
    return write(tmp_path / "visual_bert.yaml", {**config, "training": {**TRAINING, "max_updates": 150}})


def test_stock_visual_bert_trains_and_gains_dpt_from_the_manuals_lines(run, visual_bert, bert, tmp_path):
    result = forked("mmf_run", f"config={visual_bert}", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    upstream = Saved(tmp_path / "save")
    assert (upstream.metrics["accuracy"] > 70, upstream.metrics["vqa_accuracy"] > 70) == (True, True)

    manual = (Path(__file__).parents[2] / "docs/adapter.md").read_text()
    lines = re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "dpt.yaml").write_text(lines.replace("projects/visual_bert/configs/vqa2/defaults", "visual_bert"))
    options = [f"model_config.dpt.backbone.tokenizer={bert}", "training.precision=fp32"]
    options += [f"model_config.dpt.backbone.weights={upstream.folder / 'visual_bert_final.pth'}"]
    key = "model.bert.embeddings.projection.weight"
    untrained = run(*options, "training.max_updates=0", config=tmp_path / "dpt.yaml")
    assert torch.equal(untrained.weights[f"dpt.backbone.model.{key}"], upstream.weights[key])
    assert run(*options, "training.max_updates=60", config=tmp_path / "dpt.yaml").metrics["accuracy"] > 70


def test_weights_that_the_states_depend_on_must_be_in_the_checkpoint(run, preset, tmp_path):
    torch.save({"words.weight": torch.zeros(len(tiny.VOCABULARY), 32)}, tmp_path / "own.pth")
    with pytest.raises(UserError, match=r"Missing: regions\.weight") as error:
        run(config=preset("own", weights=str(tmp_path / "own.pth")))
    assert "head" not in str(error.value)


def test_mmfs_metric_is_the_same_with_any_batch_size_and_mmfs_trainer_runs_too(run, visual_bert):
    saved = run("training.max_updates=10", f"training.trainer={UPSTREAM_TRAINER}", config=visual_bert)
    scoring = ["run_type=val", f"checkpoint.resume_file={saved.folder / 'visual_bert_final.pth'}"]
    one, other = (run(*scoring, f"training.batch_size={size}", config=visual_bert) for size in (5, 29))
    assert one.metrics == other.metrics
    logged = re.findall(r"val/vqa2/vqa_accuracy: ([\d.]+)", (saved.folder / "train.log").read_text())[-1]
    assert float(logged) == pytest.approx(one.metrics["vqa_accuracy"] / 100, abs=1e-4)


def test_visual_berts_pretraining_head_is_tied_to_its_words(bert):
    from mmf.models.visual_bert import VisualBERT
    from omegaconf import OmegaConf

    from mmf_dpt.mmf_compat.configuration import Configuration, load_yaml

    Configuration()
    defaults = load_yaml(VisualBERT.config_path()).model_config.visual_bert
    (model := VisualBERT(OmegaConf.merge(defaults, {**BERT, "bert_model_name": str(bert)}))).build()
    assert model.model.cls.predictions.decoder.weight is model.model.bert.embeddings.word_embeddings.weight
