import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmf_dpt.gap.phrases import find_phrases, plain_words

EXAMPLES = {
    "Who is near the man with a hat?": "who | the man | the man with a hat | a hat",
    "What kind of clothing isn't red?": "what kind | what kind of clothing | clothing",
    "What vehicle isn\N{RIGHT SINGLE QUOTATION MARK}t parked?": "what vehicle",
    "What is in front of the rock that looks rough?": "what | the rock",
    "Are there cups or plates?": "cups | plates",
    "Is the mug to the left of a plate?": "the mug | the mug to the left of a plate | a plate",
    "How many street signs are there?": "how many street signs",
    "Is the man's dog chasing a ball?": "the man's dog | the man's dog chasing a ball | a ball",
    "What's  - the building ?": "what's | the building",
    "Is it raining?": "",
    "?": "",
}


@pytest.mark.parametrize(("question", "expected"), EXAMPLES.items())
def test_noun_and_wh_phrases_with_the_nested_ones(question, expected):
    words = plain_words(question)
    assert " | ".join(" ".join(words[phrase.start : phrase.end]) for phrase in find_phrases(question)) == expected


@given(st.lists(st.sampled_from(" ".join(EXAMPLES).split()) | st.text(max_size=4), max_size=14).map(" ".join))
def test_phrases_lie_in_the_question_and_nest_without_crossing(question):
    spans = [set(range(phrase.start, phrase.end)) for phrase in find_phrases(question)]
    assert all(span and max(span) < len(question.split()) for span in spans)
    assert all(a <= b or b <= a or not a & b for a in spans for b in spans)
