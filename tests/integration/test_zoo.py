"""MMF's dataset zoo: its own builders, and ours on the same files."""

import shutil
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest
import yaml

from mmf_dpt.data.datasets.imdb import read_imdb
from mmf_dpt.data.datasets.zoo import ZooVqa2
from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat.trainer import UPSTREAM_TRAINER
from tests.support import tiny
from tests.support.runs import main_only, serving
from tests.support.zoo import ANSWERS

STOCK = ["vqa2", "vizwiz", pytest.param("gqa", marks=main_only)]


@pytest.fixture
def run_on(run, zoo, weights, bert, grounder_config, tmp_path):
    def start(dataset, kind, *overrides, data_dir=zoo, **options):
        backbone = tiny.backbone_section(weights["vilt"] if kind == "vilt" else bert, kind)
        model = {"candidates": 3, "head_dropout": 0.0, "backbone": backbone, "gap": {"grounder": str(grounder_config)}}
        training = {"batch_size": 16, "max_updates": 2, "num_workers": 0, "precision": "fp32"}
        config = {"model": "dpt", "datasets": dataset, "model_config": {"dpt": model}, "training": training}
        config |= {"optimizer": {"params": {"lr": 3e-3}}, "env": {"data_dir": str(data_dir)}}
        (tmp_path / "zoo.yaml").write_text(yaml.safe_dump(config))
        return run(*overrides, config=tmp_path / "zoo.yaml", **options)

    return start


def official_accuracy(zoo, predictions):
    """Eight of ten people agree on each answer."""
    truths = [row["answer"] for row in read_imdb(zoo / "datasets/vqa2/defaults/annotations/imdb_val2014.npy")]
    answers = [list(entry.values())[1] for entry in predictions]
    return 100 * np.mean([truth == answer for truth, answer in zip(truths, answers, strict=True)])


@pytest.mark.parametrize("dataset", STOCK)
def test_dpt_learns_on_an_unchanged_builder(run_on, zoo, dataset):
    options = ["run_type=train_val", "training.max_updates=60", "evaluation.metrics=[dpt_accuracy,vqa_accuracy]"]
    saved = run_on(dataset, "uniter", *options)
    assert saved.metrics["accuracy"] == pytest.approx(official_accuracy(zoo, saved.predictions))
    assert saved.metrics["accuracy"] == pytest.approx(saved.metrics["vqa_accuracy"])
    assert (saved.metrics["questions"], saved.metrics["accuracy"] > 70) == (29, True)


@pytest.mark.parametrize("kind", ["vinvl", "updn"])
def test_it_predicts_every_unlabelled_question_and_never_unk(run_on, outputs, kind):
    saved = run_on("vqa2", kind, "model_config.dpt.candidates=100", "training.validate=false")
    assert len({entry["question_id"] for entry in saved.predictions}) == len(saved.predictions) == 18
    assert {tuple(sorted(row)) for _, output in outputs for row in output["candidates"].tolist()} == {(*range(1, 9),)}
    assert saved.checkpoint["model"]["_extra_state"]["answers"] == ANSWERS


def test_either_builder_gives_the_model_the_same_input(run_on, outputs):
    from mmf_dpt.plugins.datasets.upstream import model_inputs

    run_on("vqa2", "uniter", "run_type=val")
    theirs = model_inputs(outputs[0][0])
    outputs.clear()
    run_on("dpt_zoo_vqa2", "uniter", "run_type=test", "dataset_config.dpt_zoo_vqa2.min_answer_count=1")
    ours = outputs[0][0]["inputs"]
    for name in ("ids", "mask", "word_index", "output_positions"):
        assert getattr(theirs.prompts, name).tolist() == getattr(ours.prompts, name).tolist(), name
    for name in ("features", "boxes", "sizes", "mask"):
        assert getattr(theirs.images, name).tolist() == getattr(ours.images, name)[ours.prompts.image_index].tolist()


def test_dpt_trains_under_mmfs_own_trainer_on_its_own_builder(run_on):
    upstream = [f"training.trainer={UPSTREAM_TRAINER}", "evaluation.metrics=[vqa_accuracy]", "run_type=train_val"]
    saved = run_on("vqa2", "uniter", *upstream, "training.early_stop.criteria=total_loss", "training.num_workers=2")
    assert "val/vqa2/vqa_accuracy" in (saved.folder / "train.log").read_text()


@pytest.mark.parametrize(
    ("kind", "option", "said"),
    [("vilt", "run_type=val", "no photos"), ("updn", "model_config.dpt.gap.prior=grounder", "no priors")],
)
def test_what_an_unchanged_builder_lacks_is_named(run_on, kind, option, said):
    with pytest.raises(UserError, match=f"vqa2 loads {said}.*dpt_zoo_"):
        run_on("vqa2", kind, option)


@pytest.mark.parametrize(
    ("dataset", "kind", "first"),
    [
        ("vqa2", "vilt", ("question_id", 36000)),
        ("vqa2", "uniter", ("question_id", 36000)),
        ("vizwiz", "vinvl", ("image", "VizWiz_val_00000000.jpg")),
        ("gqa", "updn", ("questionId", "36000")),
    ],
)
def test_ours_add_photos_tags_and_priors(run_on, zoo, outputs, dataset, kind, first):
    saved = run_on(f"dpt_zoo_{dataset}", kind, "model_config.dpt.gap.prior=grounder")
    assert next(iter(saved.predictions[0].items())) == first
    assert saved.metrics["accuracy"] == pytest.approx(official_accuracy(zoo, saved.predictions))
    batch, _ = outputs[-1]
    assert (batch["inputs"].priors.boxes.any(), batch["inputs"].images.tags.ids.numel() > 0) == (True, kind != "vilt")


def test_tags_are_the_classes_without_the_background(zoo, gqa):
    [image] = ZooVqa2(zoo / "datasets").regions().read(["40"])
    assert image.tags == [tiny.THINGS[index] for index in np.load(gqa / "features/n40.npz")["objects_id"]]


def test_vqa_accuracy_gives_way_to_ours_where_answer_0_is_a_real_one(run_on):
    metrics = run_on("dpt_zoo_vqa2", "updn", "evaluation.metrics=[vqa_accuracy]").metrics
    assert ("accuracy" in metrics, "vqa_accuracy" in metrics) == (True, False)


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ([{"dataset_name": "x"}], "holds no questions"),
        ([{"image_id": 1, "question_id": 2}], "entry 1 of .* lacks 'question'"),
        ([{"image_id": 1, "call": print}], "only arrays and plain types"),
    ],
)
def test_a_bad_imdb_is_named(tmp_path, entries, said):
    np.save(tmp_path / "imdb.npy", np.array(entries))
    with pytest.raises(UserError, match=said):
        list(read_imdb(tmp_path / "imdb.npy"))


@pytest.mark.parametrize("dataset", ["vizwiz", "dpt_zoo_vizwiz"])
def test_the_zoo_is_downloaded_when_asked_and_only_then(run_on, zoo, tmp_path, dataset):
    served, data, kinds = tmp_path / "served", tmp_path / "data", ("annotations", "features", "extras")
    for folder in (served, data):
        folder.mkdir()
    for kind in kinds:
        with tarfile.open(served / f"{kind}.tar.gz", "w:gz") as archive:
            archive.add(zoo / "datasets/vizwiz/v2019" / kind, "extras" if kind == "extras" else ".")
    with serving(partial(SimpleHTTPRequestHandler, directory=served)) as address:
        resources = {kind: [{"url": f"{address}/{kind}.tar.gz", "file_name": f"{kind}.tar.gz"}] for kind in kinds}
        (tmp_path / "list.yaml").write_text(
            yaml.safe_dump({"vizwiz": {"v2019": {"version": "1", "resources": resources}}})
        )
        options = [dataset, "updn", f"env.dataset_zoo={tmp_path / 'list.yaml'}"]
        with pytest.raises((UserError, FileNotFoundError)):
            run_on(*options, data_dir=data)
        assert list(data.rglob("*.*")) == []
        assert run_on(*options, "env.download_datasets=true", data_dir=data).predictions
        shutil.rmtree(served)
        assert run_on(*options, "env.download_datasets=true", data_dir=data).predictions
