"""The T5 declarer's training pairs, and their BLEU."""

import json

import pytest

from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.pairs import mask_answer, pair_table, training_pairs
from mmf_dpt.scoring.bleu import declaration_bleu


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
