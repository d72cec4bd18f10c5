"""Loading the networks, strictly."""

import re
from typing import Any

from transformers import AutoModel, DetrConfig, DetrForObjectDetection, ResNetConfig
from transformers.utils import logging as transformers_logging

from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.errors import UserError, join_names

DETECTORS = ("detr",)

# DETR's published ResNet is timm's. transformers has the same network under other names, which saves two packages.
DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
RESNET = r"(?<=conv_encoder\.model\.)"
PARTS = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
RENAMES: dict[str, Any] = {
    r"(conv|bn)1\b": lambda key: f"embedder.embedder.{PARTS[key[1]]}",
    r"layer(\d)\.(\d+)\.(conv|bn)(\d)": lambda key: f"{_block(key)}.layer.{int(key[4]) - 1}.{PARTS[key[3]]}",
    r"layer(\d)\.(\d+)\.downsample\.(\d)": lambda key: f"{_block(key)}.shortcut.{PARTS[key[3]]}",
}


def _block(key: re.Match[str]) -> str:
    return f"encoder.stages.{int(key[1]) - 1}.layers.{key[2]}"


def resnet_key(key: str) -> str:
    for pattern, name in RENAMES.items():
        key = re.sub(RESNET + pattern, name, key)
    return key


def load_detector(source: str) -> Any:
    checkpoint = PretrainedCheckpoint(source)
    settings, tensors = dict(checkpoint.config), checkpoint.tensors
    if not settings.get("backbone_config"):
        if settings.get("dilation") or (depths := DEPTHS.get(settings.pop("backbone", "resnet50"))) is None:
            raise UserError(f"{checkpoint} must be a DETR on {' or '.join(DEPTHS)}, without dilation.")
        sizes: dict[str, Any] = {"depths": depths, "out_features": ["stage4"]}
        settings |= {"backbone_config": ResNetConfig(**sizes), "use_timm_backbone": False}
        tensors = {resnet_key(key): value for key, value in tensors.items()}
    return _whole(DetrForObjectDetection, source, None, config=DetrConfig(**settings), state_dict=tensors)


def load_image_model(source: str) -> Any:
    model = _whole(AutoModel, source, source)
    if model.main_input_name != "pixel_values" or "Detection" in str(model.config.architectures):
        raise UserError(f"'{source}' is neither a DETR nor an image model, such as facebook/dinov2-small.")
    return model


def _whole(kind: Any, source: str, place: str | None, **options: Any) -> Any:
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        model, report = kind.from_pretrained(place, output_loading_info=True, dtype="float32", **options)
    except (OSError, ValueError, ImportError) as error:
        raise UserError(f"Cannot load '{source}': {str(error).strip().splitlines()[0]}") from error
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise UserError(f"'{source}' lacks the weights {join_names(missing, 3)}.")
    return model
