"""What our dataset builders have in common."""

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
from mmf_dpt.data.datasets.catalog import open_source
from mmf_dpt.data.datasets.source import DataSource, ImageStore
from mmf_dpt.data.images.photos import PatchStore
from mmf_dpt.data.questions.answers import YES_NO, answers_by_frequency, read_answers
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.errors import UserError
from mmf_dpt.gap.priors import Grounding
from mmf_dpt.options import parse_options, require_section
from mmf_dpt.plugins.datasets.dataset import BatchedDataset, ImageQuestions, Parts
from mmf_dpt.plugins.datasets.grounder import ObjectNames, QuestionsAndImages
from mmf_dpt.plugins.datasets.options import DatasetOptions, ImageOptions
from mmf_dpt.plugins.models.grounder import GROUNDER, find_grounder, grounder_key, load_grounder, require_same_features
from mmf_dpt.scoring.scores import Benchmark
from mmf_dpt.scoring.tables import TableBenchmark
from mmf_dpt.shipped import default_config, with_defaults
from mmf_dpt.training.checkpoints import checkpoint_to_load, read_state, stored_answers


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
    """Questions on images, for the dpt model to answer or for the grounder to learn from."""

    min_answer_count: ClassVar[int] = 1

    @classmethod
    def source(cls, options: ImageOptions) -> DataSource:
        return open_source(cls.name, vars(options))

    def benchmark(self, source: Any, splits: list[str], questions: Selection) -> Benchmark:
        return TableBenchmark(questions.table)

    @classmethod
    def options(cls, section: DictConfig, model: str) -> ImageOptions:
        return parse_options(ImageOptions if model == GROUNDER else DatasetOptions, section, cls.section())

    @classmethod
    def add_defaults(cls, config: DictConfig) -> None:
        require_section(config.dataset_config, "dataset_config")
        require_section(section := config.dataset_config[cls.name], cls.section())
        section = section if config.model == GROUNDER else with_defaults("datasets/answering", section)
        config.dataset_config[cls.name] = with_defaults("datasets/common", section)

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        options = cls.options(config.dataset_config[cls.name], config.model)
        if options.data_dir:  # So that the run's files lead to it from any folder.
            config.dataset_config[cls.name].data_dir = str(options.root.absolute())
        source, roles = cls.source(options), options.roles(config.run_type, cls.section())
        if "vqa_accuracy" in config.evaluation.metrics:
            raise UserError(f"vqa_accuracy takes answer 0 for <unk>, which {cls.name} has not. Use dpt_accuracy.")
        if isinstance(options, DatasetOptions):
            options.check_processors(f"{cls.section()}.processors")
            if not (options.answers or checkpoint_to_load(config)):
                roles.append("train")  # The answer list comes from it.
        if not options.max_regions and getattr(options, "grounder", True):
            raise UserError(f"GAP's grounder needs regions, but {cls.section()}.max_regions is 0.")
        cls.fetch(config, options, {*(images := cls.image_kinds(options))})
        for kind in images:
            source.require(options.files_of(roles), kind)

    @classmethod
    def image_kinds(cls, options: ImageOptions) -> list[str]:
        if isinstance(options, DatasetOptions):
            backbone, settings = parse_backbone(options.backbone, f"{cls.section()}.backbone")
            if backbone.reads_photos(settings):
                return ["photos", "regions"] if options.grounder else ["photos"]
        return ["regions"]

    @classmethod
    def fetch(cls, config: DictConfig, options: ImageOptions, images: set[str]) -> None:
        """Only the zoo's datasets can be downloaded."""

    @classmethod
    def training_data_key(cls, config: DictConfig) -> list[str]:
        """Changes when the files of the training questions or of the regions do."""
        source = cls.source(options := cls.options(config.dataset_config[cls.name], config.model))
        return [source.questions(options.plan.files_of("train")).key, source.regions().key]

    def load(self, config: DictConfig, role: str) -> BatchedDataset | None:
        run = registry.get("config")
        source = self.source(options := self.options(config, run.model))
        if (questions := options.plan.select(source, role)) is None:
            return None
        if role == "train" and options.fraction < 1:
            questions = questions.fraction(options.fraction, run.training.seed)
        if role == "test" and (seen := options.plan.shared_with_train(role)):
            notice(f"Note that {seen[0]} is in splits.train too, so its score says nothing about unseen questions.")
        if isinstance(options, DatasetOptions):
            return self._for_answering(config, role, options, source, self._narrow(options, questions, role))
        return self._for_grounder(config, role, options, source, questions)

    def _for_grounder(
        self, config: DictConfig, role: str, options: ImageOptions, source: DataSource, questions: Selection
    ) -> BatchedDataset:
        registry.register(f"{self.name}_store", store := source.regions())
        store.require(questions.image_ids, source)
        if role == "train":
            notice(
                f"train: {len(questions.rows):,} questions of {questions.name} on {len(questions.image_ids):,} images"
            )
            dataset = QuestionsAndImages(self.name, config, role, questions, store)
            registry.register(f"{self.name}_vocabulary", dataset.vocabulary())
            return dataset
        if not (graphs := source.scene_graph_files(options.plan.files_of(role))):
            raise UserError(
                f"The grounder is scored on scene graphs, and {source} has none for {questions.name}. GQA's "
                "sceneGraphs.zip has those of train and val. With run_type=train and no val split, it only trains."
            )
        return ObjectNames(self.name, config, role, questions, store).read_queries(graphs)

    def _for_answering(
        self, config: DictConfig, role: str, options: DatasetOptions, source: DataSource, questions: Selection
    ) -> BatchedDataset:
        store, answers, grounding = self._shared(options, source)
        for images in (store, *([grounding.store] if grounding else [])):
            images.require(questions.image_ids, source)
        notice(_describe(role, questions, answers))
        splits = options.plan.files_of(role)
        scoring = self.benchmark(source, splits, questions), source.scene_graph_files(splits)
        return ImageQuestions(self.name, config, role, Parts(questions, store, answers, *scoring, grounding))

    def _narrow(self, options: DatasetOptions, questions: Selection, role: str) -> Selection:
        _require_labels(questions, role)
        if not options.yes_no:
            questions = questions.without_yes_no()
            if not len(questions.rows):
                raise UserError(f"{self.section()}.yes_no is false, but {questions.name} has only yes/no questions.")
        if role != "train":
            return replace(questions, rows=questions.rows[: options.max_scored])
        seed = registry.get("config").training.seed
        return questions if options.shots is None else questions.shots(options.shots, seed)

    def _shared(self, options: DatasetOptions, source: DataSource) -> tuple[ImageStore, list[str], Grounding | None]:
        """What all roles have in common. MMF makes a builder for each, so the first leaves these in the registry."""
        run = registry.get("config")
        if registry.get(f"{self.name}_run", no_warning=True) is not run:
            backbone, settings = parse_backbone(options.backbone, f"{self.section()}.backbone")
            store = PatchStore(source.photos(), grid) if (grid := backbone.patch_grid(settings)) else source.regions()
            answers = [a for a in self._answers(options, source) if options.yes_no or a not in YES_NO]
            if not answers:
                raise UserError(f"The answer list is empty. See min_answer_count and yes_no in {self.section()}.")
            facts: dict[str, Any] = {
                "feature_size": store.feature_size,
                "detector": store.detector,
                "num_final_outputs": len(answers),
            }
            facts |= {"grounder": (state := options.grounder and find_grounder(options.grounder, run))}
            facts |= {"grounding": _grounding(state, source, options.max_regions) if options.grounder else None}
            for key, value in {"run": run, "store": store, "answers": answers, **facts}.items():
                registry.register(f"{self.name}_{key}", value)
        return tuple(registry.get(f"{self.name}_{key}", no_warning=True) for key in ("store", "answers", "grounding"))

    def _answers(self, options: DatasetOptions, source: DataSource) -> list[str]:
        """The given list; else that of the checkpoint to be loaded; else the whole training split's."""
        if options.answers:
            return read_answers(Path(options.answers).expanduser())
        if checkpoint := checkpoint_to_load(registry.get("config")):
            return stored_answers(read_state(checkpoint))
        training = options.plan.select(source, "train")
        if training is None:
            raise UserError(f"{self.section()} needs `answers` or `splits.train`, for the answer list.")
        _require_labels(training, "train")
        return answers_by_frequency(training.column("answer"), options.min_answer_count or self.min_answer_count)


def _grounding(state: Any, source: DataSource, max_regions: int) -> Grounding:
    if not state:
        raise UserError("gap.grounder names a config, and only this package's mmf_run trains a grounder by one.")
    store = source.regions()
    require_same_features(state, store.feature_size, store.detector)
    return Grounding(
        grounder_key(state), lambda: load_grounder(state).to(registry.get("current_device")), store, max_regions
    )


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
