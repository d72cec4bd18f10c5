"""What a run's config and data decide about the dpt model's inputs: its answers, its images and its grounder."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.backbones.registry import complete_backbone, load_tower
from mmf_dpt.console import notice
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.images.photos import PhotoStore
from mmf_dpt.data.questions.answers import YES_NO, answers_by_frequency, read_answers
from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.data.questions.record import NOTHING, UNKNOWN, TrainingRecord
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.dpt.heads import HEADS, register_head
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.mmf_compat.checks import splits_in_use
from mmf_dpt.mmf_compat.yaml_files import load_yaml
from mmf_dpt.model.dataset_info import DatasetInfo, RegionSpec
from mmf_dpt.model.options import ModelOptions, options_over_defaults, parse_model_options
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.saved_grounder import GROUNDER, SavedGrounder, is_grounder_config
from mmf_dpt.model.tower_cache import GrounderStore, PatchStore, TowerCache
from mmf_dpt.model.unread_text import unread_in_answers
from mmf_dpt.modules.precision import Precision
from mmf_dpt.plugins.datasets.options import DatasetOptions
from mmf_dpt.plugins.datasets.origin import inherited_record, init_from, starting_model
from mmf_dpt.plugins.datasets.plain import plain_inputs, stored_answers
from mmf_dpt.plugins.datasets.shared import Identify, ImageStore, SharedInputs


def share_heads() -> None:
    """Make MMF's registry of heads and ours hold the same names."""
    in_mmf = registry.mapping["transformer_head_name_mapping"]
    for name, head_class in in_mmf.items():
        if name not in HEADS:
            register_head(name)(head_class)
    for name in HEADS:
        in_mmf.setdefault(name, HEADS[name])


def model_options(config: DictConfig) -> ModelOptions:
    """The options of the dpt model in a run's `config`. For another model, those that give its inputs."""
    share_heads()
    if config.model != "dpt":
        return options_over_defaults({"task": "baseline", "backbone": plain_inputs(config)})
    return parse_model_options(config.model_config.dpt)


def gives_verdict(config: DictConfig) -> bool:
    """Whether the run is set against baselines: one that trains, on a user's own data or with a fitted combiner."""
    is_fitted = config.model == "dpt" and config.model_config.dpt.combiner == "fitted"
    return "train" in splits_in_use(config.run_type) and (is_fitted or config.datasets == "dpt_custom")


def run_pipeline(config: DictConfig, model: ModelOptions, info: DatasetInfo) -> InputPipeline:
    """For the run's device and precision. MMF's own trainer has only fp32."""
    device = torch.device(registry.get("current_device", "cpu", no_warning=True))
    precision = config.training.precision if config.training.trainer == "dpt" else "fp32"
    return InputPipeline(model, info, device, Precision(precision, device).dtype)


def load_inputs(config: DictConfig, options: DatasetOptions, source: DataSource, min_count: int) -> SharedInputs:
    """The pipeline and the image stores of a run. A training answer is listed if it occurs `min_count` times."""
    model = model_options(config)
    origin = starting_model(config)
    answers = _answer_list(config, options, source, min_count, origin)
    regions = None if model.needs_photos else source.regions()
    spec = RegionSpec(max_regions=options.max_regions, tags=options.tags)
    if regions:
        spec = RegionSpec(regions.feature_size, regions.detector, options.max_regions, options.tags)

    grounder = find_grounder(model.gap.grounder, config) if model.uses_grounder else None
    if model.uses_grounder and grounder is None:
        raise UserError("gap.grounder names a config, and only this package's mmf_run trains a grounder by one.")

    identities = partial(source.identities, reads_photos=model.needs_photos)
    training = options.plan.select(source, "train") if "train" in splits_in_use(config.run_type) else None
    own_record = _record_of(training, source, identities)
    info = _with_history(DatasetInfo(answers, spec, grounder), config, training, own_record, source, identities)
    pipeline = run_pipeline(config, model, info)
    for line in unread_in_answers(pipeline):
        notice(line)
    plain = PhotoStore(source.photos()) if pipeline.processor.reads_photos else regions or source.regions()
    tower = pipeline.processor.tower
    # A fitted model's towers take most of a quick run. Earlier runs go on with the states that they began with.
    dtype = Precision(config.training.precision, pipeline.device).mixed_dtype if model.is_fitted else None
    images: ImageStore = TowerCache(tower, source.photos(), pipeline.device, dtype) if tower else plain
    encoders = [TowerCache(each, source.photos(), pipeline.device, dtype) for each in pipeline.photo_encoders.values()]
    shared = SharedInputs(
        pipeline, images, plain if model.has_own_prior else None, plain, identities, own_record, encoders
    )
    if grounder is None:
        return shared

    grounded: GrounderStore
    if pipeline.grounder_tower:
        grounded = PatchStore(TowerCache(pipeline.grounder_tower, source.photos(), pipeline.device))
    else:
        grounded = regions or source.regions()
    grounder.require_features(grounded.feature_size, grounded.detector)
    return replace(shared, prior_images=grounded)


def _record_of(training: Selection | None, source: DataSource, identities: Identify) -> TrainingRecord:
    """Of the photos of the `training` questions, and for a user's own data of those too."""
    if training is None:
        return NOTHING
    photos = identities(training.image_ids)
    questions = []
    if isinstance(source, Custom):
        columns = (training.column(name).to_pylist() for name in ("image_id", "question"))
        questions = [(photos[image], question) for image, question in zip(*columns, strict=True)]
    return NOTHING.adding(photos.values(), questions)


def _with_history(
    info: DatasetInfo,
    config: DictConfig,
    training: Selection | None,
    own: TrainingRecord,
    source: DataSource,
    identities: Identify,
) -> DatasetInfo:
    """`info`, with what the starting model has trained on, and what this run will: the questions `training`."""
    origin = starting_model(config)
    goes_on = origin is not None and not init_from(config)
    earlier = origin.info.trained_on if origin else NOTHING
    if config.model != "dpt" and checkpoint_to_load(config) and training is None:
        earlier = UNKNOWN
    inherited = inherited_record(config)
    if origin and init_from(config) and training and not origin.is_tuned and earlier.is_within(own):
        earlier = inherited = NOTHING  # It has only a fit, which this run's replaces.
    info = replace(info, trained_on=earlier, inherited=inherited)
    if origin and (goes_on or training is None):
        info = replace(info, scales_boxes=origin.info.scales_boxes)
    if isinstance(source, Custom):
        info = replace(info, reading=source.reading)
    if training is None:
        return info

    photos = identities(training.image_ids)
    changed = [image for image, photo in photos.items() if not earlier.has_photo(photo)]
    if changed and earlier.photos and goes_on and config.checkpoint.resume:
        notice(f"Since the checkpoint, these training photos are new or have changed: {join_names(changed)}.")
    whole = earlier.adding(photos.values(), ())
    return replace(info, trained_on=replace(whole, questions=whole.questions | own.questions))


def find_grounder(source: str, config: DictConfig) -> SavedGrounder | None:
    """The grounder that `source` names. If that is a config to train one by: that of the starting model, if any."""
    if not is_grounder_config(source):
        return SavedGrounder.read(source)
    origin = starting_model(config)
    return origin.info.grounder if origin else None


def grounder_tower(config: DictConfig) -> dict[str, Any] | None:
    """In a run with GAP, the section of the backbone whose tower the grounder reads. None if it reads regions.

    A grounder that is yet to be trained takes the tower of the run's own backbone, if that has one.
    """
    model = model_options(config)
    if grounder := find_grounder(model.gap.grounder, config):
        return grounder.options.tower
    section = OmegaConf.select(load_yaml(model.gap.grounder), f"model_config.{GROUNDER}.tower")
    if section is None:
        return None
    return model.backbone if load_tower(model.backbone) else complete_backbone(section, f"{GROUNDER}.tower")


def _answer_list(
    config: DictConfig, options: DatasetOptions, source: DataSource, min_count: int, origin: SavedModel | None
) -> list[str]:
    """The given list; else that of the checkpoint to be loaded; else the whole training split's.

    Those of `init_from` come first.
    """
    section = f"dataset_config.{config.datasets}"
    if options.answers:
        answers = read_answers(Path(options.answers).expanduser())
    elif stored := stored_answers(config):
        answers = stored
    elif origin and not (init_from(config) and "train" in splits_in_use(config.run_type)):
        answers = origin.info.answers
    elif training := options.plan.select(source, "train"):
        require_labels(training, "train")
        answers = answers_by_frequency(training.column("answer"), min_count)
    else:
        raise UserError(f"{section} needs `answers` or `splits.train`, for the answer list.")
    if not options.yes_no:
        answers = [answer for answer in answers if answer not in YES_NO]
    if origin and model_options(config).init_from and answers != origin.info.answers:
        answers = _joined(origin.info.answers, answers)
    if not answers:
        raise UserError(f"The answer list is empty. See min_answer_count and yes_no in {section}.")
    return answers


def _joined(old: list[str], new: list[str]) -> list[str]:
    """The `old` answers in their places, and then the others. One that `new` spells otherwise takes that spelling."""
    old_keys = Counter(map(answer_key, old))
    spellings = {answer_key(answer): answer for answer in reversed(new)}
    respelled = [
        spellings.get(answer_key(answer), answer) if old_keys[answer_key(answer)] == 1 else answer for answer in old
    ]
    return respelled + [answer for answer in new if answer_key(answer) not in old_keys]


def require_labels(questions: Selection, role: str) -> None:
    """Refuse questions without an answer. Only the test split may be unlabelled, and then wholly."""
    answers = questions.column("answer")
    if answers.null_count and (role != "test" or answers.null_count < len(answers)):
        first = questions.column("id").filter(answers.is_null())[0]
        raise UserError(f"{answers.null_count:,} questions of {questions.name} have no answer, such as {first}.")
