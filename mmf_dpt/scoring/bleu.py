"""BLEU: how near declarations are to their references."""

from collections.abc import Sequence

from sacrebleu import corpus_bleu

from mmf_dpt.declarations.interface import MASK
from mmf_dpt.scoring.scores import MetricValue, Unavailable


def declaration_bleu(declarations: Sequence[str], references: Sequence[str]) -> MetricValue:
    """Corpus BLEU in lower case, with the mask as one word. References that are a bare mask are left out."""
    hypotheses = []
    targets = []
    for declaration, reference in zip(declarations, references, strict=True):
        if reference != MASK:
            hypotheses.append(declaration.replace(MASK, "maskword"))
            targets.append(reference.replace(MASK, "maskword"))
    if not targets:
        return Unavailable("there are only yes/no questions")
    return corpus_bleu(hypotheses, [targets], lowercase=True).score
