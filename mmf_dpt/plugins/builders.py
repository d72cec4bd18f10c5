"""MMF's dataset builders for GQA and easy-VQA. Neither downloads anything."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from mmf.common.registry import registry
from mmf.datasets.base_dataset_builder import BaseDatasetBuilder
from omegaconf import MISSING, DictConfig

from mmf_dpt.console import notice
from mmf_dpt.data.answers import answers_by_frequency, read_answers
from mmf_dpt.data.easy_vqa import EasyVqa
from mmf_dpt.data.gqa import Gqa
from mmf_dpt.data.source import Source
from mmf_dpt.data.splits import ROLES, Selection, Splits
from mmf_dpt.errors import UserError
from mmf_dpt.host.checks import require_registered, roles_in_use
from mmf_dpt.options import parse_options, reject_unknown_keys, require_range
from mmf_dpt.plugins.checkpoints import checkpoint_to_load, read_stored_answers
from mmf_dpt.plugins.dataset import RegionQuestions
from mmf_dpt.shipped import default_config


@dataclass
class DatasetOptions:
    data_dir: str | None = MISSING
    splits: dict[str, Any] = MISSING
    held_out: float = MISSING
    answers: str | None = MISSING
    max_regions: int = MISSING
    max_scored: int | None = MISSING
    shuffle_images: bool = MISSING
    processors: dict[str, Any] = MISSING

    def __post_init__(self) -> None:
        require_range("held_out", self.held_out, 0, 1)
        require_range("max_regions", self.max_regions, 1)
        require_range("max_scored", self.max_scored, 1)
        self.plan = Splits(self.splits, self.held_out)


class RegionQuestionsBuilder(BaseDatasetBuilder):
    name: ClassVar[str]

    def __init__(self) -> None:
        super().__init__(self.name)

    @classmethod
    def source(cls, options: DatasetOptions) -> Source:
        raise NotImplementedError

    @classmethod
    def config_path(cls) -> str:
        return default_config(f"datasets/{cls.name}")

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        options = cls._options(config.dataset_config[cls.name])
        _check_processors(options.processors, f"dataset_config.{cls.name}.processors")
        roles = roles_in_use(config.run_type)
        for role, needed in roles.items():
            if needed and not options.plan.files_of(role):
                raise UserError(f"run_type={config.run_type} needs dataset_config.{cls.name}.splits.{role}.")
        if not (options.answers or checkpoint_to_load(config)):
            roles["train"] = True  # The answer list comes from it.
        cls.source(options).require(list(dict.fromkeys(s for role in roles for s in options.plan.files_of(role))))

    @classmethod
    def _options(cls, section: DictConfig) -> DatasetOptions:
        options = parse_options(DatasetOptions, section, f"dataset_config.{cls.name}")
        reject_unknown_keys(options.splits, ROLES, f"dataset_config.{cls.name}.splits")
        return options

    def build(self, *_: object) -> None:
        """MMF runs this on one process while the others wait at a barrier that times out. `load` uses locks instead."""

    def load(self, config: DictConfig, role: str) -> RegionQuestions | None:
        options = self._options(config)
        source = self.source(options)
        source.require(options.plan.files_of(role))
        questions = options.plan.select(source, role)
        if questions is None:
            return None
        if role != "train":
            questions = replace(questions, rows=questions.rows[: options.max_scored])
        _require_labels(questions, role)
        store = source.regions()
        store.require(pc.unique(questions.column("image_id")).to_pylist(), source)
        answers = self._answers(options, source)
        registry.register(f"{self.name}_answers", answers)
        registry.register(f"{self.name}_num_final_outputs", len(answers))
        registry.register(f"{self.name}_feature_size", store.feature_size)
        notice(_describe(role, questions, answers))
        if role == "test" and (seen := options.plan.shared_with_train(role)):
            notice(f"Note that {seen[0]} is in splits.train too, so its score says nothing about unseen questions.")
        return RegionQuestions(self.name, config, role, questions, store, answers)

    def update_registry_for_model(self, _: DictConfig) -> None:
        """MMF calls this; `load` has already registered what a model needs."""

    def _answers(self, options: DatasetOptions, source: Source) -> list[str]:
        """The given list; else that of the checkpoint to be loaded; else the training split's."""
        if options.answers:
            return read_answers(Path(options.answers).expanduser())
        if checkpoint := checkpoint_to_load(registry.get("config")):
            return read_stored_answers(checkpoint)
        training = options.plan.select(source, "train")
        if training is None:
            raise UserError(f"dataset_config.{self.name} needs `answers` or `splits.train`, for the answer list.")
        _require_labels(training, "train")
        return answers_by_frequency(training.column("answer").to_pylist())


def _check_processors(processors: dict[str, Any], path: str) -> None:
    reject_unknown_keys(processors, ["declarer", "prompt"], path)
    for key, entry in processors.items():
        if not isinstance(entry, dict):
            raise UserError(f"{path}.{key} needs a `type` and `params`.")
        reject_unknown_keys(entry, ["type", "params"], f"{path}.{key}")
        require_registered(f"{path}.{key}.type", entry, "processor")
        if check := getattr(registry.get_processor_class(entry["type"]), "check_params", None):
            check(entry.get("params", {}), f"{path}.{key}.params")


def _require_labels(questions: Selection, role: str) -> None:
    """Only the test split may be unlabelled, and then wholly."""
    answers = questions.column("answer")
    if answers.null_count and (role != "test" or answers.null_count < len(answers)):
        first = questions.column("id").filter(answers.is_null())[0]
        raise UserError(f"{answers.null_count:,} questions of {questions.name} have no answer, such as {first}.")


def _describe(role: str, questions: Selection, answers: list[str]) -> str:
    truths = questions.column("answer")
    images = pc.count_distinct(questions.column("image_id")).as_py()
    line = f"{role}: {len(truths):,} questions of {questions.name} on {images:,} images"
    if truths.null_count:
        return f"{line}, unlabelled"
    covered = pc.mean(pc.is_in(truths, pa.array(answers))).as_py()
    return f"{line}; the {len(answers):,} answers cover {covered:.1%}"


@registry.register_builder("dpt_gqa")
class GqaBuilder(RegionQuestionsBuilder):
    name = "dpt_gqa"

    @classmethod
    def source(cls, options: DatasetOptions) -> Source:
        return Gqa(Path(options.data_dir or ".").expanduser())


@registry.register_builder("dpt_easy_vqa")
class EasyVqaBuilder(RegionQuestionsBuilder):
    name = "dpt_easy_vqa"

    @classmethod
    def source(cls, options: DatasetOptions) -> Source:
        return EasyVqa()
