"""MMF's own datasets of questions, unchanged, under the dpt model and the official metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from mmf.common.registry import registry
from mmf.common.sample import Sample, SampleList
from omegaconf import DictConfig
from torch import Tensor
from torch.utils.data import Dataset

from mmf_dpt.backbones.batches import RegionBatch, Tags
from mmf_dpt.data.datasets.imdb import imdb_row
from mmf_dpt.data.images.regions import MMF
from mmf_dpt.data.questions.splits import ROLES
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import Row
from mmf_dpt.model.batch import Batch
from mmf_dpt.model.dataset_info import DatasetInfo, RegionSpec
from mmf_dpt.model.old_formats import MMF_MAX_FEATURES
from mmf_dpt.modules.tensors import length_mask
from mmf_dpt.plugins.datasets.dataset import ImageQuestions, collate
from mmf_dpt.plugins.datasets.fields import texts_in
from mmf_dpt.plugins.datasets.processors import TextProcessor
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
    given = processors.text_processor
    is_ours = issubclass(registry.get_processor_class(given.get("type")) or object, TextProcessor)
    params = {key: f"${{model_config.dpt.{key}}}" for key in ("backbone", "task", "prompt", "declarer")}
    params["answers"] = f"${{{path}.processors.answer_processor.params.vocab_file}}"
    if is_ours:
        given.params = {**dict(given.get("params") or {}), **params}
    else:
        processors.text_processor = {"type": "dpt_text", "params": params}
    section["return_features_info"] = True
    if not section.get("use_ocr"):
        processors.pop("context_processor", None)  # VizWiz's would download fastText.
    if not keeps_boxes:
        processors.pop("transformer_bbox_processor", None)


def loaded_split(name: str) -> Any:
    """A split of the dataset `name` that the run has loaded and that is not empty: by choice, the training one."""
    splits = (registry.get(f"{name}_{role}_dataset", no_warning=True) for role in ROLES)
    return next((split for split in splits if split is not None and len(split)), None)


def dataset_info(name: str) -> DatasetInfo:
    """What the dataset `name` tells the model. For one of MMF's it is read off its config and its first question."""
    dataset = loaded_split(name)
    if dataset is None:
        raise UserError(f"The run has loaded no questions of {name}.")
    if isinstance(dataset, ImageQuestions):
        return dataset.pipeline.info
    vocabulary = registry.get(f"{name}_answer_processor", no_warning=True) or dataset.answer_processor
    answers = [vocabulary.idx2word(index) for index in range(vocabulary.get_true_vocab_size())]
    features = dataset[0].get("image_feature_0")
    section = registry.get("config").dataset_config[name]
    regions = RegionSpec(
        feature_size=0 if features is None else features.shape[-1],
        detector=section.get("detector", MMF),
        max_regions=section.get("max_features", MMF_MAX_FEATURES),
        tags=None,
    )
    return DatasetInfo(answers, regions)


def first_batch(name: str) -> SampleList | None:
    """One question of any dataset, ours too. None if that is not loaded."""
    dataset = loaded_split(name)
    return None if dataset is None else collate(dataset, [0])


def model_inputs(batch: Mapping[str, Any], needs_regions: bool = True) -> Batch:
    """The model's `Batch`: that of our datasets, or one made of the fields of MMF's."""
    if isinstance(batch.get("inputs"), Batch):
        return batch["inputs"]
    return Batch(texts_in(batch), _regions_in(batch, needs_regions))


@dataclass(frozen=True)
class UpstreamImages(RegionBatch):
    """Regions with all `fields` of their batch, for an MMF model that reads its own."""

    fields: Mapping[str, Any]

    def blank(self) -> RegionBatch:
        blank: Any = super().blank()
        return replace(blank, fields=map_floats(self.fields, torch.zeros_like))


def map_floats(fields: Mapping[str, Any], function: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    """`fields`, with `function` applied to each floating-point tensor."""
    return {
        name: function(value) if isinstance(value, Tensor) and value.is_floating_point() else value
        for name, value in fields.items()
    }


def _regions_in(batch: Mapping[str, Any], needs_regions: bool) -> UpstreamImages:
    """The regions in MMF's fields, padded to the batch's longest. Without any, or without boxes, there are none."""
    count = len(batch["input_ids"])
    device = batch["input_ids"].device
    info = batch.get("image_info_0") or {}
    if all(info.get(key) is not None for key in ("bbox", "image_width", "image_height", "max_features")):
        counts = info["max_features"].clamp(max=batch["image_feature_0"].shape[1])
        features = batch["image_feature_0"][:, : counts.max()]
        boxes = features.new_zeros(*features.shape[:2], 4)
        for padded, given, regions in zip(boxes, info["bbox"], counts.tolist(), strict=True):
            padded[:regions] = torch.as_tensor(given[:regions, :4])
        sides = zip(info["image_width"], info["image_height"], strict=True)
        sizes = torch.tensor([[float(width), float(height)] for width, height in sides], device=device)
    elif needs_regions:
        raise UserError(f"The backbone needs regions with boxes and image sizes, which {batch['dataset_name']} lacks.")
    else:
        counts = torch.zeros(count, dtype=torch.long, device=device)
        features = torch.zeros(count, 0, 1, device=device)
        boxes = torch.zeros(count, 0, 4, device=device)
        sizes = torch.ones(count, 2, device=device)
    mask = length_mask(counts, features.shape[1])
    return UpstreamImages(sizes, features, boxes, mask, Tags.none(count, device), batch)


class OfficiallyScored(Dataset):
    """One of MMF's datasets, with each question's `row` in its samples, and the official way to score answers."""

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
    def _questions(self) -> list[Row]:
        databases = [part.annotation_db for part in self.dataset.datasets]
        return [imdb_row(database[index]) for database in databases for index in range(len(database))]

    def score(self, rows: Tensor, labels: Tensor) -> Scores:
        answers = [self.dataset.answer_processor.idx2word(label) for label in labels.tolist()]
        return score_rows([self._questions[row] for row in rows.tolist()], answers)


def with_official_scoring(dataset: Any) -> Any:
    """`dataset`, wrapped if it is one of questions in MMF's format."""
    parts = getattr(dataset, "datasets", None)
    if not (parts and hasattr(parts[0], "answer_processor") and getattr(parts[0], "annotation_db", None)):
        return dataset
    first = parts[0].annotation_db[0]
    if not ("question_id" in first and ("question_str" in first or "question" in first)):
        return dataset
    wrapped = OfficiallyScored(dataset)
    registry.register(f"{dataset.dataset_name}_{dataset.dataset_type}_dataset", wrapped)
    return wrapped
