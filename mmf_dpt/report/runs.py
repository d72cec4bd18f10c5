"""What a run left in its folder, and the questions that it answered."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from mmf_dpt.data.datasets import gqa, vqa
from mmf_dpt.data.datasets.catalog import DATASETS, open_source
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.questions.splits import Splits
from mmf_dpt.errors import UserError
from mmf_dpt.files.json_files import items
from mmf_dpt.files.tables import Row
from mmf_dpt.training.curves import read_curves


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._read("config.yaml", yaml.safe_load)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return self._read("metrics.json", json.loads)

    def _read(self, name: str, parse: Any) -> dict[str, Any]:
        try:
            return dict(parse((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
            raise UserError(f"{self.folder} is no run that scored a labelled split: it has no whole {name}.") from error

    @cached_property
    def curves(self) -> dict[str, dict[int, float]]:
        return read_curves(self.folder)

    @cached_property
    def answers(self) -> dict[str, str]:
        """By question id. Every leaderboard's entry is an id and then an answer."""
        return {
            str(key): answer for key, answer in (entry.values() for entry in items(self.folder / "predictions.json"))
        }

    @property
    def dataset(self) -> tuple[str, dict[str, Any]]:
        if (name := self.config["datasets"]) not in DATASETS or self.config["model"] != "dpt":
            raise UserError(f"A report takes runs of the dpt model on the datasets dpt_*, unlike {self.folder}.")
        return name, self.config["dataset_config"][name]

    @cached_property
    def _files(self) -> tuple[DataSource, list[str]]:
        """The dataset, and the splits of it that were scored."""
        source, section = open_source(*self.dataset), self.dataset[1]
        split = self.metrics["split"].removesuffix("_shuffled")
        names = (
            Splits(section["splits"], section["held_out"]).files_of("val") if split == "held_out" else split.split("+")
        )
        source.require(names, None)
        return source, names

    def questions(self) -> list[Row]:
        source, names = self._files
        rows = [row for row in source.questions(names).arrow.to_pylist() if row["id"] in self.answers]
        if len(rows) < len(self.answers):
            raise UserError(f"{source} no longer has all the questions that {self.folder} answered.")
        return rows

    def types(self) -> dict[str, dict[str, str | None]]:
        """The dataset's own kinds of question: for each way to divide them, the kind of each id."""
        source, names = self._files
        if isinstance(source, gqa.Gqa):
            found = {
                key: record.get("types") or {} for key, record, _ in gqa.read_records(source.question_files(names))
            }
            return {
                f"{way} type": {key: own.get(way) for key, own in found.items()} for way in ("semantic", "structural")
            }
        if isinstance(source, vqa.Vqa2):
            read = (pair for path in source.annotation_files(names) for pair in vqa.read_annotations(path).items())
            return {"answer type": {key: annotation.answer_type for key, annotation in read}}
        return {}
