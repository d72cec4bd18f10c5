"""MMF's plain models on our datasets, and from runs with and without DPT to a paper's table."""

import csv
import io
import json
import shutil

import pytest
import torch
import yaml

from mmf_dpt import UserError
from tests.support.mmf_configs import model_sizes
from tests.support.runs import Saved, main_only, mmf_dpt, run_here

STOCK = "projects/visual_bert/configs/vqa2/defaults.yaml"


@pytest.fixture
def plain(bert, vit, gqa, vqa, data, tmp_path):
    """A config that names a model of MMF's and one of our datasets, and little else."""

    def make(model="visual_bert", dataset="dpt_gqa", includes=(), **sections):
        options = {"data_dir": str({"dpt_gqa": gqa, "dpt_vqa2": vqa, "dpt_custom": data}[dataset])}
        config = {"includes": list(includes), "model": model, "datasets": dataset}
        config["model_config"] = {model: model_sizes(model, bert, vit)}
        config["dataset_config"] = {dataset: {**options, "min_answer_count": 1}}
        config["optimizer"] = {"params": {"lr": 3e-3}}
        config["training"] = {"batch_size": 16, "max_updates": 2, "num_workers": 0, "precision": "fp32", "seed": 1}
        path = tmp_path / f"{model}.yaml"
        path.write_text(yaml.safe_dump(config | sections))
        return path

    return make


@pytest.mark.parametrize("dataset", ["dpt_gqa", "dpt_vqa2", "dpt_custom"])
def test_the_plain_model_has_the_datasets_answers_and_a_report(run, plain, gqa, data, tmp_path, dataset):
    shutil.copytree(gqa / "features", data / "features", dirs_exist_ok=True)
    saved = run(config=plain(dataset=dataset, includes=[STOCK]))
    answers = json.loads((saved.folder / "answer_list.json").read_text())
    assert len(saved.weights["model.classifier.1.bias"]) == len(answers) < 20
    [result] = json.loads(mmf_dpt("compare", saved.folder, "--json"))["results"]
    assert result["accuracy"] == pytest.approx(saved.metrics["accuracy"], abs=0.01)
    mmf_dpt("report", saved.folder, "-o", tmp_path / "report.html")
    assert "visual_bert" in (tmp_path / "report.html").read_text()


def test_it_learns_from_the_image_and_keeps_its_answers_when_the_data_changes(run, plain, own_gqa):
    arguments = [f"dataset_config.dpt_gqa.data_dir={own_gqa}"]
    saved = run(*arguments, "training.max_updates=200", config=plain())
    assert saved.metrics["accuracy"] > 70
    train = own_gqa / "questions/train_balanced_questions.json"
    train.write_text(train.read_text().replace('"answer": "no"', '"answer": "red"'))
    weights = saved.folder / "visual_bert_final.pth"
    again = run(*arguments, "run_type=test", f"checkpoint.resume_file={weights}", config=plain())
    assert again.predictions == saved.predictions
    (saved.folder / "answer_list.json").unlink()
    with pytest.raises(UserError, match="does not say which answers"):
        run(*arguments, "run_type=test", f"checkpoint.resume_file={weights}", config=plain())


@pytest.mark.parametrize(
    "model",
    [
        "vilbert",
        "mmbt",
        *(pytest.param(name, marks=main_only) for name in ("lxmert", "uniter", "vinvl", "vilt", "mmf_transformer")),
    ],
)
@pytest.mark.parametrize("with_dpt", [False, True], ids=["plain", "dpt"])
def test_each_model_with_a_preset_learns_from_the_image(run, plain, capsys, model, with_dpt):
    """Without the image, about half of the answers can be right."""
    config = yaml.safe_load((path := plain(model)).read_text())
    own = config["model_config"][model]
    if model == "mmbt":
        own |= {"direct_features_input": True, "modal_hidden_size": 10}
        own["modal_encoder"] = {"type": "default", "params": {"in_dim": 10}}
    if model == "mmf_transformer":
        text = {"type": "text", "key": "text", "segment_id": 0}
        own["modalities"] = [text, {"type": "image", "key": "image", "embedding_dim": 10, "segment_id": 1}]
        own["heads"] = [{"type": "mlp", "hidden_size": 32, "num_labels": 2}]
        config["model_config"]["dpt"] = {"backbone": {"photo_size": None}}
    if model == "vilt":
        own["heads"] = {"test": [{"type": "mlp", "in_dim": 32, "hidden_size": 32, "num_labels": 2, "loss": "test_mlp"}]}
    if with_dpt or "dpt" in config["model_config"]:
        config["includes"] = [f"configs/adapters/{model}.yaml"]
    path.write_text(yaml.safe_dump(config | {"model": "dpt" if with_dpt else model}))
    options = ["model_config.dpt.task=mlm", "model_config.dpt.head_dropout=0"] if with_dpt else []
    saved = run(f"training.max_updates={80 if with_dpt else 200}", *options, config=path)
    assert (saved.metrics["accuracy"] > 70, "does not change" in capsys.readouterr().err) == (True, False)


def test_a_sweep_runs_a_model_with_and_without_dpt(plain, tmp_path, monkeypatch):
    def in_this_process(command, **_):
        run_here(command[3:])
        return type("Process", (), {"returncode": 0})

    monkeypatch.setattr("mmf_dpt.launch.sweep.subprocess.run", in_this_process)
    config = plain(includes=[STOCK, "configs/adapters/visual_bert.yaml"])
    folder = tmp_path / "sweep"
    own_rate = "sweep.changes.without_dpt.optimizer.params.lr=0.001"
    mmf_dpt("sweep", f"config={config}", "model=dpt", f"env.save_dir={folder}", "sweep.seeds=[1,2]", own_rate)
    configs = [Saved(folder / name).checkpoint["config"] for name in ("without_dpt_seed2", "dpt_seed2")]
    seen = [(each["model"], each["training"]["seed"], each["optimizer"]["params"]["lr"]) for each in configs]
    assert seen == [("visual_bert", 2, 0.001), ("dpt", 2, 0.003)]
    rows = list(csv.DictReader(io.StringIO((folder / "gains.csv").read_text())))
    assert [(row["run"], row["seeds"]) for row in rows] == [("without_dpt", "2"), ("dpt", "2")]
    assert (folder / "gains.tex").read_text() == mmf_dpt("compare", folder, "--format", "latex")


def test_with_dpt_the_models_weights_keep_their_rate_and_decay(run, plain):
    config = plain(includes=[STOCK, "configs/adapters/visual_bert.yaml"])
    option = "model_config.visual_bert.finetune_lr_multiplier=0.5"
    without, with_dpt = (
        run(option, f"model={model}", config=config).checkpoint["optimizer"]["param_groups"]
        for model in ("visual_bert", "dpt")
    )
    assert [group["weight_decay"] for group in without[:2]] == [0.01, 0]
    assert with_dpt[: len(without)] == without


def test_mmfs_mapping_of_pretrained_weights_leads_into_the_model(run, plain):
    config = plain(includes=[STOCK, "configs/adapters/visual_bert.yaml"])
    source = run("training.seed=5", config=config)
    start = [f"checkpoint.resume_file={source.folder}/visual_bert_final.pth", "checkpoint.resume_pretrained=true"]
    started = run("model=dpt", "training.max_updates=0", *start, config=config)
    key = "model.bert.embeddings.projection.weight"
    assert torch.equal(started.weights[f"dpt.backbone.model.{key}"], source.weights[key])


def test_only_runs_that_differ_in_their_seed_alone_are_pooled(run, own_gqa):
    data = f"dataset_config.dpt_gqa.data_dir={own_gqa}"
    runs = [run(data, "training.seed=1", "run_type=test"), run(data, "training.seed=2")]
    runs += [
        run(data, "training.seed=3", "evaluation.examples=1"),
        run(data, "training.seed=4", "training.max_epochs=2"),
    ]
    train = own_gqa / "questions/train_balanced_questions.json"
    train.write_text(train.read_text().replace("Is it red?", "Is it big?"))
    runs.append(run(data, "training.seed=5"))
    results = json.loads(mmf_dpt("compare", *(saved.folder for saved in runs), "--json"))["results"]
    assert [result["runs"] for result in results] == [["run0"], ["run1", "run2"], ["run3"], ["run4"]]
    assert (results[0]["gain"], results[0]["gain_interval"]) == (0, None)


def test_a_runs_name_stays_text_in_each_format(trained, tmp_path):
    names = ["=a_b & 5% #1", "[x]|<b>\\input{y}"]
    folders = [shutil.copytree(trained.folder, tmp_path / name) for name in names]
    tables = {form: mmf_dpt("compare", *folders, "--format", form) for form in ("markdown", "csv", "latex")}
    assert [row[0] for row in csv.reader(io.StringIO(tables["csv"]))] == ["run", f"'{names[0]}", names[1]]
    assert r"| \[x\]\|\<b\>\\input{y} | 1 |" in tables["markdown"]
    assert r"=a\_b \& 5\% \#1 & 1 &" in tables["latex"]
    assert r"{[}x{]}\textbar{}\textless{}b\textgreater{}\textbackslash{}input\{y\} &" in tables["latex"]
    assert "and not over seeds" in tables["markdown"]
