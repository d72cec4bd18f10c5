import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from mmf_dpt.cli import app
from mmf_dpt.data.datasets.vqa import read_annotations
from mmf_dpt.data.questions.soft_scores import SoftTargets, normalize, soft_score
from mmf_dpt.errors import UserError
from mmf_dpt.scoring.gqa import read_ground_truth, score_gqa
from mmf_dpt.scoring.vqa import score_vqa


def record(answer, structural="query", group="color", detailed="x", **more):
    program = [{"operation": "select", "argument": "cup"}, {"operation": "query", "argument": "name"}]
    types = {"structural": structural, "semantic": "attr", "detailed": detailed}
    known = {"isBalanced": True, "entailed": [], "groups": {"global": group}, "semantic": program, "types": types}
    return {"imageId": answer, "question": "What  is it?", "answer": answer, **known, **more}


QUESTIONS = {
    "01": record("red", entailed=["01", "2", "9"]),
    "1": record("red", entailed=["9"]),
    "2": record("no", "verify", None),
    "3": record("shape", "compare", "", "CommonProperty"),
    "9": record("yes", isBalanced=False),
}
ANSWERS = {"01": "red", "1": "Red", "2": "no", "3": "color", "9": "no"}
CHOICES = {key: {"valid": ["red", "Red", "no"], "plausible": ["red"]} for key in QUESTIONS}


def invoke(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture
def score(tmp_path):
    def gqa(questions=QUESTIONS, answers=ANSWERS, choices=None, as_json=True):
        rows = (
            [{"questionId": key, "prediction": a} for key, a in answers.items()] if type(answers) is dict else answers
        )
        for name, content in {"questions": questions, "predictions": rows, "choices": choices}.items():
            (tmp_path / name).write_text(json.dumps(content), encoding="utf-8-sig")
        options = [*["--json"] * as_json, *["--choices", tmp_path / "choices"] * bool(choices)]
        printed = invoke("gqa", tmp_path / "questions", tmp_path / "predictions", *options)
        return json.loads(printed) if as_json else printed

    return gqa


def test_gqa_by_hand(score):
    scores = score(choices=CHOICES)
    by_hand = {
        "questions": 4,
        "accuracy": 50,
        "open": 50,
        "binary": 50,
        "validity": 100,
        "plausibility": 50,
        "consistency": 50,  # Only "01" is right and entails others; of those, "2" is right.
        "distribution": pytest.approx((2 * (1 - 2) ** 2 / 2 + 1 * (0 - 1) ** 2 / 1) / 3 / 100),
        "by_steps": {"1": {"accuracy": 50, "questions": 4}},
        "by_words": {"3": {"accuracy": 50, "questions": 4}},
        "unavailable": {},
    }
    assert {name: scores[name] for name in by_hand} == by_hand


def test_what_cannot_be_computed_is_unavailable(score):
    questions = {**QUESTIONS, "2": {"answer": "no", "question": "Is it?"}}
    scores = score(questions)
    lacking = ["binary", "open", "consistency", "validity", "plausibility", "distribution"]
    assert [name for name, value in scores.items() if value is None] == [
        *lacking,
        *(f"by_{name}" for name in ("structural_type", "semantic_type", "steps")),
        "accuracy_interval",
    ]
    assert "Binary: unavailable (1 of 4 questions have no types)" in score(questions, as_json=False)


def test_only_consistency_needs_answers_to_unbalanced_questions_and_extra_ones_are_ignored(score):
    scores = score(answers={**{key: ANSWERS[key] for key in ("01", "1", "2", "3")}, "77": "red"})
    assert (scores["accuracy"], list(scores["unavailable"])) == (50, ["consistency", "validity", "plausibility"])


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"1": "red", "2": "no"}, "2 questions have no prediction: 01, 3"),
        ([{"question_id": 1, "answer": "red"}], 'entry 1 must be like {"questionId"'),
        ([{"questionId": "1", "prediction": None}], "entry 1 must be like"),
        ([{"questionId": "1", "prediction": a} for a in "aab"], "answers question 1 twice: 'a' and 'b'"),
        ([], "holds no predictions"),
    ],
)
def test_bad_predictions_are_explained(score, answers, message):
    with pytest.raises(UserError, match=message):
        score(answers=answers)


def test_an_unlabelled_or_absent_file_is_explained(score, tmp_path):
    with pytest.raises(UserError, match="question 1 needs text as its 'answer'"):
        score({"1": {"question": "Is it?"}})
    with pytest.raises(UserError, match=r"Cannot read .*gone: No such file"):
        invoke("gqa", tmp_path / "gone", tmp_path / "predictions")


@pytest.mark.parametrize("model", ["uc2", "ctrl_muniter"])
def test_gqa_agrees_with_the_official_script(shared, model):
    folder = shared / "scoring"
    printed = invoke("gqa", folder / "gqa_questions.json", folder / f"gqa_predictions_{model}.json")
    ours = re.sub(r" \(95%.*|Questions.*\n|.*unavailable.*\n", "", printed).split("\n\n")
    theirs = (folder / f"gqa_expected_{model}.txt").read_text().strip().split("\n\n")
    assert sorted(ours[0].splitlines()) == sorted(theirs[0].splitlines())
    assert [part.splitlines()[1:] for part in ours[1:5]] == [part.splitlines()[1:] for part in theirs[1:]]


def test_vqa_agrees_with_the_official_script(shared):
    scores = json.loads(
        invoke("vqa", shared / "vqa2/annotations.json", shared / "scoring/vqa_predictions.json", "--json")
    )
    ours = {"overall": scores, **scores["by_answer_type"]}
    theirs = dict(line.split(": ") for line in (shared / "scoring/vqa_expected.txt").read_text().splitlines())
    assert {name: f"{group['accuracy']:.4f}" for name, group in ours.items()} == theirs


def test_vqa_credit_leaves_each_person_out():
    assert [soft_score("a b", ["a b"] * n + ["c"] * (10 - n)) for n in range(6)] == pytest.approx(
        [0, 0.3, 0.6, 0.9, 1, 1]
    )


def test_vqa_normalizes_only_where_people_disagree():
    assert [soft_score("Two.", ["2"] * 10), soft_score(" 2\n", ["2"] * 10), soft_score("Two.", ["2"] * 9 + ["3"])] == [
        0,
        1,
        1,
    ]


@pytest.mark.parametrize(
    ("answer", "normal"),
    [
        ("red,white", "red white"),
        ("1,000-ish", "1000ish"),
        ("a - b-c", "bc"),
        ("The man's 2.5 ft.", "man's 2.5 ft"),
        ("None", "0"),
    ],
)
def test_vqa_normalization(answer, normal):
    assert normalize(answer) == normal


SAID = ["2", "two", "Two.", "t-shirt", "t shirt", "", "a", "cat"]


@given(st.lists(st.sampled_from(SAID), min_size=1, max_size=10))
def test_soft_targets_are_the_credit_that_each_answer_would_get(people):
    targets = SoftTargets(SAID)(people)
    assert [targets.get(index, 0) for index in range(len(SAID))] == [soft_score(answer, people) for answer in SAID]


def test_a_figure_that_a_format_spoils_stays_and_its_cause_is_named(tmp_path, capsys):
    path = tmp_path / "questions.json"
    path.write_text(json.dumps({"007": {"imageId": "1", "question": "Q?", "answer": "red", "isBalanced": True}}))
    truths = read_ground_truth([path])
    assert score_gqa(truths, {"007": "Red."}).metrics["accuracy"] == 0
    assert "1 predictions differ only in case" in capsys.readouterr().err
    with pytest.raises(UserError, match="lost their leading zeros"):
        score_gqa(truths, {"7": "red"})

    path.write_text(json.dumps({"annotations": [{"question_id": 1, "image_id": 1, "answers": [{"answer": "red"}]}]}))
    assert score_vqa(read_annotations(path), {"1": "red"}).metrics["accuracy"] == 0
    assert "with one answer they score 0" in capsys.readouterr().err
