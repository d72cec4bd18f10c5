"""Both promises through the launcher: release 1's configs still run, and its checkpoints score and resume."""

import json
import shutil

import pytest
import torch
import yaml
from mmf.common.registry import registry
from omegaconf import OmegaConf

from mmf_dpt import Answerer
from mmf_dpt.launch.job import configure
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.mmf_compat.stored_configs import upgrade_config
from mmf_dpt.plugins.mmf_models.backbone import MmfBackboneOptions
from tests.support.release import FOLDER, RUNS, assert_gives_its_scores
from tests.support.runs import Saved

REGISTRY_NAMES = {
    "model": "dpt dpt_t5 dpt_grounder",
    "trainer": "dpt",
    "builder": "dpt_gqa dpt_vqa2 dpt_vqacp2 dpt_easy_vqa dpt_custom dpt_zoo_vqa2 dpt_zoo_vizwiz dpt_zoo_gqa "
    "dpt_declarations",
    "processor": "dpt_declarer dpt_prompt dpt_text",
    "transformer_head": "dpt_mlm dpt_mlm_tags dpt_mlm_pretrained dpt_classifier dpt_itm dpt_itm_pretrained",
    "loss": "dpt_mlm dpt_bce dpt_itm dpt_rubi dpt_prior",
    "metric": "dpt_accuracy dpt_mlm_accuracy dpt_binary dpt_open dpt_consistency dpt_validity dpt_plausibility "
    "dpt_distribution dpt_recall@1 dpt_recall@5 dpt_recall@10 dpt_attention dpt_bleu dpt_fallbacks",
    "scheduler": "dpt_fvcore",
}
EVERY_KEY = yaml.safe_load((FOLDER / "every_key.yaml").read_text())


@pytest.fixture(autouse=True)
def beside_its_inputs(monkeypatch):
    monkeypatch.chdir(FOLDER)
    monkeypatch.setitem(registry.mapping["state"], "config", None)


@pytest.mark.parametrize("name", [*RUNS, "grounder"])
def test_a_config_and_its_final_weights_give_the_same_predictions(run, name):
    folder = FOLDER / "runs" / name
    saved = run("run_type=test", f"checkpoint.resume_file={next(folder.glob('*.pth'))}", config=folder / "run.yaml")
    assert saved.predictions == json.loads((folder / "predictions.json").read_text())


def test_a_stopped_run_ends_on_the_scores_of_an_unbroken_one(run, tmp_path):
    folder = shutil.copytree(FOLDER / "runs/stopped", tmp_path / "stopped")
    run("checkpoint.resume=true", save=folder, config=folder / "run.yaml")
    assert (Saved(folder).checkpoint["num_updates"], (folder / "earlier").exists()) == (9, False)
    assert_gives_its_scores(Answerer.load(folder), "stopped")


def test_parts_of_a_checkpoint_are_found_under_their_old_names(run, tmp_path):
    weights = FOLDER / "runs/links/dpt_final.pth"
    mapping = {name: name for name in ("dpt.backbone", "dpt.mlm_head")}
    options = {"resume_file": str(weights), "resume_pretrained": True, "pretrained_state_mapping": mapping}
    config = {"includes": [str(FOLDER / "runs/links/run.yaml")], "checkpoint": options}
    (tmp_path / "parts.yaml").write_text(yaml.safe_dump(config))
    loaded = run("training.max_updates=0", "run_type=train", config=tmp_path / "parts.yaml").weights
    stored = torch.load(weights, weights_only=True)
    pairs = {
        "dpt.backbone.bert.encoder.last.fc1.weight": "dpt.backbone.bert.encoder.last.expand.weight",
        "dpt.scorer.mlm_head.output.weight": "dpt.mlm_head.output.weight",
        "dpt.scorer.itm_head.output.weight": "dpt.itm_head.output.weight",
    }
    assert [torch.equal(loaded[now], stored[then]) for now, then in pairs.items()] == [True, True, False]


def leaves(section, path=""):
    if not isinstance(section, dict) or not section:
        return {path}
    return {leaf for key, value in section.items() for leaf in leaves(value, f"{path}.{key}")}


@pytest.mark.parametrize("dataset", EVERY_KEY["dataset_config"])
def test_every_stable_key_is_still_an_option(dataset):
    model = "dpt_t5" if dataset == "dpt_declarations" else "dpt"
    today = OmegaConf.to_container(
        Configuration.of([f"model={model}", f"dataset={dataset}"]).get_config(), resolve=True
    )
    stable = {name: EVERY_KEY[name] for name in ("training", "checkpoint", "evaluation")}
    stable["model_config"] = {model: EVERY_KEY["model_config"][model]}
    upgrade_config(stored := OmegaConf.create(EVERY_KEY))  # As a run's config.yaml is, when it is read.
    stable["dataset_config"] = {dataset: OmegaConf.to_container(stored.dataset_config[dataset])}
    if model == "dpt":
        stable |= {name: EVERY_KEY[name] for name in ("sweep", "optimizer", "scheduler")}
    assert leaves(stable) - leaves(today) == set()


def test_the_config_that_sets_every_key_passes_its_checks():
    data = f"dataset_config.dpt_gqa.data_dir={FOLDER / 'inputs/gqa'}"
    config = configure(["config=every_key.yaml", data, "training.max_epochs=1"]).get_config()
    stable = EVERY_KEY["model_config"]["dpt"]
    assert {key: OmegaConf.to_container(config.model_config.dpt)[key] for key in stable} == stable
    adapter_keys = set(yaml.safe_load((FOLDER / "adapter_keys.yaml").read_text())) - {"type"}
    assert adapter_keys <= set(MmfBackboneOptions.__dataclass_fields__)


def test_every_stable_name_is_in_mmfs_registry():
    names = [(kind, name) for kind, listed in REGISTRY_NAMES.items() for name in listed.split()]
    assert [pair for pair in names if pair[1] not in registry.mapping[f"{pair[0]}_name_mapping"]] == []
