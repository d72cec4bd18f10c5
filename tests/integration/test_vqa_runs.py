import json
import shutil

import pytest

from mmf_dpt.data.datasets.vqa import Vqa2, VqaCp2, read_annotations
from mmf_dpt.errors import UserError
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.vqa import score_vqa
from tests.support.runs import Saved

QUESTIONS, ANNOTATIONS = "v2_OpenEnded_mscoco_val2014_questions.json", "v2_mscoco_val2014_annotations.json"


@pytest.fixture
def on_vqa(config, vqa, tmp_path):
    text = config.read_text().replace("gqa.yaml", "vqa2.yaml").replace("dpt_gqa", "dpt_vqa2")
    (tmp_path / "vqa.yaml").write_text(text)
    return [f"config={tmp_path / 'vqa.yaml'}", f"dataset_config.dpt_vqa2.data_dir={vqa}"]


def test_it_learns_scores_officially_and_predicts_for_the_leaderboard(run, on_vqa, vqa):
    saved = run(*on_vqa, "training.max_epochs=15")
    official = score_vqa(read_annotations(vqa / ANNOTATIONS), submissions.VQA.read(saved.folder / "predictions.json"))
    assert saved.metrics["accuracy"] == official.metrics["accuracy"] > 85
    assert list(saved.metrics["by_answer_type"]) == ["other", "yes/no"]
    run(*on_vqa, "checkpoint.resume=true", "dataset_config.dpt_vqa2.splits.test=test", save=saved.folder, predict=True)
    saved = Saved(saved.folder / "splits/test")
    asked = json.loads((vqa / "v2_OpenEnded_mscoco_test2015_questions.json").read_text())["questions"]
    assert [list(row) for row in saved.predictions] == [["question_id", "answer"]] * 18
    assert [row["question_id"] for row in saved.predictions] == [question["question_id"] for question in asked]


def test_targets_are_soft_and_rare_answers_are_not_listed(run, on_vqa, outputs):
    saved = run(*on_vqa, "training.max_updates=0", "dataset_config.dpt_vqa2.min_answer_count=10")
    answers = saved.checkpoint["model"]["_extra_state"]["answers"]
    assert answers == ["no", "cube", "green", "light blue", "red", "yes"]
    earned = [
        {a: round(soft_score, 3) for a, soft_score in zip(answers, row.tolist(), strict=True) if soft_score}
        for row in outputs[0][0]["targets"]
    ]
    assert earned[:5] == [{"red": 1}, {"cube": 1}, {"yes": 1}, {"green": 1, "red": 0.6}, {"cube": 1}]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (ANNOTATIONS, lambda records: records.pop(), "question 45028 is not in"),
        (ANNOTATIONS, lambda records: records.append(records[0]), "question 36000 occurs twice"),
        (ANNOTATIONS, lambda records: records[0].update(answers=["red"]), "each with text as its 'answer'"),
        (QUESTIONS, lambda records: records[1].update(question_id="x"), "entry 2 needs a whole number"),
        (QUESTIONS, lambda records: records.clear(), "holds no questions"),
    ],
)
def test_a_bad_file_is_explained(vqa, tmp_path, name, change, message):
    for path in vqa.glob("*val2014*.json"):
        shutil.copy(path, tmp_path)
    content = json.loads((tmp_path / name).read_text())
    change(*content.values())
    (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        Vqa2(tmp_path).questions(["val"])


def test_vqa_cps_bare_lists_read_and_score_like_vqa_v2s_files(vqa):
    assert VqaCp2(vqa).questions(["test"]).arrow == Vqa2(vqa).questions(["val"]).arrow
    assert read_annotations(vqa / "vqacp_v2_test_annotations.json") == read_annotations(vqa / ANNOTATIONS)
    with pytest.raises(UserError, match="A split of VQA-CP v2 cannot be 'val'"):
        VqaCp2(vqa).questions(["val"])


def test_all_that_is_missing_is_said_at_once(tmp_path):
    with pytest.raises(UserError, match=rf"(?s){QUESTIONS}, {ANNOTATIONS}.*val2014/.*VQA_DIR"):
        Vqa2(tmp_path).require(["val"], "photos")
