"""Whole runs through MMF's launcher, on a tiny GQA."""

import json
import shutil

import pytest
import torch
from mmf.common.registry import registry
from torch.testing import assert_close

from mmf_dpt.dpt.model import TEXTS_IN_A_PASS
from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat.trainer import UPSTREAM_TRAINER
from mmf_dpt.plugins.trainer import trainer
from mmf_dpt.plugins.trainer.trainer import DptTrainer
from tests.support.runs import Saved, features_by_question
from tests.support.tiny import convert_to_hdf5

DATA, MODEL = "dataset_config.dpt_gqa", "model_config.dpt"


def scoring(saved):
    return ["run_type=test", f"checkpoint.resume_file={saved.folder / 'dpt_final.pth'}"]


def truths(gqa):
    questions = json.loads((gqa / "questions/testdev_balanced_questions.json").read_text())
    return {question_id: record["answer"] for question_id, record in questions.items()}


def test_it_learns_and_leaves_the_two_files(trained, gqa):
    assert [row["questionId"] for row in trained.predictions] == list(truths(gqa))
    hits = sum(row["prediction"] == truths(gqa)[row["questionId"]] for row in trained.predictions)
    metrics = trained.metrics
    assert (metrics["split"], metrics["questions"], metrics["accuracy"]) == ("testdev", 29, pytest.approx(hits / 0.29))
    assert metrics["accuracy"] > 90


def test_it_uses_the_image(run, trained):
    metrics = run(*scoring(trained), f"{DATA}.shuffle_images=true").metrics
    assert metrics["split"] == "testdev_shuffled"
    assert metrics["accuracy"] < 70


def test_scoring_another_split_loses_no_result(run, trained, tmp_path, capsys):
    saved = run(*scoring(trained))
    run(*scoring(trained), f"{DATA}.splits.test=val", save=saved.folder)
    assert (saved.metrics["split"], Saved(saved.folder / "splits/testdev").metrics) == ("val", trained.metrics)
    assert capsys.readouterr().err.count("val is in splits.train too") == 1
    run(*scoring(trained), f"env.report_dir={tmp_path / 'reports'}", predict=True)
    assert Saved(tmp_path / "reports").predictions == trained.predictions


def test_the_laptop_config_learns_from_tags_alone(run, config, tmp_path):
    (tmp_path / "cpu.yaml").write_text(config.read_text().replace("gqa.yaml", "gqa_cpu.yaml"))
    saved = run(f"config={tmp_path / 'cpu.yaml'}", f"{MODEL}.backbone.feature_scale=0", "training.max_epochs=10")
    assert saved.metrics["accuracy"] > 85


def test_official_hdf5_features_train_without_tags(run, config, own_gqa, tmp_path):
    convert_to_hdf5(own_gqa)
    (tmp_path / "cpu.yaml").write_text(config.read_text().replace("gqa.yaml", "gqa_cpu.yaml"))
    for path in (config, tmp_path / "cpu.yaml"):
        settings = [f"{DATA}.data_dir={own_gqa}", f"{MODEL}.backbone.feature_scale=1", "training.max_epochs=20"]
        assert run(f"config={path}", *settings).metrics["accuracy"] > 70


def test_scores_do_not_depend_on_batches_or_workers(run, trained):
    again = run(*scoring(trained), "training.batch_size=5", "training.num_workers=2")
    assert again.predictions == trained.predictions


def test_equation_11(run, outputs, monkeypatch):
    totals, extract = [], trainer._total_loss
    monkeypatch.setattr(trainer, "_total_loss", lambda *args: totals.append(extract(*args)) or totals[-1])
    run("training.max_updates=1", "run_type=train")
    [(batch, output)] = outputs
    label = batch["targets"].argmax(1)
    p1 = output["mlm_logits"].softmax(1)[range(16), label]
    p2, y = output["itm_logits"].sigmoid(), output["candidates"] == label[:, None]
    assert_close(totals[0], -p1.log().mean() - torch.where(y, p2, 1 - p2).log().mean())


@pytest.mark.parametrize(
    ("overrides", "updates"),
    [
        (["training.max_updates=3"], 3),
        (["training.max_updates=7"], 7),  # 108 questions make 7 batches of 16.
        (["training.max_updates=9"], 9),  # More than the config's one epoch.
        (["training.max_epochs=2", "training.update_frequency=2"], 8),
        (["training.max_epochs=2", "training.max_updates=3"], 3),
    ],
)
def test_it_makes_exactly_the_updates_asked_for(run, overrides, updates):
    checkpoint = run("run_type=train", *overrides).checkpoint
    assert {state["step"].item() for state in checkpoint["optimizer"]["state"].values()} == {updates}


@pytest.mark.parametrize(("optimizer", "fused"), [("AdamW", True), ("SGD", True), ("Adamax", None)])
def test_the_optimizer_is_fused_where_it_can_be_and_spares_biases(run, optimizer, fused):
    saved = run(
        "run_type=train", "training.max_updates=1", f"optimizer.type={optimizer}", "optimizer.params.weight_decay=0.05"
    )
    groups = saved.checkpoint["optimizer"]["param_groups"]
    assert {(group.get("fused"), group["weight_decay"]) for group in groups} == {(fused, 0.05), (fused, 0)}


def test_the_schedule_is_in_step(run, monkeypatch):
    rates, update = [], DptTrainer.update

    def recording(trainer, *args):
        rates.append(sorted({group["lr"] for group in trainer.optimizer.param_groups}))
        return update(trainer, *args)

    monkeypatch.setattr(DptTrainer, "update", recording)
    run("run_type=train", "training.max_updates=4", "optimizer.params.lr=0.004", f"{MODEL}.head_lr_factor=2")
    assert rates == [pytest.approx([rate, 2 * rate]) for rate in (0.004, 0.003, 0.002, 0.001)]


def test_accumulation_equals_one_large_batch(run):
    """Adam's large epsilon keeps it from magnifying rounding errors. The seventh batch is short."""
    common = ["run_type=train", f"{MODEL}.training_candidates=1", "optimizer.params.eps=1e-3"]
    parts = run(*common, "training.batch_size=2", "training.update_frequency=8")
    assert_close(parts.weights, run(*common).weights, atol=1e-5, rtol=0)


def test_reranking_in_several_passes_learns_the_same(run, monkeypatch):
    weights = []
    for texts in (5, 1000):
        monkeypatch.setitem(TEXTS_IN_A_PASS, "cpu", texts)
        weights.append(run("run_type=train", "training.max_updates=2", "optimizer.type=SGD").weights)
    assert_close(*weights, atol=1e-6, rtol=0)


def test_a_resumed_run_ends_on_the_same_weights(run):
    common = ["run_type=train", "training.max_updates=9", f"{MODEL}.backbone.dropout=0.2", "training.seed=0"]
    whole = run(*common, "training.checkpoint_interval=4")
    resumed = run(*common, f"checkpoint.resume_file={whole.folder / 'models/model_4.ckpt'}")
    assert_close(resumed.weights, whole.weights, atol=0, rtol=0)
    assert_close(run(*common).weights, whole.weights, atol=0, rtol=0)


@pytest.mark.parametrize(("task", "inputs"), [("mlm", 2), ("baseline", 1)])
def test_the_simpler_tasks(run, outputs, task, inputs):
    saved = run(f"{MODEL}.task={task}", "training.max_epochs=15")
    assert saved.metrics["accuracy"] > 90
    assert saved.weights["dpt.scorer.mlm_head.hidden.0.weight"].shape == (32, 32 * inputs)
    batch, output = outputs[0]
    assert "itm_logits" not in output
    assert (batch["inputs"].prompts.ids == 4).any() == (task == "mlm"), "only DPT's prompt has a [MASK]"


def test_itm_trains_on_a_sample_and_answers_with_all(run, outputs):
    run("training.max_updates=1", f"{MODEL}.candidates=5", f"{MODEL}.training_candidates=2")
    assert [output["itm_logits"].shape for _, output in outputs] == [(16, 2), (16, 5), (13, 5)]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_keeps_the_answers_and_trains(run, trained, precision):
    assert run(*scoring(trained), f"training.precision={precision}").predictions == trained.predictions
    mixed, plain = (run("run_type=train", f"training.precision={name}").weights for name in (precision, "fp32"))
    difference = max((mixed[key] - plain[key]).abs().max() for key in plain)
    assert 0 < difference < 0.05


def test_held_out_images_pick_the_checkpoint(run, outputs):
    saved = run(f"{DATA}.held_out=0.25", "training.evaluation_interval=2", "run_type=train_val")
    assert (saved.metrics["split"], saved.metrics["questions"]) == ("held_out", 27)
    best = torch.load(saved.folder / "best.ckpt")
    assert saved.metrics["accuracy"] == pytest.approx(100 * best["best_metric_value"])
    seen = {role: set() for role in ("train", "val")}
    for batch, _ in outputs:
        seen[batch.dataset_type].update(tuple(features.tolist()) for features in batch["inputs"].images.features[:, 0])
    assert (len(seen["train"]), len(seen["val"]), seen["train"] & seen["val"]) == (27, 9, set())


def test_an_earlier_runs_best_checkpoint_is_not_restored(run, trained, tmp_path):
    (tmp_path / "used").mkdir()
    shutil.copy(trained.folder / "current.ckpt", tmp_path / "used/best.ckpt")
    assert_close(run(save=tmp_path / "used").weights, run().weights)


def test_a_checkpoint_brings_its_answers_and_predicts_an_unlabelled_split(run, trained, own_gqa):
    questions = json.loads((own_gqa / "questions/testdev_balanced_questions.json").read_text())
    shutil.rmtree(own_gqa / "questions")
    unlabelled = {key: {"imageId": q["imageId"], "question": q["question"]} for key, q in questions.items()}
    (own_gqa / "submission_all_questions.json").write_text(json.dumps(unlabelled))
    saved = run(scoring(trained)[1], f"{DATA}.data_dir={own_gqa}", f"{DATA}.splits.test=submission_all", predict=True)
    assert saved.predictions == trained.predictions
    assert not (saved.folder / "metrics.json").exists()


def test_a_given_answer_list_is_kept_and_unlisted_answers_are_misses(run, gqa, tmp_path):
    (tmp_path / "answers.txt").write_text("no\n")
    saved = run(f"{DATA}.answers={tmp_path / 'answers.txt'}")
    extra = torch.load(saved.folder / "dpt_final.pth", weights_only=True)["_extra_state"]
    documented = {"format_version": 3, "answers": ["no"], "config": saved.checkpoint["config"]}
    assert {key: extra[key] for key in documented} == documented
    assert saved.metrics["accuracy"] == pytest.approx(list(truths(gqa).values()).count("no") / 0.29)


def test_a_reordered_answer_list_is_refused(run, trained, tmp_path):
    (tmp_path / "answers.json").write_text(json.dumps(trained.checkpoint["model"]["_extra_state"]["answers"][::-1]))
    with pytest.raises(UserError, match="Their order differs"):
        run(*scoring(trained), f"{DATA}.answers={tmp_path / 'answers.json'}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dpt.scorer.itm_head.output.bias": None}, r"Missing: dpt\.scorer\.itm_head\.output\.bias"),
        (
            {"dpt.scorer.mlm_head.output.bias": torch.zeros(2)},
            r"dpt\.scorer\.mlm_head\.output\.bias is \[2\], not \[8\]",
        ),
        ({"dpt.other": torch.zeros(2)}, r"model lacks: dpt\.other"),
        ({"_extra_state": None}, "not a checkpoint of mmf-dpt"),
        ({"_extra_state": {"format_version": 4}}, "needs a newer mmf-dpt"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(run, trained, tmp_path, changes, message):
    state = {**trained.checkpoint["model"], **changes}
    torch.save({key: value for key, value in state.items() if value is not None}, tmp_path / "changed.pth")
    with pytest.raises(UserError, match=message):
        run("run_type=test", f"checkpoint.resume_file={tmp_path / 'changed.pth'}")


def test_a_missing_image_stops_the_run_before_training(run, own_gqa, outputs):
    (own_gqa / "features/n40.npz").unlink()
    with pytest.raises(UserError, match="no regions for these images: n40"):
        run(f"{DATA}.data_dir={own_gqa}")
    assert outputs == []


def test_limits_on_regions_and_scored_questions(run, outputs):
    saved = run("training.max_updates=1", f"{DATA}.max_regions=2", f"{DATA}.max_scored=4")
    assert [features_by_question(batch).shape[:2] for batch, _ in outputs] == [(16, 2), (4, 2)]
    assert saved.metrics["questions"] == 4


def test_a_diverging_run_stops(run):
    with pytest.raises(UserError, match="The loss is nan"):
        run("optimizer.params.lr=1e30")


def test_dpt_trains_under_mmfs_own_trainer(run, monkeypatch):
    monkeypatch.setattr(DptTrainer, "__init__", lambda *_: pytest.fail("Our trainer was used."))
    monkeypatch.setattr(torch.autograd, "set_detect_anomaly", lambda _: None)  # It makes an update five times as slow.
    upstream = [f"training.trainer={UPSTREAM_TRAINER}", "training.max_epochs=null", "training.max_updates=120"]
    saved = run(*upstream, f"{DATA}.splits.train=train", f"{DATA}.splits.val=val", "training.evaluation_interval=200")
    log = (saved.folder / "train.log").read_text()
    assert "train/dpt_gqa/dpt_mlm" in log
    assert "train/dpt_gqa/dpt_itm" in log
    assert float(log.split("test/dpt_gqa/dpt_accuracy: ")[1][:6]) > 0.9


def test_the_processors_work_on_single_items(trained):
    params = trained.checkpoint["config"]["model_config"]["dpt"]
    item = registry.get_processor_class("dpt_declarer")({})({"text": "What color is it?"})
    assert item == {"text": "What color is it?", "declaration": "it is [MASK]."}
    fields = registry.get_processor_class("dpt_prompt")(params)(item)
    assert (len(fields["input_ids"]), fields["input_ids"][fields["blank"]].item()) == (13, 4)
