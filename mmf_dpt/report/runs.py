"""What a run left in its folder, and the questions that it answered."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from mmf_dpt.console import notice
from mmf_dpt.data.datasets import gqa, vqa
from mmf_dpt.data.datasets.catalog import DATASETS, open_saved_source
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.imdb import read_imdb
from mmf_dpt.data.datasets.own_splits import Reading
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.questions.splits import Splits
from mmf_dpt.data.questions.table import questions_checksum
from mmf_dpt.data.sheets.rows import without_formula
from mmf_dpt.errors import UserError
from mmf_dpt.files.json_files import stream_items
from mmf_dpt.files.runs import RECORD, SCORED_FILE
from mmf_dpt.files.tables import Row
from mmf_dpt.registry import type_of
from mmf_dpt.scoring.scored import read_scored
from mmf_dpt.scoring.seen import Seen
from mmf_dpt.training.curves import read_curves

# A question's type by its id. It is None where the dataset gives none.
Types = dict[str, str | None]


@dataclass(frozen=True)
class Run:
    """A run that scored a labelled split, on one of our datasets or on one of MMF's own."""

    name: str
    folder: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._read("config.yaml", yaml.safe_load)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return self._read("metrics.json", json.loads)

    def _read(self, name: str, parse: Callable[[bytes], Any]) -> dict[str, Any]:
        try:
            return dict(parse((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
            raise UserError(f"{self.folder} is no run that scored a labelled split: it has no whole {name}.") from error

    @property
    def training_questions(self) -> dict[str, str] | None:
        """The checksums of the questions that it trained and validated on, if it recorded them."""
        return self._read(RECORD, json.loads)["questions"] if (self.folder / RECORD).is_file() else None

    @cached_property
    def curves(self) -> dict[str, dict[int, float]]:
        return read_curves(self.folder)

    @cached_property
    def answers(self) -> dict[str, str]:
        """The predictions by question id. Every leaderboard's entry is an id and then an answer."""
        entries = (entry.values() for entry in stream_items(self.folder / "predictions.json"))
        return {str(question_id): answer for question_id, answer in entries}

    @cached_property
    def scored(self) -> dict[str, dict[str, str]]:
        """The rows of its scored.csv by question id, if it has that. Their own ids are spelled for a spreadsheet."""
        rows = read_scored(self.folder)
        by_cell = {row.get("id"): row for row in rows}
        if rows and not all(without_formula(key) in by_cell for key in self.answers):
            notice(f"{self.folder / SCORED_FILE} has been edited, so the report does without it.")
            return {}
        return {key: by_cell[without_formula(key)] for key in self.answers} if rows else {}

    @property
    def dataset(self) -> str:
        return self.config["datasets"]

    @property
    def dataset_options(self) -> dict[str, Any]:
        return self.config["dataset_config"][self.dataset]

    @property
    def description(self) -> dict[str, str]:
        """Its backbone and weights, its task and GAP's prior. An MMF model without DPT has only a name."""
        if self.config["model"] != "dpt":
            return {"backbone": self.config["model"], "weights": "", "task": "", "prior": ""}
        model = self.config["model_config"]["dpt"]
        backbone = model["backbone"]
        name = f"{backbone['model']} (MMF)" if backbone["type"] == "mmf" else backbone["type"]
        weights = backbone.get("weights") or ""
        if start := model.get("init_from"):
            weights = f"{weights}, by way of {start}"
        return {"backbone": name, "weights": weights, "task": model["task"], "prior": type_of(model["gap"]["prior"])}

    def questions(self) -> list[Row]:
        """The questions that it answered, with their true answers."""
        if "accuracy" not in self.metrics:
            raise UserError(f"A report takes runs that answer questions and have an accuracy, unlike {self.folder}.")
        checksum = self.metrics.get("made_from", {}).get("questions")
        for rows in self._readings():
            answered = [row for row in rows if row["id"] in self.answers]
            if len(answered) == len(self.answers) and checksum in (None, questions_checksum(answered)):
                return answered
        if len(answered) < len(self.answers):
            raise UserError(f"{self.dataset} no longer has all the questions that {self.folder} answered.")
        raise UserError(f"The questions of {self.dataset} have changed since {self.folder} was scored on them.")

    def _readings(self) -> Iterator[list[Row]]:
        """The questions among which its own are. A run reads its table as the release that it began under did."""
        if self.dataset not in DATASETS:
            yield self._annotations()
            return
        source, splits = self._scored_splits
        yield source.questions(splits).arrow.to_pylist()
        if isinstance(source, Custom):
            yield replace(source, reading=Reading("none", as_stored=True)).questions(splits).arrow.to_pylist()
            if source.has_own_splits:  # Release 1 drew its own where a table only marks its test questions.
                yield replace(source, reading=Reading("rank", as_stored=True)).questions(splits).arrow.to_pylist()

    @property
    def seen(self) -> Seen | None:
        """How much of its score is on what it trained on."""
        return Seen.in_metrics(self.metrics)

    @cached_property
    def _scored_splits(self) -> tuple[DataSource, list[str]]:
        """One of our datasets, and the splits of it that were scored."""
        options = self.dataset_options
        source = open_saved_source(self.config)
        split = self.metrics["split"].removesuffix("_shuffled")
        if split == "held_out":
            splits = Splits(options["splits"], options["held_out"]).splits_of("val")
        else:
            splits = split.split("+")
        if isinstance(source, Custom):  # A drawn split's questions are found among all, by their ids.
            source = replace(source, reading=Reading("none"))
            if not source.has_own_splits:
                splits = ["test"]
        source.require(splits, None)
        return source, splits

    def _annotations(self) -> list[Row]:
        """The scored split of one of MMF's own datasets, under the ids that its predictions have."""
        options = self.dataset_options
        files = options.get("annotations", {}).get(self.metrics["split"])
        if not files:
            raise UserError(f"{self.folder} names no annotations of {self.dataset}, so its questions are unknown.")
        names = [files] if isinstance(files, str) else files
        rows = [row for name in names for row in read_imdb(Path(options["data_dir"], name))]
        if self.dataset == "vizwiz":  # Each photo has one question, and the leaderboard names that by the photo.
            return [{**row, "id": f"{row['image_id']}.jpg"} for row in rows]
        return rows

    @property
    def source(self) -> DataSource | None:
        """Its dataset, if that is one of ours."""
        return self._scored_splits[0] if self.dataset in DATASETS else None

    def own_columns(self) -> dict[str, Types]:
        """The values in each column of a user's own table."""
        source, splits = self._scored_splits if self.dataset in DATASETS else (None, [])
        rows = source.other_columns(splits) if isinstance(source, Custom) else {}
        names = dict.fromkeys(name for row in rows.values() for name in row if name)
        return {name: {question_id: row.get(name) for question_id, row in rows.items()} for name in names}

    def types(self) -> dict[str, Types]:
        """The dataset's own types of question, for each way in which it divides them."""
        if self.dataset not in DATASETS:
            return {}
        source, splits = self._scored_splits
        if isinstance(source, gqa.Gqa):
            records = gqa.read_records(source.question_files(splits))
            types = {question_id: record.get("types") or {} for question_id, record, _ in records}
            return {
                "semantic type": {question_id: kinds.get("semantic") for question_id, kinds in types.items()},
                "structural type": {question_id: kinds.get("structural") for question_id, kinds in types.items()},
            }
        if isinstance(source, vqa.Vqa2):
            answer_types: Types = {}
            for path in source.annotation_files(splits):
                answer_types |= {key: entry.answer_type for key, entry in vqa.read_annotations(path).items()}
            return {"answer type": answer_types}
        return {}
