"""What our dataset builders have in common."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from mmf.common.registry import registry
from mmf.datasets.base_dataset_builder import BaseDatasetBuilder
from omegaconf import DictConfig

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.catalog import open_source
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.images.photos import PhotoStore
from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.errors import UserError
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.mmf_compat.checks import splits_in_use
from mmf_dpt.mmf_compat.defaults import OUR_MODELS
from mmf_dpt.model.saved_grounder import GROUNDER
from mmf_dpt.options import parse_options, require_section
from mmf_dpt.plugins.datasets.dataset import BatchedDataset, ImageQuestions
from mmf_dpt.plugins.datasets.grounder import grounder_options, load_grounder_split
from mmf_dpt.plugins.datasets.held_out import holds_out_questions, set_aside
from mmf_dpt.plugins.datasets.inputs import (
    grounder_tower,
    load_inputs,
    model_options,
    require_labels,
)
from mmf_dpt.plugins.datasets.options import DatasetOptions, ImageOptions
from mmf_dpt.plugins.datasets.origin import init_from, require_unseen, starting_model, without_images
from mmf_dpt.plugins.datasets.plain import (
    PlainQuestions,
    name_heads_by_the_dataset,
    score_officially,
    set_number_of_answers,
)
from mmf_dpt.plugins.datasets.shared import SharedInputs
from mmf_dpt.scoring.scores import Benchmark
from mmf_dpt.scoring.tables import TableBenchmark
from mmf_dpt.shipped import default_config_path, with_defaults

Made = TypeVar("Made")


class OfflineBuilder(BaseDatasetBuilder):
    """A builder of the dataset `name`, which downloads nothing."""

    name: ClassVar[str]

    def __init__(self) -> None:
        super().__init__(self.name)

    @classmethod
    def config_path(cls) -> str:
        return default_config_path(f"datasets/{cls.name}")

    @classmethod
    def section(cls) -> str:
        """Where its options are in a config."""
        return f"dataset_config.{cls.name}"

    def build(self, *_: object) -> None:
        """Nothing: MMF runs this on one process while the others wait at a barrier that times out. `load` locks."""

    def update_registry_for_model(self, _: DictConfig) -> None:
        """Nothing: a model asks the dataset itself."""


class ImageQuestionsBuilder(OfflineBuilder):
    """Builds questions on images, for any model to answer or for the grounder to learn from."""

    feeds_any_model = True
    min_answer_count: ClassVar[int] = 1

    @classmethod
    def source(cls, config: DictConfig) -> DataSource:
        return open_source(cls.name, vars(cls.options(config)))

    @classmethod
    def loaded_source(cls, run: DictConfig) -> DataSource:
        """One `source` for all roles of a run, so that it looks at its files once."""
        return _once_in_a_run(run, f"{cls.name}_source", lambda: cls.source(run))

    def benchmark(self, source: Any, splits: list[str], questions: Selection) -> Benchmark:
        """The official way to score `questions`, which are of these `splits`."""
        return TableBenchmark(questions.table)

    @classmethod
    def options(cls, config: DictConfig) -> ImageOptions:
        """Its checked options in a run's `config`."""
        schema = ImageOptions if config.model == GROUNDER else DatasetOptions
        return parse_options(schema, config.dataset_config[cls.name], cls.section())

    @classmethod
    def add_defaults(cls, config: DictConfig) -> None:
        require_section(config.dataset_config, "dataset_config")
        section = config.dataset_config[cls.name]
        require_section(section, cls.section())
        if config.model != GROUNDER:
            section = with_defaults("datasets/answering", section)
        config.dataset_config[cls.name] = with_defaults("datasets/common", section)
        score_officially(config)
        if config.model not in OUR_MODELS:
            name_heads_by_the_dataset(config)

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        options = cls.options(config)
        section = config.dataset_config[cls.name]
        if options.data_dir:  # So that the run's files lead to it from any folder.
            section.data_dir = str(options.root.absolute())
        roles = options.roles(config.run_type, cls.section())
        if config.model not in OUR_MODELS and config.training.trainer != "dpt":
            raise UserError(f"The model {config.model} needs training.trainer=dpt to train on {cls.name}.")
        if isinstance(options, DatasetOptions):
            options.check_processors(f"{cls.section()}.processors")
            if not (options.answers or checkpoint_to_load(config) or init_from(config)):
                roles.append("train")  # The answer list comes from it.
        if not options.max_regions and (config.model == GROUNDER or model_options(config).uses_grounder):
            raise UserError(f"GAP's grounder needs regions, but {cls.section()}.max_regions is 0.")
        kinds = cls.image_kinds(config)
        cls.fetch(config, options, set(kinds))
        source = cls.source(config)
        for kind in kinds:
            cls.require(config, source, options.splits_of(roles), kind)

    @classmethod
    def require(cls, config: DictConfig, source: Any, splits: list[str], images: str) -> None:
        """Raise one error for all that is missing to read these `splits`, with their "photos" or "regions"."""
        source.require(splits, images)

    @classmethod
    def image_kinds(cls, config: DictConfig) -> list[str]:
        """What the run reads: "photos", "regions" or both."""
        if config.model == GROUNDER:
            return ["photos"] if grounder_options(config).tower else ["regions"]
        model = model_options(config)
        if not model.needs_photos:
            return ["regions"]
        return ["photos", "regions"] if model.uses_grounder and not grounder_tower(config) else ["photos"]

    @classmethod
    def fetch(cls, config: DictConfig, options: ImageOptions, images: set[str]) -> None:
        """Download the dataset with these kinds of `images`. Only the zoo's datasets can."""

    @classmethod
    def data_key(cls, config: DictConfig, roles: Iterable[str]) -> list[str]:
        """Changes when the files of these `roles`' questions, or of the images, do."""
        options = cls.options(config)
        source = cls.source(config)
        kinds = cls.image_kinds(config)
        images = [source.regions().key if kind == "regions" else PhotoStore(source.photos()).key for kind in kinds]
        splits = filter(None, map(options.plan.splits_of, roles))
        return [*(source.questions(names).key for names in splits), *images]

    def load(self, section: DictConfig, role: str) -> BatchedDataset | None:
        """The split that plays `role`, or None if the config names none."""
        run = registry.get("config")
        options = self.options(run)
        source = self.loaded_source(run)
        questions = options.plan.select(source, role)
        if questions is None:
            return None
        if role == "train" and options.fraction < 1:
            questions = questions.fraction(options.fraction, run.training.seed)
        seen = options.plan.shared_with_train(role) if role == "test" else []
        if seen:
            notice(f"Note that {seen[0]} is in splits.train too, so its score says nothing about unseen questions.")
        splits = options.plan.splits_of(role)
        if not isinstance(options, DatasetOptions):
            return load_grounder_split(self.name, section, role, source, questions, splits)

        questions = self._narrow(options, questions, role, run.training.seed)
        shared = self._shared_inputs(run, options, source)
        if role != "train" and shared.pipeline.info.inherited.photos and not questions.column("answer").null_count:
            questions = without_images(questions, self._seen_before(options, source, questions, shared))
            if role == "val":
                questions = _without_inherited_questions(questions, shared)
            if role == "val" and not len(questions.rows):
                return None
            require_unseen(questions)
        is_scored = role != "train" and splits_in_use(run.run_type).get(role)
        if is_scored or not _only_fits(run, shared):
            shared.images.require(questions.image_ids, source)
        if shared.prior_images:
            shared.prior_images.require(questions.image_ids, source)
        answers = shared.pipeline.info.answers
        coverage = _coverage(questions, answers, answer_key if isinstance(source, Custom) else str)
        notice(_describe(role, questions, answers, coverage))
        if role == "train" and len(questions.rows) and not coverage:
            raise UserError(
                f"The answer list has none of the answers of {questions.name}, such as "
                f"'{questions.column('answer')[0]}', so there is nothing to learn."
            )
        benchmark = self.benchmark(source, splits, questions)
        scene_graphs = source.scene_graph_files(splits)

        def dataset(questions: Selection, role: str) -> ImageQuestions:
            split_class = ImageQuestions if run.model == "dpt" else PlainQuestions
            return split_class(self.name, section, role, questions, shared, benchmark, scene_graphs)

        if role != "train":
            return dataset(questions, role)
        by_question = holds_out_questions(options, source, questions, shared)
        is_aside = set_aside(run, options, source, questions, shared, by_question)
        training = dataset(questions if is_aside is None else replace(questions, rows=questions.rows[~is_aside]), role)
        training.holds_out_questions = by_question
        if is_aside is not None and shared.pipeline.options.is_fitted:
            notice(f"{is_aside.sum():,} of them are set aside, to judge the tuning and to weigh the scores")
            training.set_aside = dataset(replace(questions, name="set_aside", rows=questions.rows[is_aside]), "val")
        elif is_aside is not None:
            notice(f"{is_aside.sum():,} of them are set aside, to calibrate the confidence")
            training.set_aside = dataset(replace(questions, rows=questions.rows[is_aside]), role)
        return training

    def _seen_before(
        self, options: DatasetOptions, source: DataSource, questions: Selection, shared: SharedInputs
    ) -> list[str]:
        """The images of held-out `questions` that `init_from` trained on.

        Not those that the data has in train too, as VQA-RAD does: it holds out questions, and not images.
        """
        inherited = shared.pipeline.info.inherited
        in_train: set[str] = set()
        with suppress(UserError):  # Data that is only scored may have no train.
            training = options.plan.select(source, "train")
            in_train = set(training.image_ids if training else ())
        photos = shared.identities(questions.image_ids)
        return [image for image, photo in photos.items() if inherited.has_photo(photo) and image not in in_train]

    def _narrow(self, options: DatasetOptions, questions: Selection, role: str, seed: int) -> Selection:
        """The questions that `yes_no`, `max_scored` and `shots` leave."""
        require_labels(questions, role)
        if not options.yes_no:
            questions = questions.without_yes_no()
            if not len(questions.rows):
                raise UserError(f"{self.section()}.yes_no is false, but {questions.name} has only yes/no questions.")
        if role != "train":
            return replace(questions, rows=questions.rows[: options.max_scored])
        return questions if options.shots is None else questions.shots(options.shots, seed)

    def _shared_inputs(self, run: DictConfig, options: DatasetOptions, source: DataSource) -> SharedInputs:
        def load() -> SharedInputs:
            shared = load_inputs(run, options, source, options.min_answer_count or self.min_answer_count)
            answer_count = len(shared.pipeline.info.answers)
            registry.register(f"{self.name}_num_final_outputs", answer_count)  # For MMF's models.
            if run.model != "dpt":
                set_number_of_answers(run, answer_count)
            return shared

        return _once_in_a_run(run, f"{self.name}_inputs", load)


def _once_in_a_run(run: DictConfig, key: str, make: Callable[[], Made]) -> Made:
    """MMF makes a builder for each role, so the first of a run leaves what it has made in the registry."""
    made_for, made = registry.get(key, (None, None), no_warning=True)
    if made_for is not run:
        made = make()
        registry.register(key, (run, made))
    return made


def _only_fits(run: DictConfig, shared: SharedInputs) -> bool:
    """Whether the run neither updates a weight, nor validates any that its checkpoint has tuned."""
    checkpoint = starting_model(run) if checkpoint_to_load(run) else None
    has_no_updates = 0 in (run.training.max_epochs, run.training.max_updates)
    return shared.pipeline.options.is_fitted and has_no_updates and not (checkpoint and checkpoint.is_tuned)


def _without_inherited_questions(questions: Selection, shared: SharedInputs) -> Selection:
    """Those that the model of `init_from` did not train on. The others would pick its weights and its confidence."""
    _, is_inherited = shared.trained_on(questions, shared.pipeline.info.inherited)
    if is_inherited.any():
        notice(f"{is_inherited.sum():,} questions of {questions.name} are left out: init_from's model trained on them.")
    return replace(questions, rows=questions.rows[~is_inherited])


def _describe(role: str, questions: Selection, answers: list[str], coverage: float) -> str:
    """A line with the split's size, and how much of it the answer list covers."""
    truths = questions.column("answer")
    images = pc.count_distinct(questions.column("image_id")).as_py()
    line = f"{role}: {len(truths):,} questions of {questions.name} on {images:,} images"
    if truths.null_count == len(truths):
        return f"{line}, unlabelled" if len(truths) else line
    return f"{line}; the {len(answers):,} answers cover {coverage:.1%}"


def _coverage(questions: Selection, answers: list[str], key: Callable[[str], str]) -> float:
    """The share of the `questions` whose answer is listed. Answers with one `key` are the same."""
    keys = set(map(key, answers))
    truths = questions.column("answer")
    listed = [truth for truth in pc.unique(truths).drop_null().to_pylist() if key(truth) in keys]
    return pc.mean(pc.is_in(truths, pa.array(listed, pa.string()))).as_py()
