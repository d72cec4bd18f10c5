"""Few shots, and the sweep that makes the paper's figure 4."""

import json
from statistics import stdev

import pytest
import yaml
from PIL import Image
from typer.testing import CliRunner

from mmf_dpt.cli import app
from mmf_dpt.errors import UserError
from tests.support.runs import Saved, features_by_question, forked, mmf_dpt, run_here

DATA, MODEL = "dataset_config.dpt_gqa", "model_config.dpt"


def test_shots_follow_the_seed_and_keep_the_whole_answer_list(run, outputs):
    for seed in (1, 1, 2):
        saved = run(f"{DATA}.shots=4", f"training.seed={seed}", "run_type=train")
    first, again, other = (features_by_question(batch)[:, 0, 9].tolist() for batch, _ in outputs)
    assert (len(first), first == again, sorted(first) == sorted(other)) == (4, True, False)
    assert len(saved.checkpoint["model"]["_extra_state"]["answers"]) == 8
    assert run(f"{DATA}.shots=0", "training.max_updates=5").checkpoint["num_updates"] == 0


def test_without_yes_and_no(run):
    saved = run(f"{DATA}.yes_no=false")
    assert (saved.metrics["questions"], len(saved.checkpoint["model"]["_extra_state"]["answers"])) == (20, 6)


@pytest.fixture
def sweep(config, tmp_path, monkeypatch):
    """Sweeps with its runs in this process, and gives the arguments of those that were started."""

    def start(*arguments):
        started = []

        def in_process(line, check):
            started.append(line[3:])
            run_here(line[3:])
            return type("Done", (), {"returncode": 0})

        monkeypatch.setattr("mmf_dpt.launch.sweep.subprocess", type("subprocess", (), {"run": in_process}))
        line = ["sweep", f"config={config}", f"env.save_dir={tmp_path}", *arguments]
        CliRunner().invoke(app, line, catch_exceptions=False)
        return started

    return start


def test_a_sweep_reports_mean_and_spread_and_reuses_finished_runs(sweep, tmp_path):
    grid = ["sweep.variants=[baseline,mask]", "sweep.shots=[0,8]", "sweep.keep_checkpoints=false"]
    assert [len(sweep(*grid, f"sweep.seeds={seeds}")) for seeds in ("[1]", "[1,2]")] == [4, 4]
    scores = [Saved(tmp_path / f"mask_shots8_seed{seed}").metrics["accuracy"] for seed in (1, 2)]
    assert (tmp_path / "sweep.md").read_text("utf-8").endswith(f" {sum(scores) / 2:.2f} \u00b1 {stdev(scores):.2f} |\n")
    assert json.loads((tmp_path / "sweep.json").read_text())[-1]["accuracies"] == scores
    assert (Image.open(tmp_path / "sweep.png").size, list(tmp_path.rglob("*.ckpt"))) == ((960, 600), [])
    with pytest.raises(UserError, match="baseline_shots0_seed1 holds a run with other settings"):
        sweep(*grid, "sweep.seeds=[1]", "optimizer.params.lr=0.5")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("sweep.variants=[mlm,masked]", "Did you mean 'mask'"),
        ("sweep.seeds=[1,1]", "each once"),
        ("sweep.changes.dpt.task=x", "cannot be 'x'"),
    ],
)
def test_a_mistake_in_any_run_stops_the_sweep_before_the_first(sweep, tmp_path, mistake, message):
    with pytest.raises(UserError, match=message):
        sweep(mistake)
    assert list(tmp_path.iterdir()) == []


def test_the_command_gives_one_seeds_interval(config, tmp_path):
    result = forked("mmf-dpt", "sweep", f"config={config}", "sweep.variants=[dynamic]", cwd=tmp_path)
    metrics = Saved(tmp_path / "save/dynamic").metrics
    assert "{:.2f} ({:.1f} to {:.1f})".format(metrics["accuracy"], *metrics["accuracy_interval"]) in result.stdout


def test_a_grid_varies_any_option_and_the_sweep_can_be_compared_and_reported(sweep, tmp_path):
    grid = ["sweep.variants=[mlm]", "sweep.seeds=[1,2]", "sweep.grid={optimizer.params.lr: [0.01,0.001]}"]
    sweep(*grid, f"sweep.grid.{DATA}.fraction=[0.2]")
    config = yaml.safe_load((tmp_path / "mlm_lr-0.001_fraction-0.2_seed2/config.yaml").read_text())
    assert (config["optimizer"]["params"]["lr"], config["dataset_config"]["dpt_gqa"]["fraction"]) == (0.001, 0.2)
    cells = json.loads((tmp_path / "sweep.json").read_text())
    results = json.loads(mmf_dpt("compare", tmp_path, "--json"))["results"]
    assert {each["name"]: each["accuracy"] for each in results} == pytest.approx(
        {c["variant"]: c["mean"] for c in cells}
    )
    mmf_dpt("report", tmp_path, "--examples", 0, "-o", tmp_path / "report.html")
    assert "Pooled over seeds" in (tmp_path / "report.html").read_text()
