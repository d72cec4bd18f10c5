"""MMF's dataset builders for GQA, VQA v2 and easy-VQA. None downloads anything."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from mmf.common.registry import registry
from mmf.datasets.base_dataset_builder import BaseDatasetBuilder
from omegaconf import DictConfig

from mmf_dpt.backbones import parse_backbone
from mmf_dpt.console import notice
from mmf_dpt.data.answers import YES_NO, answers_by_frequency, read_answers
from mmf_dpt.data.easy_vqa import EasyVqa
from mmf_dpt.data.gqa import Gqa
from mmf_dpt.data.photos import PatchStore
from mmf_dpt.data.source import ImageStore, Source
from mmf_dpt.data.splits import Selection
from mmf_dpt.data.vqa import Vqa2
from mmf_dpt.errors import UserError
from mmf_dpt.options import parse_options, require_section
from mmf_dpt.plugins.checkpoints import checkpoint_to_load, read_stored_answers
from mmf_dpt.plugins.dataset import ImageQuestions, Parts
from mmf_dpt.plugins.dataset_options import DatasetOptions
from mmf_dpt.scoring.exact import ExactMatch
from mmf_dpt.scoring.gqa import GqaBenchmark
from mmf_dpt.scoring.scores import Benchmark
from mmf_dpt.scoring.vqa import VqaBenchmark
from mmf_dpt.shipped import default_config, with_defaults


class OfflineBuilder(BaseDatasetBuilder):
    name: ClassVar[str]

    def __init__(self) -> None:
        super().__init__(self.name)

    @classmethod
    def config_path(cls) -> str:
        return default_config(f"datasets/{cls.name}")

    @classmethod
    def section(cls) -> str:
        return f"dataset_config.{cls.name}"

    def build(self, *_: object) -> None:
        """MMF runs this on one process while the others wait at a barrier that times out. `load` uses locks instead."""

    def update_registry_for_model(self, _: DictConfig) -> None:
        """MMF calls this; `load` has already registered what a model needs."""


class ImageQuestionsBuilder(OfflineBuilder):
    @classmethod
    def source(cls, options: DatasetOptions) -> Source:
        raise NotImplementedError

    def benchmark(self, source: Any, splits: list[str], questions: Selection) -> Benchmark:
        return ExactMatch(questions.table)

    @classmethod
    def add_defaults(cls, config: DictConfig) -> None:
        require_section(config.dataset_config, "dataset_config")
        require_section(section := config.dataset_config[cls.name], cls.section())
        config.dataset_config[cls.name] = with_defaults("datasets/common", section)

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        options = parse_options(DatasetOptions, config.dataset_config[cls.name], cls.section())
        options.check_processors(f"{cls.section()}.processors")
        roles = options.roles(config.run_type, cls.section())
        if not (options.answers or checkpoint_to_load(config)):
            roles.append("train")  # The answer list comes from it.
        backbone, _ = parse_backbone(options.backbone, f"{cls.section()}.backbone")
        cls.source(options).require(options.files_of(roles), backbone.reads)

    def load(self, config: DictConfig, role: str) -> ImageQuestions | None:
        options = parse_options(DatasetOptions, config, self.section())
        source = self.source(options)
        if (questions := self._select(options, source, role)) is None:
            return None
        store, answers = self._shared(options, source)
        store.require(pc.unique(questions.column("image_id")).to_pylist(), source)
        notice(_describe(role, questions, answers))
        if role == "test" and (seen := options.plan.shared_with_train(role)):
            notice(f"Note that {seen[0]} is in splits.train too, so its score says nothing about unseen questions.")
        benchmark = self.benchmark(source, options.plan.files_of(role), questions)
        return ImageQuestions(self.name, config, role, Parts(questions, store, answers, benchmark))

    def _select(self, options: DatasetOptions, source: Source, role: str) -> Selection | None:
        if (questions := options.plan.select(source, role)) is None:
            return None
        _require_labels(questions, role)
        if not options.yes_no:
            questions = questions.without_yes_no()
            if not len(questions.rows):
                raise UserError(f"{self.section()}.yes_no is false, but {questions.name} has only yes/no questions.")
        if role != "train":
            return replace(questions, rows=questions.rows[: options.max_scored])
        seed = registry.get("config").training.seed
        return questions if options.shots is None else questions.shots(options.shots, seed)

    def _shared(self, options: DatasetOptions, source: Source) -> tuple[ImageStore, list[str]]:
        """What all roles have in common. MMF makes a builder for each, so the first leaves these in the registry."""
        run = registry.get("config")
        if registry.get(f"{self.name}_run", no_warning=True) is not run:
            backbone, settings = parse_backbone(options.backbone, f"{self.section()}.backbone")
            from_photos = backbone.reads == "photos"
            store = PatchStore(source.photos(), backbone.patch_grid(settings)) if from_photos else source.regions()
            answers = [a for a in self._answers(options, source) if options.yes_no or a not in YES_NO]
            if not answers:
                raise UserError(f"The answer list is empty. See min_answer_count and yes_no in {self.section()}.")
            facts = {"feature_size": store.feature_size, "detector": store.detector, "num_final_outputs": len(answers)}
            for key, value in {"run": run, "store": store, "answers": answers, **facts}.items():
                registry.register(f"{self.name}_{key}", value)
        return registry.get(f"{self.name}_store"), registry.get(f"{self.name}_answers")

    def _answers(self, options: DatasetOptions, source: Source) -> list[str]:
        """The given list; else that of the checkpoint to be loaded; else the whole training split's."""
        if options.answers:
            return read_answers(Path(options.answers).expanduser())
        if checkpoint := checkpoint_to_load(registry.get("config")):
            return read_stored_answers(checkpoint)
        training = options.plan.select(source, "train")
        if training is None:
            raise UserError(f"{self.section()} needs `answers` or `splits.train`, for the answer list.")
        _require_labels(training, "train")
        return answers_by_frequency(training.column("answer"), options.min_answer_count)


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
    if truths.null_count == len(truths):
        return f"{line}, unlabelled" if len(truths) else line
    covered = pc.mean(pc.is_in(truths, pa.array(answers))).as_py()
    return f"{line}; the {len(answers):,} answers cover {covered:.1%}"


@registry.register_builder("dpt_gqa")
class GqaBuilder(ImageQuestionsBuilder):
    name = "dpt_gqa"

    @classmethod
    def source(cls, options: DatasetOptions) -> Source:
        return Gqa(options.root, options.feature_places, options.detector)

    def benchmark(self, source: Gqa, splits: list[str], questions: Selection) -> Benchmark:
        return GqaBenchmark(source.question_files(splits), source.choices_files(splits), questions)


@registry.register_builder("dpt_vqa2")
class Vqa2Builder(ImageQuestionsBuilder):
    name = "dpt_vqa2"

    @classmethod
    def source(cls, options: DatasetOptions) -> Source:
        return Vqa2(options.root, options.feature_places, options.detector)

    def benchmark(self, source: Vqa2, splits: list[str], questions: Selection) -> Benchmark:
        return VqaBenchmark(source.annotation_files(splits))


@registry.register_builder("dpt_easy_vqa")
class EasyVqaBuilder(ImageQuestionsBuilder):
    name = "dpt_easy_vqa"

    @classmethod
    def source(cls, options: DatasetOptions) -> Source:
        return EasyVqa()
