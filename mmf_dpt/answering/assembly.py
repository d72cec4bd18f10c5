"""DPT's modules as the options of `model_config.dpt` describe them, for training and for answering alike."""

from collections.abc import Callable, Sequence
from typing import Any

from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.dpt.heads import ClassifierHead, Inputs, ItmHead, MlmHead, TagMlmHead
from mmf_dpt.dpt.model import Dpt
from mmf_dpt.dpt.pretrained import PretrainedItmHead, PretrainedMlmHead
from mmf_dpt.dpt.prompts import DYNAMIC_TOKENS
from mmf_dpt.gap.model import Gap
from mmf_dpt.gap.rubi import Rubi

HEADS: dict[str, type] = {
    "dpt_mlm": MlmHead,
    "dpt_mlm_tags": TagMlmHead,
    "dpt_mlm_pretrained": PretrainedMlmHead,
    "dpt_classifier": ClassifierHead,
    "dpt_itm": ItmHead,
    "dpt_itm_pretrained": PretrainedItmHead,
}


def assemble(
    options: Any, backbone: Backbone, answers: Sequence[str], head_class: Callable[[str], Any] = HEADS.__getitem__
) -> tuple[Dpt, Gap | None, Rubi | None]:
    uses_mask, gap = options.task != "baseline", options.gap
    if uses_mask and options.prompt == "dynamic":
        backbone.add_tokens(DYNAMIC_TOKENS)
    inputs: Inputs = ["summary"] if not uses_mask else ["summary", "blank"] if options.with_cls else ["blank"]
    reranks = options.task == "mlm_itm" and options.candidates > 0
    dpt = Dpt(
        backbone,
        answers,
        head_class(options.mlm_head)(backbone, answers, inputs, options.head_dropout),
        head_class(options.itm_head)(backbone, options.head_dropout) if reranks else None,
        uses_mask=uses_mask,
        candidates=options.candidates,
        training_candidates=options.training_candidates,
        calibration=options.calibration,
    )
    gates = None if gap["prior"] == "none" else Gap(backbone, gap["form"], gap["gate"], gap["steps"])
    return dpt, gates, Rubi(backbone.hidden_size, len(answers)) if options.rubi else None
