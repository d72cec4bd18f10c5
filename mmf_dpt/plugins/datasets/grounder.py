"""What the grounder reads of a dataset: questions and their images to learn from, and scene graphs to be scored by."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from mmf.common.registry import registry
from omegaconf import DictConfig
from torch import Tensor

from mmf_dpt.backbones.batching import ImageBatcher
from mmf_dpt.console import notice
from mmf_dpt.data.datasets.scene_graphs import read_objects
from mmf_dpt.data.images.regions import RegionStore
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.errors import UserError
from mmf_dpt.gap.batching import batch_phrases
from mmf_dpt.gap.grounder import GrounderOptions
from mmf_dpt.gap.phrases import commonest_words
from mmf_dpt.options import parse_options
from mmf_dpt.plugins.datasets.dataset import BatchedDataset
from mmf_dpt.plugins.models.grounder import GROUNDER, SECTION
from mmf_dpt.scoring.grounding import queries, recall
from mmf_dpt.scoring.scores import Scores

QUESTIONS_FOR_VOCABULARY = 50_000  # At most, evenly spaced.


class GrounderData(BatchedDataset):
    def __init__(self, name: str, config: DictConfig, role: str, questions: Selection, store: RegionStore) -> None:
        super().__init__(name, config, role)
        self.questions, self.store, self.split = questions, store, questions.name
        self.options = parse_options(GrounderOptions, registry.get("config").model_config[GROUNDER], SECTION)
        self.tokenizer, self._batch_images = self.options.load_tokenizer(), ImageBatcher(None, config.max_regions)

    def _inputs(self, texts: Sequence[str], image_ids: Sequence[str], whole: bool = False) -> dict[str, Any]:
        images = self._batch_images(self.store.read(image_ids))
        return {"phrases": vars(batch_phrases(self.tokenizer, texts, whole)), "images": vars(images)}


class QuestionsAndImages(GrounderData):
    def vocabulary(self) -> list[str]:
        sample = self.questions.read(range(0, len(self), len(self) // QUESTIONS_FOR_VOCABULARY + 1))
        return commonest_words((row["question"] for row in sample), self.options.vocabulary_size)

    def __len__(self) -> int:
        return len(self.questions.rows)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        """A slice gets the images of the whole batch, each once, so the negatives do not depend on the slicing."""
        rows, whole = self.questions.read(indices), self.questions.read(getattr(indices, "whole", indices))
        images = list(dict.fromkeys(row["image_id"] for row in whole))
        own = torch.tensor([images.index(row["image_id"]) for row in rows])
        return {"own_image": own, **self._inputs([row["question"] for row in rows], images)}


class ObjectNames(GrounderData):
    """The names in the scene graphs of the questions' images."""

    is_labelled = True

    def read_queries(self, files: Sequence[Path]) -> "ObjectNames":
        graphs, most = read_objects(files, set(self.questions.image_ids)), self.config.max_regions
        found = (query for image, own in graphs.items() for query in queries(self.store.read([image])[0], own, most))
        self.queries = list(found)[: self.config.max_scored]
        if not self.queries:
            raise UserError(f"No region of {self.split} matches an object in {', '.join(map(str, files))}.")
        notice(f"{self.dataset_type}: {len(self):,} object names in {len(graphs):,} scene graphs of {self.split}")
        return self

    def __len__(self) -> int:
        return len(self.queries)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        asked = [self.queries[index] for index in indices]
        inputs = self._inputs([query.name for query in asked], [query.image_id for query in asked], whole=True)
        return {"row": torch.tensor(indices), **inputs}

    def score(self, rows: Tensor, rankings: Tensor) -> Scores:
        return recall([self.queries[row] for row in rows.tolist()], rankings.tolist())

    def format_for_prediction(self, report: Mapping[str, Any]) -> list[dict[str, Any]]:
        asked = [self.queries[row] for row in report["row"].tolist()]
        rankings = [[region for region in best if region >= 0] for best in report["answer"].tolist()]
        return [{"imageId": q.image_id, "name": q.name, "regions": r} for q, r in zip(asked, rankings, strict=True)]

    def examples(self, predictions: Iterable[Mapping[str, Any]], count: int) -> list[dict[str, str]]:
        return [{key: str(value) for key, value in predicted.items()} for predicted in islice(predictions, count)]
