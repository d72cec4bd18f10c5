"""Every config that the MMF in use ships for answering, unchanged and with DPT by one include. Only sizes change."""

import pytest
import torch
import torchvision
import yaml
from omegaconf import OmegaConf

from mmf_dpt import UserError
from mmf_dpt.launch.job import configure, read_configuration
from mmf_dpt.launch.stages import isolated_mmf_state
from tests.support.mmf_configs import REGIONS, link_files, shipped_configs, write_tiny_config
from tests.support.zoo import pool_coco, write_zoo

# It sets the files alone, and goes after its folder's defaults.yaml.
FRAGMENT = "projects/visual_bert/configs/vizwiz/train_val.yaml"
# These cannot train in MMF either, for the reason that the error gives.
BROKEN = {
    "projects/mmbt/configs/vqa2/with_raw_images.yaml": "There is no config file .*defaults.yaml",
    "projects/visual_bert/configs/vqa2/with_raw_images.yaml": "reads region features, but",
}
CONFIGS = [entry for entry in shipped_configs() if entry[0] not in BROKEN]


@pytest.fixture(scope="module")
def even_zoo(gqa, tmp_path_factory):
    return pool_coco(write_zoo(tmp_path_factory.mktemp("zoo"), gqa, REGIONS))


@pytest.fixture(autouse=True)
def shallow_resnet(monkeypatch):
    blocks = (torchvision.models.resnet.Bottleneck, [1, 1, 1, 1])
    monkeypatch.setattr(torchvision.models, "resnet152", lambda **_: torchvision.models.ResNet(*blocks))


def includes_of(name):
    return [name.replace("train_val", "defaults"), name] if name == FRAGMENT else [name]


def write(path, includes):
    path.write_text(yaml.safe_dump({"includes": [str(include) for include in includes]}))
    return path


def whole(*arguments, checked=False):
    with isolated_mmf_state():
        return (configure if checked else read_configuration)(list(map(str, arguments))).get_config()


def test_the_host_has_such_configs():
    assert ("projects/visual_bert/configs/vqa2/defaults.yaml", "visual_bert", "vqa2") in CONFIGS
    assert len(CONFIGS) >= 7


@pytest.mark.parametrize(("name", "model", "dataset"), CONFIGS)
def test_dpt_changes_nothing_of_how_it_trains(tmp_path, name, model, dataset):
    plain = write(tmp_path / "plain.yaml", includes_of(name))
    with_dpt = write(tmp_path / "dpt.yaml", [*includes_of(name), f"configs/adapters/{model}.yaml"])
    configs = [
        whole(f"config={plain}", f"model={model}", f"dataset={dataset}", checked=True),
        whole(f"config={with_dpt}", f"dataset={dataset}", checked=True),
    ]
    assert [config.model for config in configs] == [model, "dpt"]
    for config in configs:
        config.training.find_unused_parameters = None  # The model's own head rests under DPT.
    for section in ("optimizer", "scheduler", "training", "evaluation", f"model_config.{model}"):
        without, with_it = (OmegaConf.to_container(OmegaConf.select(each, section), resolve=True) for each in configs)
        assert with_it == without, section


@pytest.fixture
def tiny_config(bert, vit, even_zoo, tmp_path):
    """The arguments of a tiny run of one of MMF's configs."""

    def make(name, model, dataset, with_dpt):
        includes = includes_of(name)
        stock = whole(f"config={write(tmp_path / 'stock.yaml', includes)}", f"model={model}", f"dataset={dataset}")
        link_files(stock, even_zoo, tmp_path / "data")
        path = write_tiny_config(tmp_path / "tiny.yaml", stock, includes, bert, vit)
        if with_dpt:
            path = write(tmp_path / "dpt.yaml", [path, f"configs/adapters/{model}.yaml"])
        named = [] if with_dpt else [f"model={model}"]
        return path, [*named, f"dataset={dataset}", f"env.data_dir={tmp_path / 'data'}"]

    return make


@pytest.mark.parametrize("with_dpt", [False, True], ids=["plain", "dpt"])
@pytest.mark.parametrize(("name", "model", "dataset"), CONFIGS)
def test_it_trains_resumes_and_predicts(run, tiny_config, tmp_path, name, model, dataset, with_dpt):
    config, arguments = tiny_config(name, model, dataset, with_dpt)
    if model == "vinvl":
        (labels := tmp_path / "labels.json").write_text("{}")
        arguments.append("dataset=vinvl")
    if model == "vinvl" and not with_dpt:  # It takes its loss from a field `labels`, which no dataset of MMF's gives.
        arguments += [f"dataset_config.vinvl.label_map={labels}", "model_config.vinvl.img_feature_dim=10"]
        arguments.append("dataset_config.vqa2.return_features_info=true")
        with pytest.raises(AssertionError, match="empty loss dict"):
            run(*arguments, config=config)
        return
    saved = run(*arguments, "run_type=train", "training.validate=false", config=config)
    before = saved.weights
    arguments += ["checkpoint.resume=true", "training.max_updates=3"]
    run(*arguments, "run_type=train_val", save=saved.folder, config=config)
    assert (saved.checkpoint["num_updates"], saved.metrics["questions"]) == (3, 29)
    assert {"accuracy", "accuracy_interval"} <= set(saved.metrics)
    assert any(not torch.equal(before[key], value) for key, value in saved.weights.items())
    run(*arguments, save=saved.folder, predict=True, config=config)
    assert len(type(saved)(saved.folder / "splits/test").predictions) == 18


@pytest.mark.parametrize("with_dpt", [False, True], ids=["plain", "dpt"])
@pytest.mark.parametrize(("name", "model", "dataset"), [entry for entry in shipped_configs() if entry[0] in BROKEN])
def test_a_config_that_is_broken_in_mmf_says_why(run, tiny_config, name, model, dataset, with_dpt):
    with pytest.raises(UserError, match=BROKEN[name]):
        config, arguments = tiny_config(name, model, dataset, with_dpt)
        run(*arguments, config=config)
