"""Questions on images as an MMF dataset. It builds whole batches, each padded only to its own longest."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from mmf.common.sample import Sample
from mmf.datasets.base_dataset import BaseDataset
from omegaconf import DictConfig
from torch import Tensor

from mmf_dpt.backbones.batching import ImageBatcher
from mmf_dpt.console import track
from mmf_dpt.data.datasets.scene_graphs import read_objects
from mmf_dpt.data.datasets.source import ImageStore
from mmf_dpt.data.images.photos import PatchStore
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.data.questions.table import shuffle_image_ids
from mmf_dpt.declarations.column import declaration_table
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.dpt.prompts import answer_tokens, batch_prompts
from mmf_dpt.files.tables import ROWS_IN_A_CHUNK, Row, cached_table
from mmf_dpt.gap.priors import Grounding, PriorStore
from mmf_dpt.plugins.datasets.fields import image_fields, prior_fields, text_fields
from mmf_dpt.scoring.grounding import attention_hits
from mmf_dpt.scoring.scores import Benchmark, MetricValue, Scores
from mmf_dpt.scoring.vqa_answers import SoftTargets

PROMPT_FORMAT = 1
PROMPT_SCHEMA = pa.schema(
    {"declaration": pa.string(), "ids": pa.list_(pa.int32()), "word_index": pa.list_(pa.int32()), "blank": pa.int32()}
)


class BatchedDataset(BaseDataset):
    """torch's DataLoader calls `__getitems__` for a batch, and MMF's collator takes the result as it is."""

    def __getitem__(self, index: int) -> Sample:
        return Sample({field: column[0] for field, column in self.__getitems__([index]).items()})

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        raise NotImplementedError


@dataclass(frozen=True)
class Parts:
    questions: Selection
    store: ImageStore
    answers: list[str]
    benchmark: Benchmark
    scene_graphs: Sequence[Path]
    grounding: Grounding | None


class ImageQuestions(BatchedDataset):
    def __init__(self, name: str, config: DictConfig, role: str, parts: Parts) -> None:
        super().__init__(name, config, role)
        self.questions, self.store, self.answers = parts.questions, parts.store, parts.answers
        self.benchmark, self._scene_graphs = parts.benchmark, parts.scene_graphs
        self.is_labelled = self.questions.column("answer").null_count == 0
        self._labels = {answer: label for label, answer in enumerate(self.answers)}
        self._soft_targets = SoftTargets(self.answers)
        shuffles = config.shuffle_images and role != "train"
        self._swapped = shuffle_image_ids(self.questions.column("image_id")) if shuffles else {}
        self.split = self.questions.name + ("_shuffled" if shuffles else "")
        self._priors = parts.grounding and PriorStore(parts.grounding, self.questions, self._swapped)

    def init_processors(self) -> None:
        """MMF makes the configured processors attributes; then all their work on this split is done, once."""
        super().init_processors()
        table, name, tokenizer = self.questions.table, self.questions.name, self.prompt.tokenizer
        answer_length = max(map(len, answer_tokens(tokenizer, self.answers)))
        declared = declaration_table(table, self.declarer.declarer, name) if self.prompt.has_declaration else None

        def rows() -> Iterator[Row]:
            for start in range(0, len(table), ROWS_IN_A_CHUNK):
                span = slice(start, start + ROWS_IN_A_CHUNK)
                questions = table.arrow["question"][span].to_pylist()
                declarations = declared.arrow["declaration"][span].to_pylist() if declared else [MASK] * len(questions)
                prompts = self.prompt.prompts(questions, declarations, answer_length)
                yield from ({"declaration": d, **prompt} for d, prompt in zip(declarations, prompts, strict=True))

        key = [PROMPT_FORMAT, (declared or table).key, tokenizer.key, self.prompt.form, answer_length]
        self._prompts = cached_table(
            "prompts", key, PROMPT_SCHEMA, lambda: track(rows(), f"Tokenizing {name}", len(table))
        )
        max_regions = None if isinstance(self.store, PatchStore) else self.config.max_regions
        self._batch_images = ImageBatcher(tokenizer, max_regions, self.config.tags)
        self.key = [*self.questions.key, self._prompts.key, self.store.key]

    def __len__(self) -> int:
        return len(self.questions.rows)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        questions, prompts = self._rows(indices)
        images = [self._swapped.get(row["image_id"], row["image_id"]) for row in questions]
        batch: dict[str, Any] = {
            **text_fields(batch_prompts(prompts)),
            **image_fields(self._batch_images(self.store.read(images))),
            **(prior_fields(self._priors.read(indices, images)) if self._priors else {}),
            "row": torch.tensor(indices),
        }
        return {**batch, "targets": self._targets(questions)} if self.is_labelled else batch

    def _targets(self, questions: Sequence[Row]) -> Tensor:
        """Each answer's credit [B, C]."""
        targets = torch.zeros(len(questions), len(self.answers))
        for soft_scores, question in zip(targets.numpy(), questions, strict=True):
            if question["answers"]:
                earned = self._soft_targets(question["answers"])
                soft_scores[list(earned)] = list(earned.values())
            else:
                right = question["accepted"] or [question["answer"]]
                soft_scores[[self._labels[answer] for answer in right if answer in self._labels]] = 1
        return targets

    def _rows(self, indices: Sequence[int]) -> tuple[list[Any], list[Any]]:
        rows = self.questions.rows[list(indices)].tolist()
        return self.questions.table.rows(rows), self._prompts.rows(rows)

    def _answered(self, rows: Tensor, labels: Tensor) -> dict[str, str]:
        questions = self.questions.read(rows.tolist())
        return {question["id"]: self.answers[label] for question, label in zip(questions, labels.tolist(), strict=True)}

    def score(self, rows: Tensor, labels: Tensor) -> Scores:
        return self.benchmark.score(self._answered(rows, labels))

    def score_attention(self, rows: Tensor, foci: Tensor) -> MetricValue:
        questions = self.questions.read(rows.tolist())
        graphs = read_objects(self._scene_graphs, {question["image_id"] for question in questions})
        return attention_hits(questions, foci.numpy(), graphs)

    def format_for_prediction(self, report: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [self.benchmark.entry(*pair) for pair in self._answered(report["row"], report["answer"]).items()]

    def examples(self, predictions: Iterable[Mapping[str, Any]], count: int) -> list[dict[str, str]]:
        """One question for each declaration, in the split's order."""
        found: dict[str, dict[str, str]] = {}
        indices = range(min(len(self), 100 * count))
        for question, prompt, predicted in zip(*self._rows(indices), predictions, strict=False):
            _, answer = predicted.values()
            shown = {"question": question["question"], "declaration": prompt["declaration"], "answer": answer}
            key = prompt["declaration"] if self.prompt.has_declaration else question["question"]
            found.setdefault(key, {**shown, "truth": question["answer"] or ""})
        return list(found.values())[:count]
