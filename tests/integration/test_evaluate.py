"""`mmf-dpt evaluate` gives what a run gave, with no MMF."""

import json
import shutil
import signal
import sys

import pytest

from mmf_dpt import Answerer, UserError, evaluate
from tests.support.own_data import read_table, write_table
from tests.support.runs import Saved, command, mmf_dpt, run_here, torchrun_like

TRAINING = ["training.max_updates=30", "optimizer.params.lr=3e-3", "training.precision=fp32", "training.num_workers=0"]


@pytest.mark.parametrize("processes", [1, 2])
def test_it_gives_a_runs_accuracy_and_interval_on_its_test_rows(weights, data, tmp_path, processes):
    options = ["config=projects/dpt/custom_blip.yaml", f"dataset_config.dpt_custom.data_dir={data}", *TRAINING]
    options += [f"model_config.dpt.backbone.{each}" for each in (f"weights={weights['blip']}", "image_size=32")]
    options += [
        "model_config.dpt.combiner=sum",
        "model_config.dpt.fitted_head=null",
        "model_config.dpt.task=mlm_itm",
        "model_config.dpt.answer_from=list",
        f"env.save_dir={tmp_path / 'save'}",
    ]
    if processes == 1:
        run_here(options)
    else:
        assert torchrun_like(2, *options).returncode == 0
    metrics = Saved(tmp_path / "save").metrics
    evaluated = json.loads(mmf_dpt("evaluate", tmp_path / "save", data / "questions.csv", "--split", "test", "--json"))
    assert 0 < metrics["accuracy"] < 100
    assert evaluated == {"questions": 29, "accuracy": metrics["accuracy"], "interval": metrics["accuracy_interval"]}
    whole = evaluate(tmp_path / "save", data)
    assert (whole.questions, whole.seen_in_training.trained_questions) == (137, 90)


@pytest.mark.parametrize("has_photos", [True, False])
def test_a_model_on_features_reads_those_beside_the_table(bert, gqa, data, tmp_path, has_photos):
    shutil.copytree(gqa / "features", data / "features")
    options = ["config=projects/dpt/custom.yaml", f"dataset_config.dpt_custom.data_dir={data}", *TRAINING]
    options += [f"model_config.dpt.backbone.{each}" for each in (f"weights={bert}", "layers=1")]
    run_here([*options, f"env.save_dir={tmp_path / 'save'}"])
    mmf_dpt("export", tmp_path / "save")
    if not has_photos:
        shutil.rmtree(data / "images")
    evaluation = evaluate(tmp_path / "save/export", data / "questions.csv", split="test", top_k=3)
    assert [answer.answer for answer in evaluation.answers] == [
        row["answer"] for row in Saved(tmp_path / "save").scored
    ]
    assert len(evaluation.answers[0].candidates) == 3


@pytest.fixture
def long_table(data):
    rows = [[f"n{number % 40}.jpg", f"Is thing {number} red?", "yes" if number % 3 else "no"] for number in range(300)]
    return write_table(data / "long.csv", rows)


KILLED_AT_THE_SECOND_STEP = """
import os, sys
from mmf_dpt import Answerer, evaluate

answer, calls = Answerer.__call__, []

def killing(*given, **options):
    assert "mmf" not in sys.modules
    if calls:
        os.kill(os.getpid(), 9)
    calls.append(given)
    return answer(*given, **options)

Answerer.__call__ = killing
evaluate(sys.argv[1], sys.argv[2], choices=["yes", "no"], precision="fp32")
"""


def test_untrained_weights_go_on_after_a_kill(weights, long_table, capsys):
    def evaluated():
        return evaluate(weights["blip"], long_table, choices=["yes", "no"], precision="fp32")

    unbroken = evaluated()
    killed = command(sys.executable, "-c", KILLED_AT_THE_SECOND_STEP, weights["blip"], long_table)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    capsys.readouterr()
    resumed = evaluated()
    assert "Going on after the 12" in capsys.readouterr().err
    assert (resumed.scores, resumed.accuracy, resumed.seen_in_training) == (unbroken.scores, unbroken.accuracy, None)
    rows = read_table(long_table)[:5]
    answerer = Answerer.load(weights["blip"], choices=["yes", "no"], precision="fp32")
    answers = answerer([long_table.parent / "images" / row["image"] for row in rows], [row["question"] for row in rows])
    assert resumed.scores[:5] == [answer.answer == row["answer"] for answer, row in zip(answers, rows, strict=True)]


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        ([["n1.jpg", "Why?", "no"], ["gone.jpg", "Why?", "no"]], {}, "line 3: 'gone.jpg' is not among"),
        ([["n1.jpg", "Why?", "no"], ["empty.jpg", "Why?", "no"]], {}, "line 3 cannot be scored"),
        ([["n1.jpg", "Why?", ""]], {}, "No row has an answer"),
        ([["n1.jpg", "Why?", "no"]], {"split": "test"}, "has no split 'test'"),
    ],
)
def test_no_labelled_row_is_left_out_unsaid(weights, data, rows, options, said):
    (data / "images/empty.jpg").touch()
    with pytest.raises(UserError, match=said):
        evaluate(weights["blip"], write_table(data / "new.csv", rows), **options)
