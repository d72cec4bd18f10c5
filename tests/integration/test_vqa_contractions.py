from mmf.datasets.processors.processors import EvalAIAnswerProcessor

from mmf_dpt.data.questions.soft_scores import normalize


def test_the_contractions_are_the_official_ones():
    """MMF has a copy of the table. Its entries with a capital letter never apply."""
    table = {typed: word for typed, word in EvalAIAnswerProcessor.CONTRACTIONS.items() if typed.islower()}
    assert {typed: normalize(typed) for typed in table} == table
    assert [normalize(word) for word in ("well", "were", "shed", "its", "im")] == ["well", "were", "shed", "its", "im"]
