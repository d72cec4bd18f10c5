"""Answering with pretrained weights alone: by their own decoder, or by equations 13 and 14."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import torch
from transformers.utils import logging as transformers_logging

from mmf_dpt import console
from mmf_dpt.answering.choices import clean_choices
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.registry import BACKBONES
from mmf_dpt.data.questions.answers import YES_NO
from mmf_dpt.data.questions.record import NOTHING
from mmf_dpt.dpt.choices import MOST_EXACT_CHOICES
from mmf_dpt.errors import UserError
from mmf_dpt.extraction.extractors import DETR, Extractor
from mmf_dpt.files.hub import local_path
from mmf_dpt.files.pins import Pin
from mmf_dpt.model.build import assemble, load_pretrained_backbone
from mmf_dpt.model.dataset_info import DatasetInfo, RegionSpec
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.options import options_over_defaults
from mmf_dpt.model.pipeline import InputPipeline

MAX_REGIONS = 100
BEAM_FOR_MANY_CHOICES = 5
PRETRAINED_HEADS = {"mlm_head": "dpt_mlm_pretrained", "itm_head": "dpt_itm_pretrained"}


def build_zero_shot(weights: str, choices: Sequence[str] | None, dtype: torch.dtype) -> VqaModel:
    """The model on `weights`, in evaluation mode. It reranks if they have an ITM head.

    Only one with a decoder can do without `choices`.
    """
    answers = list(YES_NO) if choices is None else clean_choices(choices)
    if not local_path(weights):  # With its commit named, the hub is not asked again about each file.
        weights = Pin.of(weights, with_checksum=False).resolve(weights)
    backbone_type, regions = _identify(PretrainedCheckpoint(weights))
    has_decoder = BACKBONES[backbone_type].comes_with_decoder
    if choices is None and not has_decoder:
        raise UserError(f"'{weights}' cannot write an answer. Give it some to pick from, such as --choices red,green.")
    # An untrained decoder has no use for a declaration. It reads a few choices to their end.
    beam = len(answers) if len(answers) <= MOST_EXACT_CHOICES else BEAM_FOR_MANY_CHOICES
    by_decoder = {"task": "baseline", "candidates": beam, "answer_from": "list" if choices else "free"}
    method = by_decoder if has_decoder else PRETRAINED_HEADS
    backbone_section = {"type": backbone_type, "weights": weights, **BACKBONES[backbone_type].zero_shot_options}
    options = options_over_defaults({"backbone": backbone_section, "declarer": "rules", **method})
    transformers_logging.set_verbosity_error()
    with console.silenced(), torch.random.fork_rng([]):  # Its notices are about starting to train.
        pipeline = InputPipeline(options, DatasetInfo(answers, regions, trained_on=NOTHING), dtype=dtype)
        backbone = load_pretrained_backbone(pipeline)
        if options.reranks and backbone.pretrained_heads().itm is None:
            pipeline.options = replace(options, task="mlm")
        return assemble(pipeline, backbone).eval()


def _identify(checkpoint: PretrainedCheckpoint) -> tuple[str, RegionSpec]:
    """The backbone's type, and the regions that it reads. A BERT that has never seen an image reads DETR's tags."""
    # Those with a decoder come first, as they know a model by its config. A backbone is imported only once reached.
    with_decoder = (name for name in BACKBONES if BACKBONES[name].comes_with_decoder)
    others = (name for name in BACKBONES if not BACKBONES[name].comes_with_decoder)
    for name in chain(with_decoder, others):
        feature_size = BACKBONES[name].recognize(checkpoint)
        if feature_size is not None:
            return name, RegionSpec(feature_size, max_regions=MAX_REGIONS)
    return "vinvl", RegionSpec(detector=Extractor(DETR, 800, 36).name, max_regions=0, tags="distinct")
