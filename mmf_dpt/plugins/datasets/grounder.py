"""What the grounder reads of a dataset: questions and their images to learn from, and scene graphs to be scored by."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from mmf.common.registry import registry
from omegaconf import DictConfig
from torch import Tensor

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.scene_graphs import read_objects
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.errors import UserError
from mmf_dpt.gap.grounder import GrounderBatch, GrounderOptions, vocabulary_sample
from mmf_dpt.gap.phrases import commonest_words
from mmf_dpt.model.saved_grounder import GROUNDER
from mmf_dpt.model.tower_cache import GrounderStore, PatchStore, TowerCache
from mmf_dpt.options import parse_options
from mmf_dpt.plugins.datasets.dataset import BatchedDataset
from mmf_dpt.scoring.grounding import Query, queries, recall
from mmf_dpt.scoring.scores import Scores
from mmf_dpt.training.batches import Slice

SECTION = f"model_config.{GROUNDER}"


def grounder_options(config: DictConfig) -> GrounderOptions:
    """The options of the grounder that a run's `config` trains."""
    return parse_options(GrounderOptions, config.model_config[GROUNDER], SECTION)


def grounder_store(config: DictConfig, source: DataSource) -> GrounderStore:
    """What that grounder reads of the `source`'s images: their regions, or a tower's patches."""
    tower = grounder_options(config).load_tower()
    if tower is None:
        return source.regions()
    device = registry.get("current_device", torch.device("cpu"), no_warning=True)
    return PatchStore(TowerCache(tower, source.photos(), device))


class GrounderSplit(BatchedDataset):
    """Texts with the regions of their images, as the grounder's `inputs`."""

    def __init__(self, name: str, config: DictConfig, role: str, questions: Selection, store: GrounderStore) -> None:
        super().__init__(name, config, role)
        self.questions = questions
        self.store = store
        self.split = questions.name
        self.options = grounder_options(registry.get("config"))
        self.tokenizer = self.options.load_tokenizer()

    def _inputs(
        self, texts: Sequence[str], image_ids: Sequence[str], all_ids: Sequence[str], whole: bool = False
    ) -> GrounderBatch:
        """Text n is about `image_ids[n]`. The batch holds each image of `all_ids` once."""
        index_of = {image: index for index, image in enumerate(dict.fromkeys(all_ids))}
        images = [image.first(self.config.max_regions) for image in self.store.read(list(index_of))]
        return GrounderBatch.of(self.tokenizer, texts, images, [index_of[image] for image in image_ids], whole)


class TrainingQuestions(GrounderSplit):
    """The questions that the grounder learns from."""

    def vocabulary(self) -> list[str]:
        """The words that they commonly name."""
        sample = self.questions.read(vocabulary_sample(len(self)))
        is_private = self.dataset_name == "dpt_custom"
        images = [row["image_id"] for row in sample] if is_private else None
        return commonest_words((row["question"] for row in sample), self.options.vocabulary_size, images)

    def __len__(self) -> int:
        return len(self.questions.rows)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        """A slice gets the images of the whole batch, so the negatives do not depend on the slicing."""
        rows = self.questions.read(indices)
        whole = self.questions.read(indices.whole) if isinstance(indices, Slice) else rows
        texts = [row["question"] for row in rows]
        inputs = self._inputs(texts, [row["image_id"] for row in rows], [row["image_id"] for row in whole])
        return {"row": torch.tensor(indices), "inputs": inputs}


class ObjectNames(GrounderSplit):
    """The names in the scene graphs of the questions' images, which the grounder is scored on."""

    queries: list[Query]

    def read_queries(self, files: Sequence[Path]) -> None:
        graphs = read_objects(files, set(self.questions.image_ids))
        self.queries = []
        for image_id, objects in graphs.items():
            [image] = self.store.read([image_id])
            self.queries += queries(image, objects, self.config.max_regions)
        self.queries = self.queries[: self.config.max_scored]
        if not self.queries:
            raise UserError(f"No region of {self.split} matches an object in {', '.join(map(str, files))}.")
        notice(f"{self.dataset_type}: {len(self):,} object names in {len(graphs):,} scene graphs of {self.split}")

    def __len__(self) -> int:
        return len(self.queries)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        names = [self.queries[index].name for index in indices]
        image_ids = [self.queries[index].image_id for index in indices]
        return {"row": torch.tensor(indices), "names": self._inputs(names, image_ids, image_ids, whole=True)}

    def score(self, rows: Tensor, rankings: Tensor) -> Scores:
        return recall([self.queries[row] for row in rows.tolist()], rankings.tolist())

    def format_for_prediction(self, report: Mapping[str, Any]) -> list[dict[str, Any]]:
        """For each name, its image's regions from the likeliest on."""
        entries = []
        for row, ranking in zip(report["row"].tolist(), report["answer"].tolist(), strict=True):
            query = self.queries[row]
            regions = [region for region in ranking if region >= 0]
            entries.append({"imageId": query.image_id, "name": query.name, "regions": regions})
        return entries

    def examples(self, predictions: Iterable[Mapping[str, Any]], count: int) -> list[dict[str, str]]:
        return [{key: str(value) for key, value in prediction.items()} for prediction in islice(predictions, count)]


def load_grounder_split(
    name: str, config: DictConfig, role: str, source: DataSource, questions: Selection, splits: Sequence[str]
) -> GrounderSplit:
    """The grounder's dataset for `role`: the `questions` to train on, or the objects in their images."""
    store = grounder_store(registry.get("config"), source)
    store.require(questions.image_ids, source)
    if role == "train":
        notice(f"train: {len(questions.rows):,} questions of {questions.name} on {len(questions.image_ids):,} images")
        return TrainingQuestions(name, config, role, questions, store)
    scene_graphs = source.scene_graph_files(splits)
    if not scene_graphs:
        raise UserError(
            f"The grounder is scored on scene graphs, and {source} has none for {questions.name}. GQA's "
            "sceneGraphs.zip has those of train and val. With run_type=train and no val split, it only trains."
        )
    dataset = ObjectNames(name, config, role, questions, store)
    dataset.read_queries(scene_graphs)
    return dataset
