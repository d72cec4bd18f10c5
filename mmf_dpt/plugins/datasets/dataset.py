"""Questions on images as an MMF dataset. It builds whole batches, each padded only to its own longest."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import mean
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc
import torch
from mmf.common.batch_collator import BatchCollator
from mmf.common.sample import Sample, SampleList
from mmf.datasets.base_dataset import BaseDataset
from numpy.typing import NDArray
from omegaconf import DictConfig
from torch import Tensor

from mmf_dpt.backbones.prompts import Prompt
from mmf_dpt.console import notice
from mmf_dpt.data.datasets.scene_graphs import read_objects
from mmf_dpt.data.questions.matching import answer_key, official_score, own_score, question_key
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.data.questions.table import shuffle_image_ids
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.files.tables import Row
from mmf_dpt.gap.priors import batch_priors
from mmf_dpt.model.batch import OwnChoices
from mmf_dpt.model.budget import Budget
from mmf_dpt.model.caches import prior_table, prompt_table, read_each
from mmf_dpt.model.confidence import FEWEST_PHOTOS, FEWEST_QUESTIONS
from mmf_dpt.model.pipeline import own_choices
from mmf_dpt.model.unread_text import unread_in_prompts
from mmf_dpt.plugins.datasets.processors import OwnProcessors
from mmf_dpt.plugins.datasets.shared import SharedInputs
from mmf_dpt.scoring.grounding import attention_hit_rate
from mmf_dpt.scoring.scored import scored_row
from mmf_dpt.scoring.scores import Benchmark, MetricValue, Scores
from mmf_dpt.scoring.seen import Mask, Seen
from mmf_dpt.scoring.tables import TableBenchmark
from mmf_dpt.sequences import distinct
from mmf_dpt.training.batches import ImageGroups

# To find so many distinct declarations to show, this many times as many questions are looked at.
QUESTIONS_FOR_AN_EXAMPLE = 100


class BatchedDataset(BaseDataset):
    """A dataset that builds a batch in one call. torch's DataLoader makes it, and MMF's collator keeps the result."""

    split: str  # The name under which its results are filed.
    is_labelled = True
    key: object = None  # Changes when its content does.
    lengths: NDArray[np.integer] | None = None  # If set, a batch holds examples of like length.
    image_groups: ImageGroups | None = None  # If set, questions on one image are kept together.

    def __getitem__(self, index: int) -> Sample:
        """A batch of one."""
        return Sample(self.__getitems__([index]))

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        raise NotImplementedError

    def examples(self, predictions: Iterable[Mapping[str, Any]], count: int) -> list[dict[str, str]]:
        """Up to `count` rows of a table that shows what the model answered."""
        return []


def collate(dataset: BaseDataset, indices: Sequence[int]) -> SampleList:
    """One batch of any dataset, without a loader."""
    items = dataset.__getitems__(indices) if isinstance(dataset, BatchedDataset) else [dataset[n] for n in indices]
    return BatchCollator(dataset.dataset_name, dataset.dataset_type)(items)


class ImageQuestions(BatchedDataset):
    """One split, for the dpt model. A batch has the model's `inputs`, each question's `row`, and any `targets`."""

    def __init__(
        self,
        name: str,
        config: DictConfig,
        role: str,
        questions: Selection,
        shared: SharedInputs,
        benchmark: Benchmark,
        scene_graphs: Sequence[Path],
    ) -> None:
        super().__init__(name, config, role)
        self.questions = questions
        self.checksum = questions.checksum
        self.pipeline = shared.pipeline
        self.images = shared.images
        self.benchmark = benchmark
        self.is_labelled = questions.column("answer").null_count == 0
        shuffles = config.shuffle_images and role != "train"
        self.split = f"{questions.name}_shuffled" if shuffles else questions.name
        self._swapped = shuffle_image_ids(questions.column("image_id")) if shuffles else {}
        self._scene_graphs = scene_graphs
        self.shared = shared
        self._listed = set(map(answer_key, self.pipeline.info.answers))
        self.rule = benchmark.rule if isinstance(benchmark, TableBenchmark) else official_score
        in_table = pc.unique(questions.column("answer")).drop_null().to_pylist() if self.rule is own_score else ()
        self._names = replace(self.pipeline.names, in_table=in_table)
        self.set_aside: ImageQuestions | None = None
        self.holds_out_questions = False  # In place of whole photos.
        self._own_processors: OwnProcessors | None = None
        image_ids = questions.column("image_id")
        self._image_numbers = pc.index_in(image_ids, pc.unique(image_ids)).to_numpy()
        if config.questions_per_image > 1:
            self.image_groups = ImageGroups(self._image_numbers, config.questions_per_image)

    def init_processors(self) -> None:
        """MMF calls this once. It does the pipeline's slow steps for the whole split, or finds them in the cache."""
        pipeline = copy(self.pipeline)  # The T5 and the grounder that it loads are freed with it.
        if OwnProcessors.are_in(self.config.processors):
            self._own_processors = OwnProcessors(self.config.processors, pipeline)
        self._prompts = prompt_table(pipeline, self.questions.table, self.questions.name)
        for line in unread_in_prompts(pipeline, self._prompts, self.questions.name):
            notice(line)
        self._priors = None
        if self.shared.prior_images:
            self._priors = prior_table(pipeline, self.shared.prior_images, self.questions, self._swapped)
        self._head_inputs = self.shared.head_inputs(self.questions, self._swapped)
        self._checksums: dict[str, str] = {}
        if self.pipeline.options.writes:
            photos = self.shared.identities(self.questions.image_ids)
            self._checksums = {image: photo.pixels for image, photo in photos.items()}
        self.key = [*self.questions.key, self._prompts.key, self.images.key]
        if self.set_aside:
            self.set_aside.init_processors()

    @property
    def with_set_aside(self) -> Selection:
        """Its own questions, and then those that were set aside from them."""
        parts = [self, self.set_aside] if self.set_aside else [self]
        return replace(self.questions, rows=np.concatenate([part.questions.rows for part in parts]))

    def require_images(self, indices: NDArray[np.int64]) -> None:
        """Make the images of some questions ready. A run that tunes nothing leaves most of train's unread."""
        chosen = replace(self.questions, rows=self.questions.rows[indices])
        self.images.require([self._swapped.get(image, image) for image in chosen.image_ids], self.questions.name)

    def cut(self, budget: Budget, most: float, indices: Sequence[int]) -> list[slice]:
        """The stretches of `indices` that keep to the `budget`, with at `most` so many questions."""
        own = list(indices)
        return list(budget.cut(self._image_numbers[own].tolist(), self._prompt_lengths[own].tolist(), most))

    @cached_property
    def _prompt_lengths(self) -> NDArray[np.int32]:
        return pc.list_value_length(self._prompts.arrow["ids"]).to_numpy()[self.questions.rows]

    def __len__(self) -> int:
        return len(self.questions.rows)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        questions, prompts = self._rows(indices)
        image_ids: list[str] = [row["image_id"] for row in questions]
        image_ids = [self._swapped.get(image, image) for image in image_ids]
        distinct_ids, image_index = distinct(image_ids, str)
        priors = batch_priors(self._priors.rows(indices)) if self._priors else None
        inputs = self.pipeline.collate(cast(list[Prompt], prompts), self.images.read(distinct_ids), image_index, priors)
        if self.pipeline.options.scores:
            images = read_each(self.shared.plain_images, image_ids)
            inputs = replace(
                inputs, asked=self.pipeline.asked([self.pipeline.as_read(row["question"]) for row in questions], images)
            )
        inputs = replace(inputs, choices=_choices_of(questions))
        if self._head_inputs:
            inputs = replace(inputs, head_inputs=self._head_inputs.select(torch.tensor(indices)))
        if self._checksums:
            inputs = replace(inputs, photo_checksums=[self._checksums[image] for image in distinct_ids])
        batch = {"row": torch.tensor(indices), "inputs": inputs}
        if self.is_labelled:
            batch["targets"] = self.pipeline.encode_targets(questions)
        return batch

    def _rows(self, indices: Sequence[int]) -> tuple[Sequence[Row], Sequence[Row]]:
        """The questions at `indices`, and their prompts."""
        rows = self.questions.rows[list(indices)].tolist()
        questions = self.questions.table.rows(rows)
        if self._own_processors:
            return questions, [self._own_processors(row["question"]) for row in questions]
        return questions, self._prompts.rows(rows)

    def _answers_by_id(self, rows: Tensor, labels: Tensor) -> dict[str, str]:
        questions = self.questions.read(rows.tolist())
        answers = self._names.decode(labels, _choices_of(questions))
        return {question["id"]: answer for question, answer in zip(questions, answers, strict=True)}

    def made_from(self) -> dict[str, str | None]:
        """The pretrained `weights`, the detector of the `features`, and the checksum of the `questions`."""
        weights = self.pipeline.options.backbone.get("weights")
        return {"weights": weights, "features": self.pipeline.info.detector, "questions": self.checksum}

    def score(self, rows: Tensor, labels: Tensor) -> Scores:
        return self.benchmark.score(self._answers_by_id(rows, labels))

    def seen(self, rows: Tensor, labels: Tensor) -> Seen | None:
        """What the model has trained on of the questions `rows`, to which it gave the answers `labels`."""
        record = self.pipeline.info.trained_on
        on_photos, repeated = (mask[rows.numpy()] for mask in self.shared.trained_on(self.questions, record))

        def accuracy(chosen: Mask) -> float:
            is_chosen = torch.from_numpy(chosen)
            questions = self.questions.read(rows[is_chosen].tolist())
            answers = self._names.decode(labels[is_chosen], _choices_of(questions))
            return 100 * mean(map(self.rule, questions, answers))

        return Seen.of(on_photos, repeated, accuracy, record.is_whole)

    def fit_to_calibrate(self) -> Mask:
        """The questions that can calibrate a confidence: each once, and none that the model trains on.

        There are none if they are too few, or on too few photos.
        """
        photos = self.shared.identities(self.questions.image_ids)
        columns = (self.questions.column(name).to_pylist() for name in ("image_id", "question"))
        asked = [(photos[image].pixels, question_key(question)) for image, question in zip(*columns, strict=True)]
        first_places = {pair: place for place, pair in reversed(list(enumerate(asked)))}
        is_fit = np.isin(np.arange(len(asked)), list(first_places.values()))
        if self.dataset_type != "train":  # Those that are set aside from train are in the record, and not trained on.
            is_fit &= ~self.shared.trained_on(self.questions, self.pipeline.info.trained_on)[1]
        distinct_photos = {asked[place][0] for place in np.flatnonzero(is_fit)}
        return is_fit & (is_fit.sum() >= FEWEST_QUESTIONS and len(distinct_photos) >= FEWEST_PHOTOS)

    def score_attention(self, rows: Tensor, boxes: Tensor) -> MetricValue:
        """How often the most attended `boxes` [N, 4] of the questions `rows` lie on an object that they name."""
        questions = self.questions.read(rows.tolist())
        graphs = read_objects(self._scene_graphs, {question["image_id"] for question in questions})
        return attention_hit_rate(questions, boxes.numpy(), graphs)

    def format_for_prediction(self, report: Mapping[str, Any]) -> list[dict[str, Any]]:
        """A batch's answers as entries of the leaderboard's file."""
        answers = self._answers_by_id(report["row"], report["answer"])
        return [self.benchmark.entry(question_id, answer) for question_id, answer in answers.items()]

    def scored_rows(self, report: Mapping[str, Any]) -> list[dict[str, Any]]:
        """A batch's rows of scored.csv, each with any answer of the `untrained` model."""
        questions = self.questions.read(report["row"].tolist())
        decode = partial(self._names.decode, choices=_choices_of(questions))
        shortlists = zip(*map(decode, report["shortlist"].cpu().transpose(0, 1)), strict=True)
        columns = (decode(report["answer"]), report["confidence"].tolist(), shortlists)
        rows = []
        for question, answer, confidence, candidates in zip(questions, *columns, strict=True):
            rows.append(
                scored_row(
                    question, answer, confidence, candidates, self._listed, self.pipeline.options.writes, self.rule
                )
            )
        untrained = decode(report["untrained_answer"]) if "untrained_answer" in report else [None] * len(rows)
        return [
            {**row, "calibrated": calibrated, "untrained": answer}
            for row, calibrated, answer in zip(rows, report["calibrated"].tolist(), untrained, strict=True)
        ]

    def examples(self, predictions: Iterable[Mapping[str, Any]], count: int) -> list[dict[str, str]]:
        """One question for each declaration, in the split's order."""
        questions, prompts = self._rows(range(min(len(self), QUESTIONS_FOR_AN_EXAMPLE * count)))
        examples: dict[str, dict[str, str]] = {}
        for question, prompt, prediction in zip(questions, prompts, predictions, strict=False):
            _, answer = prediction.values()
            example = {
                "question": question["question"],
                "declaration": prompt["declaration"] or MASK,
                "answer": answer,
                "truth": question["answer"] or "",
            }
            examples.setdefault(prompt["declaration"] or question["question"], example)
        return list(examples.values())[:count]


def _choices_of(questions: Sequence[Row]) -> OwnChoices:
    return own_choices(row["choices"] for row in questions)
