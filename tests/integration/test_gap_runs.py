"""GAP's stages, priors and switches, through the real launcher."""

import shutil

import pytest
import torch
from torch.testing import assert_close

from benchmarks.known_region import PRIORS, accuracy
from mmf_dpt.errors import UserError
from tests.support.runs import Saved, torchrun_like

GAP = "model_config.dpt.gap"


@pytest.fixture
def gap(grounder_config):
    return [f"{GAP}.prior=grounder", f"{GAP}.grounder={grounder_config}", "model_config.dpt.task=mlm"]


def stages(folder):
    """When each was finished."""
    return {path.parent.name: path.stat().st_mtime_ns for path in sorted(folder.glob("stages/*/finished"))}


def test_one_command_runs_the_stages_in_order_and_reuses_those_that_fit(run, gap, tmp_path, own_gqa):
    gap.append(f"dataset_config.dpt_gqa.data_dir={own_gqa}")
    weights, first = run(*gap, save=tmp_path).weights, stages(tmp_path)
    assert [name.split("-")[0] for name in sorted(first, key=first.get)] == ["grounder", "attention"]
    assert_close(run(*gap, save=tmp_path).weights, weights, atol=0, rtol=0)
    run(*gap, "training.max_epochs=2", save=tmp_path)
    assert stages(tmp_path) == first
    run(*gap, "optimizer.params.lr=0.001", save=tmp_path)
    assert [name.split("-")[0] for name in stages(tmp_path).keys() - first] == ["attention"]
    questions = own_gqa / "questions/train_balanced_questions.json"
    questions.write_text(questions.read_text().replace("What color", "What shade", 1))
    run(*gap, f"{GAP}.attention_epochs=0", save=tmp_path)
    assert [name.split("-")[0] for name in stages(tmp_path)] == ["attention"] * 2 + ["grounder"] * 2


def test_the_first_stage_moves_the_attention_to_the_prior_and_the_answers_start_from_it(run, gap, outputs):
    saved = run(*gap, f"{GAP}.attention_epochs=8", "training.max_epochs=0")
    divergences = torch.stack([output["divergence"] for _, output in outputs if "divergence" in output])
    assert divergences[-7:].mean() < divergences[:7].mean() / 2
    assert_close(saved.weights, Saved(next(saved.folder.glob("stages/attention-*"))).weights, atol=0, rtol=0)
    untrained, head = (
        run(*gap, f"{GAP}.attention_epochs=0", "training.max_epochs=0"),
        "dpt.scorer.mlm_head.output.weight",
    )
    assert torch.equal(saved.weights[head], untrained.weights[head])


def test_the_attention_stage_starts_from_the_parts_that_the_job_takes(run, gap, trained):
    parts = [f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}", "checkpoint.resume_pretrained=true"]
    parts.append("checkpoint.pretrained_state_mapping={dpt.backbone: dpt.backbone}")
    saved = run(*gap, *parts, "optimizer.params.lr=0", "run_type=train", "training.max_updates=1")
    backbone = {key: value for key, value in trained.weights.items() if key.startswith("dpt.backbone")}
    started_from = saved.weights
    assert_close({key: started_from[key] for key in backbone}, backbone, atol=0, rtol=0)


def test_the_grounder_sees_only_the_runs_own_training_questions(run, gap, capsys):
    run(*gap, "dataset_config.dpt_gqa.held_out=0.5", "dataset_config.dpt_gqa.fraction=0.5")
    lines = [line.split(";")[0] for line in capsys.readouterr().err.splitlines() if line.startswith("train:")]
    assert (len(lines), len(set(lines)), lines[0].split()[1]) == (3, 1, "27")


def test_a_checkpoint_brings_its_grounder_and_priors_come_from_the_cache(run, gap, monkeypatch):
    trained = run(*gap)
    shutil.rmtree(trained.folder / "stages")
    monkeypatch.delattr("mmf_dpt.gap.grounder.Grounder.ground")
    again = run(*gap, f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}", predict=True)
    assert (again.predictions, stages(again.folder)) == (trained.predictions, {})


def test_a_resumed_run_names_no_change_of_its_grounder(run, gap, capsys):
    stopped = run(*gap, f"{GAP}.attention_epochs=0", "training.max_updates=1")
    run(*gap, f"{GAP}.attention_epochs=0", "training.max_updates=2", "checkpoint.resume=true", save=stopped.folder)
    assert "Since the checkpoint: training.max_updates was 1 and is 2." in capsys.readouterr().err


def test_priors_have_their_marginals_and_follow_a_shuffled_image(run, gap, outputs):
    run(*gap, f"{GAP}.attention_epochs=0", "dataset_config.dpt_gqa.shuffle_images=true")
    for batch, _ in outputs:
        priors = batch["inputs"].priors
        assert_close((priors.words, priors.regions), (priors.joint.sum(2), priors.joint.sum(1)), atol=2e-3, rtol=0)
        images, own = batch["inputs"].images, batch["inputs"].prompts.image_index
        assert torch.equal(priors.boxes, images.boxes[own])
        has_phrase = priors.regions.any(1)
        assert torch.equal(priors.regions[has_phrase] > 0, images.mask[own][has_phrase])


def test_two_processes_share_the_stages_and_reach_the_weights_of_one(run, gap, config, grounder_config, tmp_path):
    own = tmp_path / "sgd.yaml"
    own.write_text(f"includes: [{grounder_config}]\noptimizer: {{type: SGD}}\n")
    options = [*gap, f"{GAP}.grounder={own}", "optimizer.type=SGD", "training.max_updates=3"]
    result = torchrun_like(2, f"config={config}", f"env.save_dir={tmp_path}", *options)
    assert result.stderr.count("Training for 3 updates on 2 x cpu") == 3, result.stderr
    assert_close(Saved(tmp_path).weights, run(*options).weights, atol=1e-5, rtol=0)


def test_a_grounder_of_other_features_is_refused(run, gap, grounder_config):
    other = run("dataset_config.dpt_gqa.detector=mine", config=grounder_config).folder
    with pytest.raises(UserError, match="size 10 from the detector 'mine', but the dataset's are"):
        run(*gap, f"{GAP}.grounder={other}")


def test_other_files_are_not_taken_for_a_grounder(run, gap, trained, config):
    wrong = {
        trained.folder: "no grounder at",
        trained.folder / "current.ckpt": "is not a grounder",
        config: "whose model",
    }
    for source, message in wrong.items():
        with pytest.raises(UserError, match=message):
            run(*gap, f"{GAP}.grounder={source}")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (f"{GAP}.form=product", "model_config.dpt.gap.form cannot be 'product'"),
        (f"{GAP}.gate=step", "per-step gate needs a backbone that reasons in several steps"),
        ("dataset_config.dpt_gqa.max_regions=0", "grounder needs regions"),
        ("dataset_config.dpt_gqa.fraction=0", "fraction must be above 0"),
    ],
)
def test_mistakes_are_named(run, gap, mistake, message):
    with pytest.raises(UserError, match=message):
        run(*gap, mistake)


def test_rubi_masks_the_loss_but_not_the_answers(run, outputs):
    run("model_config.dpt.task=baseline", "model_config.dpt.rubi=true")
    for _, output in outputs:
        assert not torch.allclose(output["mlm_logits"].softmax(1), output["scores"], atol=1e-4)
        assert torch.equal(output["answer"], output["scores"].argmax(1))
    assert {key.split("/")[-1] for key in outputs[0][1]["losses"]} == {"dpt_mlm", "dpt_rubi"}


def test_val_is_scored_each_epoch_or_picks_nothing(run, capsys):
    options = [
        "dataset_config.dpt_gqa.splits={train: [train], val: [val]}",
        "training.max_epochs=2",
        "run_type=train_val",
    ]
    picked = run(*options, "training.evaluation_interval=null", "evaluation.metrics=[dpt_accuracy,dpt_attention]")
    assert [line.split(",")[0] for line in capsys.readouterr().err.splitlines() if line.startswith("Update")] == [
        "Update 6",
        "Update 12",
    ]
    assert 0 <= picked.metrics["attention"] <= 100
    kept = run(*options, "training.evaluation_interval=1", "training.validate=false")
    assert (kept.metrics["split"], (kept.folder / "best.ckpt").exists()) == ("val", False)


@pytest.mark.parametrize("kind", ["updn", "mac", "ban"])
def test_a_true_prior_beats_none_and_a_uniform_one_when_examples_are_few(kind, tmp_path):
    none, uniform, true = (accuracy(kind, prior, 0, tmp_path) for prior in PRIORS)
    assert true >= max(none, uniform) + 10
