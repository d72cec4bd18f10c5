"""Format 1 of checkpoints and exports, read as the current format."""

import re
from collections.abc import Mapping
from typing import Any

# Format 1's keys, and what they are now. No current key matches a pattern.
ENCODER_LAYER = r"^((?:dpt\.backbone\.)?bert\.encoder\.(?:layers\.\d+|last))"
KEY_MAP = {
    rf"{ENCODER_LAYER}\.mix\b": r"\1.out_proj",
    rf"{ENCODER_LAYER}\.expand\b": r"\1.fc1",
    rf"{ENCODER_LAYER}\.shrink\b": r"\1.fc2",
    r"^dpt\.(mlm_head|itm_head)\b": r"dpt.scorer.\1",
}

# What MMF's own datasets read of an image, unless their config says otherwise.
MMF_MAX_FEATURES = 100


def upgrade_key(key: str) -> str:
    """The current name of a model's or a grounder's tensor, or of the module that holds it."""
    for pattern, replacement in KEY_MAP.items():
        key = re.sub(pattern, replacement, key)
    return key


def checkpoint_header(extra: Mapping[str, Any]) -> dict[str, Any]:
    """The header of a format 1 checkpoint, whose `extra` state had all of it only in the run's config."""
    config = extra["config"]
    dataset = config["dataset_config"].get(config["datasets"], {})
    max_regions = dataset.get("max_regions", dataset.get("max_features", MMF_MAX_FEATURES))
    return {
        **extra,
        "model": config["model_config"]["dpt"],
        "images": {**extra["features"], "max_regions": max_regions, "tags": dataset.get("tags")},
        "precision": config["training"].get("precision", "fp32"),
    }


def export_header(config: Mapping[str, Any]) -> dict[str, Any]:
    """The header of a format 1 export, whose `config` did not list its folders."""
    sources = {"backbone.weights": {"path": "backbone"}, "backbone.tokenizer": {"path": "backbone"}}
    if config["model"]["declarer"] != "rules":
        sources["declarer"] = {"path": "declarer"}
    return {**config, "sources": sources}
