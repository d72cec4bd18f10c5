import json

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.declarations import column, t5
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.pairs import mask_answer, pair_table, training_pairs
from mmf_dpt.declarations.registry import load_declarer
from mmf_dpt.errors import UserError
from mmf_dpt.scoring.bleu import declaration_bleu
from tests.support.runs import Saved, command, run_here


@pytest.mark.parametrize(
    ("full", "answer", "declaration"),
    [
        ("The woman is near a Man.", "man", "the woman is near a [MASK]."),
        ("It is a  fire truck, not man-made.", "fire truck ", "it is a [MASK], not man-made."),
        ("It is man-made.", "man", "it is man-made."),
        ("No, there are no bicycles.", "no", MASK),
    ],
)
def test_the_answer_is_masked_as_whole_words(full, answer, declaration):
    assert mask_answer(full, answer) == declaration


def test_a_question_without_a_pair_has_its_reason(tmp_path):
    fulls = ["It is glass.", "The glass is glass.", "It is a window.", None]
    records = {
        n: {"imageId": "1", "question": "What?", "answer": "glass", "fullAnswer": f} for n, f in enumerate(fulls)
    }
    (tmp_path / "q.json").write_text(json.dumps(records))
    reasons = [None, "whose fullAnswer repeats the answer", "whose fullAnswer lacks the answer", "with no fullAnswer"]
    assert pair_table([tmp_path / "q.json"]).arrow["skipped"].to_pylist() == reasons


def test_training_targets_hold_no_hint_of_the_answer():
    questions = ["Who is it?", "Who is it?", "Who is it?", "What is it?", "What are wet?"]
    declarations = ["a [MASK].", "the [MASK] are it.", "the [MASK] is it.", "it is an [MASK].", "the [MASK] are wet."]
    assert list(training_pairs(questions, declarations).values()) == [
        "the [MASK] is it.",
        "it is a [MASK].",
        "the [MASK] are wet.",
    ]


def test_bleu_counts_the_mask_as_one_word_and_leaves_out_yes_no():
    """4 of 5 words match, 3 of 4 pairs, 2 of 3 triples and 1 of 2 runs of four."""
    assert declaration_bleu(["A cup is [MASK].", "wrong"], ["the cup is [MASK].", MASK]) == pytest.approx(
        100 * 0.2**0.25
    )


@pytest.fixture(scope="module")
def tuned(weights, gqa, tmp_path_factory):
    save = tmp_path_factory.mktemp("t5")
    settings = [f"model_config.dpt_t5.weights={weights['t5']}", f"dataset_config.dpt_declarations.data_dir={gqa}"]
    settings += [
        "dataset_config.dpt_declarations.yes_no_share=1",
        "optimizer.params.lr=0.01",
        "training.max_epochs=150",
    ]
    run_here(["config=projects/dpt/declarer_cpu.yaml", f"env.save_dir={save}", "training.precision=fp32", *settings])
    return Saved(save)


def test_it_learns_and_leaves_a_hub_folder(tuned):
    metrics = [tuned.metrics[name] for name in ("questions", "bleu", "exact", "yes_no_exact", "fallbacks")]
    assert metrics == pytest.approx([29, 100, 100, 100, 0])
    tokenizer, model = (
        kind.from_pretrained(tuned.folder / "declarer") for kind in (AutoTokenizer, AutoModelForSeq2SeqLM)
    )
    [ids] = model.generate(**tokenizer("is it red?", return_tensors="pt"))
    assert tokenizer.decode(ids, skip_special_tokens=True) == MASK


def test_the_command_declares_with_it(tuned):
    result = command(
        "mmf-dpt", "declare", "--model", tuned.folder / "declarer", stdin="WHAT is on the table?\n\nIs it red?"
    )
    assert (result.stdout, result.stderr) == ("the [MASK] is on the table.\n\n[MASK]\n", "")


def test_each_distinct_question_is_declared_once_and_bad_outputs_go_to_the_rules(tuned, gqa, monkeypatch, capsys):
    asked, encode = [], t5.T5Text.questions
    monkeypatch.setattr(column, "QUESTIONS_AT_A_TIME", 2)
    monkeypatch.setattr(t5.T5Text, "questions", lambda text, batch: asked.extend(batch) or encode(text, batch))
    outputs = iter(["none", "[MASK] [MASK]", *["own [MASK]"] * 3])
    monkeypatch.setattr(t5.T5Text, "declarations", lambda _, ids: [next(outputs) for _ in ids])
    for _ in range(2):
        table = column.declaration_table(
            Gqa(gqa).questions(["val"]), load_declarer(str(tuned.folder / "declarer")), "val"
        )
    assert len(asked) == len(set(asked)) == 4
    assert table.arrow["declaration"].to_pylist()[:3] == ["own [MASK]", "the [MASK] is on the table.", MASK]
    assert capsys.readouterr().err.count("For 2 of 4 questions") == 1


def test_a_config_switch_picks_it(tuned, run, monkeypatch):
    monkeypatch.setattr(t5.T5Text, "declarations", lambda _, ids: ["big [MASK]"] * len(ids))
    monkeypatch.setattr("mmf_dpt.plugins.trainer.inference.show_table", lambda _, __, rows: shown.extend(rows))
    shown = []
    run(f"model_config.dpt.declarer={tuned.folder / 'declarer'}", "evaluation.examples=1", "run_type=test")
    assert shown[0][1] == "big [MASK]"


def test_what_is_no_declarer_is_explained(tuned, weights, bert):
    cases = {tuned.folder: "leaves its T5 in declarer/", weights["t5"]: "not been trained to declare"}
    for source, message in cases.items():
        with pytest.raises(UserError, match=message):
            load_declarer(str(source))
    with pytest.raises(UserError, match="T5"):
        load_declarer(str(bert))(["Is it?"])
