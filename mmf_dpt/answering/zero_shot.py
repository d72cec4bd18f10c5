"""A model that picks one of some choices with pretrained weights alone: equations 13 and 14."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from transformers.utils import logging as transformers_logging

from mmf_dpt import console
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.registry import BACKBONES
from mmf_dpt.errors import UserError
from mmf_dpt.extraction.extractors import DETR, Extractor
from mmf_dpt.model.build import assemble, load_pretrained_backbone
from mmf_dpt.model.dataset_info import DatasetInfo, RegionSpec
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.options import options_over_defaults
from mmf_dpt.model.pipeline import InputPipeline

MAX_REGIONS = 100
PRETRAINED_HEADS = {"mlm_head": "dpt_mlm_pretrained", "itm_head": "dpt_itm_pretrained"}


def build_zero_shot(weights: str, choices: Sequence[str]) -> VqaModel:
    """The model on `weights`, in evaluation mode. It reranks if they have an ITM head."""
    answers = list(dict.fromkeys(choice.strip() for choice in choices if choice.strip()))
    if isinstance(choices, str) or len(answers) < 2:
        raise UserError("Zero-shot answering needs a list of two or more choices, such as --choices red,green,blue.")
    backbone_type, regions = _identify(PretrainedCheckpoint(weights))
    backbone_section = {"type": backbone_type, "weights": weights}
    options = options_over_defaults({"backbone": backbone_section, "declarer": "rules", **PRETRAINED_HEADS})
    transformers_logging.set_verbosity_error()
    with console.silenced(), torch.random.fork_rng([]):  # Its notices are about starting to train.
        pipeline = InputPipeline(options, DatasetInfo(answers, regions))
        backbone = load_pretrained_backbone(pipeline)
        if backbone.pretrained_heads().itm is None:
            pipeline.options = replace(options, task="mlm")
        return assemble(pipeline, backbone).eval()


def _identify(checkpoint: PretrainedCheckpoint) -> tuple[str, RegionSpec]:
    """The backbone's type, and the regions that it reads. A BERT that has never seen an image reads DETR's tags."""
    for name in BACKBONES:
        feature_size = BACKBONES[name].recognize(checkpoint)
        if feature_size is not None:
            return name, RegionSpec(feature_size, max_regions=MAX_REGIONS)
    return "vinvl", RegionSpec(detector=Extractor(DETR, 800, 36).name, max_regions=0, tags="distinct")
