"""How near declarations are to their references."""

from collections.abc import Sequence

from sacrebleu import corpus_bleu

from mmf_dpt.declarations.interface import MASK
from mmf_dpt.scoring.scores import MetricValue, Unavailable


def declaration_bleu(declarations: Sequence[str], references: Sequence[str]) -> MetricValue:
    """Corpus BLEU in lower case, with the mask as one word. References that are a bare mask are left out."""
    pairs = [pair for pair in zip(declarations, references, strict=True) if pair[1] != MASK]
    if not pairs:
        return Unavailable("there are only yes/no questions")
    written, wanted = ([text.replace(MASK, "maskword") for text in texts] for texts in zip(*pairs, strict=True))
    return corpus_bleu(written, [wanted], lowercase=True).score
