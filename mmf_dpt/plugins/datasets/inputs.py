"""What a run's config and data decide about the dpt model's inputs: its answers, its images and its grounder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.backbones.registry import complete_backbone, load_tower
from mmf_dpt.console import notice
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.images.photos import PhotoStore
from mmf_dpt.data.questions.answers import YES_NO, answers_by_frequency, read_answers
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.dpt.heads import HEADS, register_head
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.mmf_compat.checks import splits_in_use
from mmf_dpt.mmf_compat.yaml_files import load_yaml
from mmf_dpt.model.dataset_info import DatasetInfo, RegionSpec
from mmf_dpt.model.options import ModelOptions, options_over_defaults, parse_model_options
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.saved_grounder import GROUNDER, SavedGrounder, is_grounder_config
from mmf_dpt.model.tower_cache import GrounderStore, PatchStore, TowerCache
from mmf_dpt.model.unread_text import unread_in_answers
from mmf_dpt.plugins.datasets.dataset import ImageStore, SharedInputs
from mmf_dpt.plugins.datasets.options import DatasetOptions
from mmf_dpt.plugins.datasets.origin import fingerprints, init_from, starting_model
from mmf_dpt.plugins.datasets.plain import plain_inputs, stored_answers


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

    info = _with_training_images(DatasetInfo(answers, spec, grounder), config, options, source, origin)
    pipeline = InputPipeline(model, info, registry.get("current_device"))
    for line in unread_in_answers(pipeline):
        notice(line)
    images: ImageStore
    if pipeline.processor.tower:
        images = TowerCache(pipeline.processor.tower, source.photos(), pipeline.device)
    elif pipeline.processor.reads_photos:
        images = PhotoStore(source.photos())
    else:
        images = regions or source.regions()
    if grounder is None:
        return SharedInputs(pipeline, images, None)

    grounded: GrounderStore
    if pipeline.grounder_tower:
        grounded = PatchStore(TowerCache(pipeline.grounder_tower, source.photos(), pipeline.device))
    else:
        grounded = regions or source.regions()
    grounder.require_features(grounded.feature_size, grounded.detector)
    return SharedInputs(pipeline, images, grounded)


def image_fingerprints(config: DictConfig, source: DataSource, questions: Selection) -> dict[str, str]:
    """By id, for the images of `questions`. A benchmark's photos are not read for a model that reads features."""
    by_content = isinstance(source, Custom) or model_options(config).needs_photos
    return dict(zip(questions.image_ids, fingerprints(source, questions.image_ids, by_content), strict=True))


def _with_training_images(
    info: DatasetInfo, config: DictConfig, options: DatasetOptions, source: DataSource, origin: SavedModel | None
) -> DatasetInfo:
    """`info`, with the images that the `origin` has trained on and that this run will."""
    if origin:
        inherited = (origin.info.trained_on or ()) if init_from(config) else origin.info.inherited
        info = replace(info, trained_on=origin.info.trained_on, inherited=inherited)
        if init_from(config) and origin.info.trained_on is None:
            notice(
                "Warning: the model of init_from does not record the photos that it trained on. "
                "Keep those out of val and test with a split column, or the scores will be too high."
            )
    training = options.plan.select(source, "train") if "train" in splits_in_use(config.run_type) else None
    if training is None:
        return info
    own = image_fingerprints(config, source, training)
    earlier = set(info.trained_on or ())
    changed = [image for image in own if own[image] not in earlier]
    if changed and earlier and config.checkpoint.resume and not init_from(config):
        notice(f"Since the checkpoint, these training photos are new or have changed: {join_names(changed)}.")
    return replace(info, trained_on=sorted({*earlier, *own.values()}))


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
    if origin and model_options(config).init_from:
        answers = list(dict.fromkeys([*origin.info.answers, *answers]))
    if not answers:
        raise UserError(f"The answer list is empty. See min_answer_count and yes_no in {section}.")
    return answers


def require_labels(questions: Selection, role: str) -> None:
    """Refuse questions without an answer. Only the test split may be unlabelled, and then wholly."""
    answers = questions.column("answer")
    if answers.null_count and (role != "test" or answers.null_count < len(answers)):
        first = questions.column("id").filter(answers.is_null())[0]
        raise UserError(f"{answers.null_count:,} questions of {questions.name} have no answer, such as {first}.")
