"""MMF's own datasets of questions, unchanged, under the dpt model and the official metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmf.common.batch_collator import BatchCollator
from mmf.common.registry import registry
from mmf.common.sample import Sample, SampleList
from omegaconf import DictConfig
from torch import Tensor
from torch.utils.data import Dataset

from mmf_dpt.backbones.batching import length_mask
from mmf_dpt.backbones.interface import RegionBatch
from mmf_dpt.data.datasets.imdb import imdb_row
from mmf_dpt.data.images.regions import MMF
from mmf_dpt.data.questions.splits import ROLES
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import Row
from mmf_dpt.scoring.scores import Scores
from mmf_dpt.scoring.tables import score_rows


def set_up_for_dpt(config: DictConfig, keeps_boxes: bool) -> None:
    """Give a dataset that is not ours the prompt in place of its own text, and have it load its regions' boxes."""
    path = f"dataset_config.{config.datasets}"
    section = config.dataset_config.get(config.datasets) or {}
    processors: Any = section.get("processors") or {}
    if not (processors.get("text_processor") and processors.get("answer_processor")):
        raise UserError(
            f"The dpt model needs one dataset of questions, such as dpt_gqa or vqa2, and not '{config.datasets}': "
            f"{path}.processors has no text_processor and answer_processor."
        )
    if processors.text_processor.get("type") != "dpt_text":
        follow = {key: f"${{model_config.dpt.{key}}}" for key in ("backbone", "task", "prompt", "declarer")}
        answers = f"${{{path}.processors.answer_processor.params.vocab_file}}"
        processors.text_processor = {"type": "dpt_text", "params": {**follow, "answers": answers}}
    section["return_features_info"] = True
    if not section.get("use_ocr"):
        processors.pop("context_processor", None)  # VizWiz's would download fastText.
    if not keeps_boxes:
        processors.pop("transformer_bbox_processor", None)


def register_facts(name: str) -> None:
    """What our builders tell the model, found out of another's dataset."""
    vocabulary = registry.get(f"{name}_answer_processor", no_warning=True) or _any_split(name).answer_processor
    features = first_batch(name).get("image_feature_0")
    facts = {
        "answers": [vocabulary.idx2word(index) for index in range(vocabulary.get_true_vocab_size())],
        "feature_size": 0 if features is None else features.shape[-1],
        "detector": registry.get("config").dataset_config[name].get("detector", MMF),
    }
    for key, value in facts.items():
        registry.register(f"{name}_{key}", value)


def _any_split(name: str) -> Any:
    return next(filter(None, (registry.get(f"{name}_{role}_dataset", no_warning=True) for role in ROLES)))


def first_batch(name: str) -> SampleList:
    """One question of any dataset that is loaded, ours too."""
    dataset = _any_split(name)
    return BatchCollator(dataset.dataset_name, dataset.dataset_type)([dataset[0]])


@dataclass(frozen=True)
class UpstreamImages(RegionBatch):
    """With all `fields` of their batch, for an MMF model that reads its own."""

    fields: Mapping[str, Any]

    def blank(self) -> RegionBatch:
        return UpstreamImages(**vars(super().blank()), fields=map_floats(self.fields, torch.zeros_like))


def map_floats(fields: Mapping[str, Any], change: Any) -> dict[str, Any]:
    return {
        name: change(value) if isinstance(value, Tensor) and value.is_floating_point() else value
        for name, value in fields.items()
    }


def upstream_images(batch: Mapping[str, Any], needs_regions: bool) -> UpstreamImages:
    """Regions, padded to the batch's longest. Without any, or without boxes, there are none."""
    ids, info = batch["input_ids"], batch.get("image_info_0") or {}
    if all(info.get(key) is not None for key in ("bbox", "image_width", "image_height", "max_features")):
        counts = info["max_features"].clamp(max=batch["image_feature_0"].shape[1])
        features = batch["image_feature_0"][:, : counts.max()]
        boxes = features.new_zeros(*features.shape[:2], 4)
        for own, given, count in zip(boxes, info["bbox"], counts.tolist(), strict=True):
            own[:count] = torch.as_tensor(given[:count, :4])
        sides = [np.array(list(map(float, info[key])), np.float32) for key in ("image_width", "image_height")]
        regions = features, boxes, torch.from_numpy(np.stack(sides, 1)).to(ids.device)
    elif needs_regions:
        raise UserError(f"The backbone needs regions with boxes and image sizes, which {batch['dataset_name']} lacks.")
    else:
        counts, none = ids.new_zeros(len(ids)), ids[:, :0, None].float()
        regions = none, none.expand(-1, -1, 4), none.new_ones(len(ids), 2)
    return UpstreamImages(*regions, length_mask(counts, regions[0].shape[1]), ids[:, :0], ids[:, :0], batch)


class OfficiallyScored(Dataset):
    """Numbers a dataset's questions, and scores answers to them by the official rule."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "dataset":  # Pickling for a worker asks for these.
            raise AttributeError(name)
        return getattr(self.dataset, name)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        return Sample({**self.dataset[index], "row": torch.tensor(index)})

    @cached_property
    def _truths(self) -> list[Row]:
        parts = [part.annotation_db for part in self.dataset.datasets]
        return [imdb_row(part[index]) for part in parts for index in range(len(part))]

    def score(self, rows: Tensor, labels: Tensor) -> Scores:
        answers = list(map(self.dataset.answer_processor.idx2word, labels.tolist()))
        return score_rows([self._truths[row] for row in rows.tolist()], answers)


def with_official_scoring(dataset: Any) -> Any:
    """`dataset`, wrapped if it is one of questions in MMF's format."""
    parts = getattr(dataset, "datasets", None) or [None]
    if not (hasattr(parts[0], "answer_processor") and getattr(parts[0], "annotation_db", None)):
        return dataset
    first = parts[0].annotation_db[0]
    if not ("question_id" in first and {"question_str", "question"} & {*first}):
        return dataset
    registry.register(f"{dataset.dataset_name}_{dataset.dataset_type}_dataset", wrapped := OfficiallyScored(dataset))
    return wrapped
