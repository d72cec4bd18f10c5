"""Formats 1 and 2 of checkpoints and exports, read as the current one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from mmf_dpt.data.datasets.own_splits import Reading
from mmf_dpt.data.images.identity import mark_of_id

# Format 1's keys, and what they are now. No current key matches a pattern.
ENCODER_LAYER = r"^((?:dpt\.backbone\.)?bert\.encoder\.(?:layers\.\d+|last))"
KEY_MAP = {
    rf"{ENCODER_LAYER}\.mix\b": r"\1.out_proj",
    rf"{ENCODER_LAYER}\.expand\b": r"\1.fc1",
    rf"{ENCODER_LAYER}\.shrink\b": r"\1.fc2",
    r"^dpt\.(mlm_head|itm_head)\b": r"dpt.scorer.\1",
}

# The model's options that an earlier format may lack.
NEWER_OPTIONS: dict[str, Any] = {
    "answer_from": "list",
    "candidate_floor": 0.0,
    "init_from": None,
    "scores": {},
    "combiner": "sum",
    "fitted_head": {"question": None, "photos": {}},
}

# What MMF's own datasets read of an image, unless their config says otherwise.
MMF_MAX_FEATURES = 100


def upgrade_key(key: str) -> str:
    """The current name of a model's or a grounder's tensor, or of the module that holds it."""
    for pattern, replacement in KEY_MAP.items():
        key = re.sub(pattern, replacement, key)
    return key


def upgrade_header(header: Mapping[str, Any]) -> Mapping[str, Any]:
    """The header of a checkpoint or an export of any format, as today's."""
    version = header["format_version"]
    if version == 1:
        header = _checkpoint_header_1(header) if "config" in header else _export_header_1(header)
    if version <= 2:
        header = {
            **header,
            "model": {**NEWER_OPTIONS, **header["model"]},
            "trained_on": _record_2(header.get("trained_on")),
            "inherited": _record_2(header.get("inherited", ())),
            "reading": asdict(
                Reading.of_an_old_run(header["config"]) if "config" in header else _reading_of_export(version)
            ),
            "scales_boxes": False,
            "files": None,
            "fits": [],
            "is_tuned": True,
        }
    return header


def _record_2(photos: Sequence[str] | None) -> dict[str, Any]:
    """Format 2 knew a photo by its file's checksum, or else by its id. Format 1 had no record."""
    marks = [photo if re.fullmatch("[0-9a-f]{16}", photo) else mark_of_id(photo) for photo in photos or ()]
    return {"photos": marks, "questions": [], "is_whole": photos is not None}


def _reading_of_export(version: int) -> Reading:
    return Reading("rank" if version == 1 else "name", as_stored=True)


def _checkpoint_header_1(extra: Mapping[str, Any]) -> dict[str, Any]:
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


def _export_header_1(config: Mapping[str, Any]) -> dict[str, Any]:
    """The header of a format 1 export, whose `config` did not list its folders."""
    sources = {"backbone.weights": {"path": "backbone"}, "backbone.tokenizer": {"path": "backbone"}}
    if config["model"]["declarer"] != "rules":
        sources["declarer"] = {"path": "declarer"}
    return {**config, "sources": sources}
