"""Questions on regions as an MMF dataset. It builds whole batches, each padded only to its own longest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import torch
from mmf.common.sample import Sample
from mmf.datasets.base_dataset import BaseDataset
from omegaconf import DictConfig

from mmf_dpt.backbones.batching import ImageBatcher
from mmf_dpt.console import ProgressBar
from mmf_dpt.data.questions import wrong_images
from mmf_dpt.data.regions import RegionStore
from mmf_dpt.data.splits import Selection
from mmf_dpt.data.tables import Row, cached_table
from mmf_dpt.dpt.prompts import answer_tokens, batch_prompts
from mmf_dpt.plugins.fields import image_fields, text_fields

UNLISTED = -1

PROMPT_FORMAT = 1
PROMPT_SCHEMA = pa.schema(
    {"declaration": pa.string(), "ids": pa.list_(pa.int32()), "word_index": pa.list_(pa.int32()), "blank": pa.int32()}
)


class RegionQuestions(BaseDataset):
    def __init__(
        self, name: str, config: DictConfig, role: str, questions: Selection, store: RegionStore, answers: list[str]
    ) -> None:
        super().__init__(name, config, role)
        self.questions, self.store, self.answers = questions, store, answers
        self.is_labelled = questions.column("answer").null_count == 0
        self._labels = {answer: label for label, answer in enumerate(answers)}
        self._swapped = wrong_images(questions.column("image_id")) if config.shuffle_images and role != "train" else {}
        self.split = f"{questions.name}_shuffled" if self._swapped else questions.name

    def init_processors(self) -> None:
        """MMF makes the configured processors attributes; then all their work on this split is done, once."""
        super().init_processors()
        declarer, tokenizer = self.declarer.declarer, self.prompt.tokenizer
        answer_length = max(map(len, answer_tokens(tokenizer, self.answers)))
        table = self.questions.table

        def rows() -> Iterator[Row]:
            with ProgressBar(f"Declaring {self.questions.name}", len(table)) as bar:
                for chunk in table.arrow["question"].chunks:
                    questions = chunk.to_pylist()
                    declarations = declarer(questions)
                    prompts = self.prompt.prompts(questions, declarations, answer_length)
                    yield from ({"declaration": d, **prompt} for d, prompt in zip(declarations, prompts, strict=True))
                    bar.advance(len(questions))

        key = [PROMPT_FORMAT, table.key, declarer.key, tokenizer.key, self.prompt.form, answer_length]
        self._prompts = cached_table("prompts", key, PROMPT_SCHEMA, rows)
        self._batch_images = ImageBatcher(tokenizer, self.config.max_regions)

    def __len__(self) -> int:
        return len(self.questions.rows)

    def __getitem__(self, index: int) -> Sample:
        return Sample({field: column[0] for field, column in self.__getitems__([index]).items()})

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        """torch's DataLoader calls this for a batch, and MMF's collator takes the result as it is."""
        questions, prompts = self._rows(indices)
        regions = self.store.read([self._swapped.get(row["image_id"], row["image_id"]) for row in questions])
        batch: dict[str, Any] = {
            **text_fields(batch_prompts(prompts)),
            **image_fields(self._batch_images(regions)),
            "question_ids": [row["id"] for row in questions],  # MMF would take a `question_id` for a tensor.
        }
        if self.is_labelled:
            batch["label"] = torch.tensor([self._labels.get(row["answer"], UNLISTED) for row in questions])
            batch["targets"] = (batch["label"][:, None] == torch.arange(len(self.answers))).float()
        return batch

    def _rows(self, indices: Sequence[int]) -> tuple[list[Any], list[Any]]:
        rows = self.questions.rows[list(indices)].tolist()
        return self.questions.table.rows(rows), self._prompts.rows(rows)

    def format_for_prediction(self, report: Mapping[str, Any]) -> list[dict[str, str]]:
        """The format of GQA's leaderboard."""
        pairs = zip(report["question_ids"], report["answer"].tolist(), strict=True)
        return [{"questionId": question_id, "prediction": self.answers[label]} for question_id, label in pairs]

    def examples(self, predictions: Sequence[Mapping[str, str]], count: int) -> list[list[str]]:
        """Question, declaration, prediction and truth: one question for each declaration, in the split's order."""
        found: dict[str, list[str]] = {}
        indices = range(min(len(self), 100 * count))
        for question, prompt, predicted in zip(*self._rows(indices), predictions, strict=False):
            row = [question["question"], prompt["declaration"], predicted["prediction"], question["answer"] or ""]
            found.setdefault(prompt["declaration"], row)
        return list(found.values())[:count]
