"""All that a backbone, or another part of your own, needs. It loads no MMF. docs/extending.md is the guide."""

from mmf_dpt.backbones.attention import Refine, RefineContext, Site, refined_softmax
from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, PhotoBatch, RegionBatch, TextBatch
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.processor import PhotoProcessor, Processor, RegionProcessor, TowerProcessor
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.data.questions.asked import Question
from mmf_dpt.declarations.interface import MASK, Declarer
from mmf_dpt.declarations.registry import register_declarer
from mmf_dpt.dpt.heads import Head, join_inputs, register_head
from mmf_dpt.dpt.scores import Score, register_score
from mmf_dpt.files.hub import split_revision
from mmf_dpt.gap.priors import BoxPrior, Prior, register_prior
from mmf_dpt.modules.tensors import grid_boxes, masked_mean

__all__ = [
    "MASK",
    "Backbone",
    "BackboneOutput",
    "BoxPrior",
    "Declarer",
    "Head",
    "ImageStates",
    "ImageTower",
    "PhotoBatch",
    "PhotoProcessor",
    "Prior",
    "Processor",
    "Question",
    "Refine",
    "RefineContext",
    "RegionBatch",
    "RegionProcessor",
    "Score",
    "Site",
    "TextBatch",
    "Tokenizer",
    "TowerProcessor",
    "grid_boxes",
    "join_inputs",
    "masked_mean",
    "refined_softmax",
    "register_backbone",
    "register_declarer",
    "register_head",
    "register_prior",
    "register_score",
    "split_revision",
]
