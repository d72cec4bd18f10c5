"""No lost work: checkpoints, stops and resumes."""

import errno
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from mmf_dpt import Answerer, UserError
from mmf_dpt.plugins.trainer.trainer import DptTrainer
from tests.support.runs import Saved

# An epoch is 7 updates.
COMMON = ["training.max_updates=9", "model_config.dpt.task=mlm", "model_config.dpt.backbone.dropout=0.2"]
RESUME = "checkpoint.resume=true"


@pytest.fixture
def stop(run, tmp_path):
    """Runs until a signal in the middle of the update `at`, and returns what is left."""

    def until(at, *options, by=signal.SIGTERM):
        update = DptTrainer.update

        def signalled(trainer, number, batches):
            if number + 1 == at:
                os.kill(os.getpid(), by)
            return update(trainer, number, batches)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match=str(128 + by)):
            patch.setattr(DptTrainer, "update", signalled)
            run(*options, save=tmp_path / "stopped")
        return Saved(tmp_path / "stopped")

    return until


def numbered(folder):
    return sorted(path.stem for path in folder.glob("models/*"))


@pytest.mark.parametrize(
    ("option", "by"), [("training.seed=0", signal.SIGINT), ("training.precision=fp16", signal.SIGTERM)]
)
def test_a_signal_saves_and_the_resumed_run_ends_on_the_same_weights(run, stop, option, by):
    stopped = stop(3, *COMMON, option, by=by)
    assert (stopped.checkpoint["num_updates"], signal.getsignal(signal.SIGTERM)) == (3, signal.SIG_DFL)
    resumed, whole = run(*COMMON, option, RESUME, save=stopped.folder), run(*COMMON, option)
    assert_close(resumed.weights, whole.weights, atol=0, rtol=0)
    scales = [saved.checkpoint["optimizer"].get("loss_scale") for saved in (resumed, whole)]
    assert (scales[0], bool(scales[0])) == (scales[1], "fp16" in option)
    assert not (stopped.folder / "earlier").exists()


def test_a_random_seed_is_resumed_too(run, stop):
    stopped = stop(3, *COMMON, "training.seed=null")
    whole = run(*COMMON, f"training.seed={stopped.checkpoint['config']['training']['seed']}")
    assert_close(run(*COMMON, "training.seed=null", RESUME, save=stopped.folder).weights, whole.weights, atol=0, rtol=0)


@pytest.mark.parametrize("at", [2, 5])
def test_a_stop_changes_neither_the_best_checkpoint_nor_the_patience(run, stop, at, outputs):
    """Nothing is learned, so the first validation, after update 2, stays the best."""
    options = [
        *COMMON,
        "dataset_config.dpt_gqa.held_out=0.25",
        "optimizer.params.lr=0",
        "training.evaluation_interval=2",
    ]
    options += ["training.early_stop.enabled=true", "training.early_stop.patience=4"]
    folder = run(*options, RESUME, save=stop(at, *options).folder).folder
    assert torch.load(folder / "best.ckpt")["num_updates"] == 2
    assert sum(batch.dataset_type == "train" for batch, _ in outputs) == 8


def test_a_save_that_breaks_off_spoils_no_file(run, tmp_path, monkeypatch):
    options, save = [*COMMON, "training.checkpoint_interval=2"], torch.save

    def break_off(content, file):
        if content["num_updates"] == 4 and (path := getattr(file, "name", file)).endswith("current.ckpt"):
            Path(path).write_bytes(b"PK")
            raise OSError(errno.ENOSPC, "write failed")
        save(content, file)

    with monkeypatch.context() as patch, pytest.raises(UserError, match=f"{tmp_path}: No space left"):
        patch.setattr(torch, "save", break_off)
        run(*options, save=tmp_path)
    assert (Saved(tmp_path).checkpoint["num_updates"], numbered(tmp_path)) == (2, ["model_2"])
    run(*options, RESUME, save=tmp_path)
    assert numbered(tmp_path) == ["model_6", "model_8", "model_9"]
    assert not (tmp_path / ".partial").exists()


def test_weights_that_are_not_finite_replace_no_checkpoint(run, tmp_path, monkeypatch):
    update = DptTrainer.update

    def diverging(trainer, number, batches):
        report = update(trainer, number, batches)
        if number == 3:
            next(weight for weight in trainer.model.parameters() if weight.requires_grad).data.fill_(torch.nan)
        return report

    monkeypatch.setattr(DptTrainer, "update", diverging)
    with pytest.raises(UserError, match="not finite at update 4"):
        run(*COMMON, "training.checkpoint_interval=2", save=tmp_path)
    assert Saved(tmp_path).checkpoint["num_updates"] == 2


def test_finite_weights_that_give_no_numbers_give_no_result(run, tmp_path):
    with pytest.raises(UserError, match="scores are not numbers"):
        run("training.max_updates=1", "training.lr_scheduler=false", "optimizer.params.lr=1e30", save=tmp_path)
    assert not (tmp_path / "metrics.json").exists()
    with pytest.raises(UserError, match="scores are not numbers"):
        Answerer.load(tmp_path)("n36", "Is it red?")


def test_a_validation_that_fails_loses_no_training(run, tmp_path, monkeypatch):
    monkeypatch.setattr(DptTrainer, "validation_metrics", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run("training.max_updates=3", "dataset_config.dpt_gqa.held_out=0.25", save=tmp_path)
    assert Saved(tmp_path).checkpoint["num_updates"] == 3


def test_one_state_takes_the_disk_once(run):
    folder = run("training.max_updates=2", "dataset_config.dpt_gqa.held_out=0.25").folder
    files = list(folder.rglob("*.ckpt"))
    assert (len(files), len({path.stat().st_ino for path in files})) == (3, 1)


def test_a_resumed_run_takes_another_learning_rate_and_says_so(run, stop, capsys):
    stopped = stop(3, *COMMON)
    before = {key: value for key, value in stopped.checkpoint["model"].items() if torch.is_tensor(value)}
    resumed = run(*COMMON, "optimizer.params.lr=0", RESUME, save=stopped.folder)
    assert "optimizer.params.lr was 0.003 and is 0" in capsys.readouterr().err
    assert_close(resumed.weights, before, atol=0, rtol=0)


def test_a_run_resumes_only_with_its_batch_and_its_questions(run, stop, own_gqa):
    options = [*COMMON, f"dataset_config.dpt_gqa.data_dir={own_gqa}"]
    folder = stop(3, *options).folder
    config = (folder / "config.yaml").read_text()
    with pytest.raises(UserError, match="update_frequency was 16 and is 48"):
        run(*options, "training.batch_size=48", RESUME, save=folder)
    path = own_gqa / "questions/train_balanced_questions.json"
    path.write_text(path.read_text().replace("What color", "What shade", 1))
    with pytest.raises(UserError, match="The train questions are not those"):
        run(*options, RESUME, save=folder)
    assert (folder / "config.yaml").read_text() == config
    halves = ["training.batch_size=8", "training.update_frequency=2"]
    assert run(*COMMON, *halves, RESUME, save=folder).checkpoint["num_updates"] == 9  # Its data has moved, too.


@pytest.mark.parametrize(("keep", "left"), [(0, []), (-1, ["model_1", "model_2", "model_3", "model_4"])])
def test_so_many_checkpoints_are_kept(run, keep, left):
    options = ["run_type=train", "training.max_updates=4", "training.checkpoint_interval=1"]
    saved = run(*options, f"checkpoint.max_to_keep={keep}")
    assert (numbered(saved.folder), saved.checkpoint["num_updates"]) == (left, 4)


def test_a_new_run_moves_the_earlier_one_aside_even_if_it_starts_from_it(run):
    folder = run("training.max_updates=2").folder
    names = ["dpt_final.pth", "current.ckpt", "models/model_2.ckpt", "config.yaml", "splits/testdev/metrics.json"]
    before = [(folder / name).read_bytes() for name in names]
    run("training.max_updates=1", f"checkpoint.resume_file={folder / 'dpt_final.pth'}", save=folder)
    run("training.max_updates=3", save=folder)
    run("run_type=test", RESUME, save=folder)
    assert [(folder / "earlier/1" / name).read_bytes() for name in names] == before
    assert [numbered(place) for place in (*sorted(folder.glob("earlier/*")), folder)] == [
        ["model_2"],
        ["model_1"],
        ["model_3"],
    ]


def test_a_run_that_counts_anew_has_a_best_checkpoint_of_its_own(run, trained, tmp_path):
    torch.save({**trained.checkpoint, "best_metric_value": 2.0, "best_iteration": 5}, tmp_path / "other.ckpt")
    options = [
        f"checkpoint.resume_file={tmp_path / 'other.ckpt'}",
        "checkpoint.reset.all=true",
        "training.max_updates=1",
    ]
    folder = run(*options, "dataset_config.dpt_gqa.held_out=0.25").folder
    assert torch.load(folder / "best.ckpt")["num_updates"] == 1


def test_prediction_goes_on_from_its_last_block_but_not_with_other_weights(
    run, trained, outputs, tmp_path, monkeypatch
):
    monkeypatch.setattr("mmf_dpt.plugins.trainer.inference.QUESTIONS_IN_A_STEP", 8)
    other, answer = run("training.max_updates=1").folder, DptTrainer._answer

    def predict(folder, blocks=4):
        """How many questions it answers."""

        def answer_so_many(*arguments):
            entries = answer(*arguments)
            if len(outputs) > blocks:
                raise KeyboardInterrupt
            return entries

        outputs.clear()
        monkeypatch.setattr(DptTrainer, "_answer", answer_so_many)
        with suppress(KeyboardInterrupt):
            run(f"checkpoint.resume_file={folder / 'dpt_final.pth'}", save=tmp_path / "save", predict=True)
        return sum(len(batch["row"]) for batch, _ in outputs)

    predict(trained.folder, blocks=2)
    assert not (tmp_path / "save/predictions.json").exists()
    assert (predict(other), predict(trained.folder)) == (29, 29 - 16)
    saved = Saved(tmp_path / "save")
    assert (saved.predictions, saved.metrics) == (trained.predictions, trained.metrics)
    assert not list(saved.folder.glob(".*.answers"))
