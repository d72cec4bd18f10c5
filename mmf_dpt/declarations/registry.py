"""Declarers by name."""

from mmf_dpt.declarations.interface import Declarer


def load_declarer(source: str) -> Declarer:
    """ "rules", or the folder or hub name of a trained T5. Only the latter takes the time to import torch."""
    if source == "rules":
        from mmf_dpt.declarations.rules import RuleDeclarer

        return RuleDeclarer()
    from mmf_dpt.declarations.t5 import T5Declarer

    return T5Declarer(source)
