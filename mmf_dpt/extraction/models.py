"""Loaders for the extractors' networks. A checkpoint that lacks weights is rejected."""

import re
from collections.abc import Callable
from typing import Any

from transformers import AutoConfig, AutoModel, PreTrainedModel
from transformers.utils import logging as transformers_logging

from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.errors import UserError, first_line, join_names
from mmf_dpt.files.hub import NO_HUB_CODE, read_config, split_revision

# The values of `model_type` that are detectors.
DETECTORS = ("detr",)
# Those of an image tower that loads without its text tower.
TOWERS = ("siglip_vision_model", "clip_vision_model")

# The number of blocks in each stage of a ResNet.
DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}

# DETR's published ResNet is timm's. transformers has the same network under other names, which saves two packages.
_IN_RESNET = r"(?<=conv_encoder\.model\.)"
_IN_BLOCK = _IN_RESNET + r"layer(?P<stage>\d)\.(?P<block>\d+)\."
_STEM_KEY = re.compile(_IN_RESNET + r"(?P<part>conv|bn)1\b")
_LAYER_KEY = re.compile(_IN_BLOCK + r"(?P<part>conv|bn)(?P<layer>\d)")
_SHORTCUT_KEY = re.compile(_IN_BLOCK + r"downsample\.(?P<part>\d)")
_PART_NAMES = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}


def resnet_key(key: str) -> str:
    """transformers' name for a key of timm's ResNet within DETR. Any other key is returned as it is."""
    key = _STEM_KEY.sub(_stem_name, key)
    key = _LAYER_KEY.sub(_layer_name, key)
    return _SHORTCUT_KEY.sub(_shortcut_name, key)


def _stem_name(match: re.Match[str]) -> str:
    return f"embedder.embedder.{_PART_NAMES[match['part']]}"


def _layer_name(match: re.Match[str]) -> str:
    layer = int(match["layer"]) - 1
    return f"{_block_name(match)}.layer.{layer}.{_PART_NAMES[match['part']]}"


def _shortcut_name(match: re.Match[str]) -> str:
    return f"{_block_name(match)}.shortcut.{_PART_NAMES[match['part']]}"


def _block_name(match: re.Match[str]) -> str:
    stage = int(match["stage"]) - 1
    return f"encoder.stages.{stage}.layers.{match['block']}"


def load_detector(source: str) -> PreTrainedModel:
    """The DETR in a folder or on the hub. A ResNet from timm is loaded as transformers' own."""
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    checkpoint = PretrainedCheckpoint(source)
    settings = dict(checkpoint.config)
    tensors = checkpoint.tensors
    if not settings.get("backbone_config"):
        backbone = settings.pop("backbone", "resnet50")
        if settings.get("dilation") or backbone not in DEPTHS:
            raise UserError(f"{checkpoint} must be a DETR on {' or '.join(DEPTHS)}, without dilation.")
        resnet_settings: dict[str, Any] = {"depths": DEPTHS[backbone], "out_features": ["stage4"]}
        settings["backbone_config"] = ResNetConfig(**resnet_settings)
        settings["use_timm_backbone"] = False
        tensors = {resnet_key(key): tensor for key, tensor in tensors.items()}
    config = DetrConfig(**settings)
    return _load_strictly(DetrForObjectDetection.from_pretrained, source, path=None, config=config, state_dict=tensors)


def load_image_model(source: str) -> PreTrainedModel:
    """The image model in a folder or on the hub, such as a ViT, a ResNet or SigLIP's image tower, without any head."""
    name, revision = split_revision(source)
    tower = read_config(source).get("vision_config") or {}
    only_tower = {"config": AutoConfig.for_model(**tower)} if tower.get("model_type") in TOWERS else {}
    model = _load_strictly(AutoModel.from_pretrained, source, path=name, revision=revision, **only_tower)
    reads_pixels = model.main_input_name == "pixel_values"
    is_detector = "Detection" in str(model.config.architectures)
    if not reads_pixels or is_detector:
        raise UserError(f"'{source}' is neither a DETR nor an image model, such as facebook/dinov2-small.")
    return model


def load_text_model(source: str) -> PreTrainedModel:
    """The text encoder in a folder or on the hub, in evaluation mode."""
    name, revision = split_revision(source)
    model = _load_strictly(AutoModel.from_pretrained, source, path=name, revision=revision)
    if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
        raise UserError(f"'{source}' is not a text encoder, such as sentence-transformers/all-MiniLM-L6-v2.")
    return model


def _load_strictly(
    from_pretrained: Callable[..., Any], source: str, path: str | None, **options: object
) -> PreTrainedModel:
    """The float32 model from `from_pretrained(path, **options)`. Only its pooler may lack weights.

    `source` names the model in errors.
    """
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        model, loading_info = from_pretrained(path, output_loading_info=True, dtype="float32", **NO_HUB_CODE, **options)
    except (OSError, ValueError, ImportError) as error:
        raise UserError(f"Cannot load '{source}': {first_line(error)}") from error
    if missing := sorted(key for key in loading_info["missing_keys"] if not key.startswith("pooler.")):
        raise UserError(f"'{source}' lacks the weights {join_names(missing, 3)}.")
    return model
