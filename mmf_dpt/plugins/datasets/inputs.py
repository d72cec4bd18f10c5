"""What a run's config and data decide about the dpt model's inputs: its answers, its images and its grounder."""

from pathlib import Path
from typing import Any

from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.backbones.registry import complete_backbone, load_tower
from mmf_dpt.console import notice
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.images.photos import PhotoStore
from mmf_dpt.data.questions.answers import YES_NO, answers_by_frequency, read_answers
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.dpt.heads import HEADS, register_head
from mmf_dpt.errors import UserError
from mmf_dpt.files.runs import checkpoint_to_load, read_state
from mmf_dpt.mmf_compat.yaml_files import load_yaml
from mmf_dpt.model.dataset_info import DatasetInfo, RegionSpec
from mmf_dpt.model.options import ModelOptions, parse_model_options
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.saved_grounder import GROUNDER, SavedGrounder
from mmf_dpt.model.tower_cache import GrounderStore, PatchStore, TowerCache
from mmf_dpt.model.unread_text import unread_in_answers
from mmf_dpt.plugins.datasets.dataset import ImageStore, SharedInputs
from mmf_dpt.plugins.datasets.options import DatasetOptions

# The model's options that a dataset's `processors` repeat.
REPEATED_OPTIONS = {"declarer": "processors.declarer.params.model", "prompt": "processors.prompt.params.prompt"}


def share_heads() -> None:
    """Make MMF's registry of heads and ours hold the same names."""
    in_mmf = registry.mapping["transformer_head_name_mapping"]
    for name, head_class in in_mmf.items():
        if name not in HEADS:
            register_head(name)(head_class)
    for name in HEADS:
        in_mmf.setdefault(name, HEADS[name])


def model_options(config: DictConfig) -> ModelOptions:
    """The options of the dpt model in a run's `config`."""
    if "dpt" not in config.model_config:
        raise UserError(f"{config.datasets} needs model_config.dpt. For the model {config.model}, use MMF's datasets.")
    share_heads()
    return parse_model_options(config.model_config.dpt)


def reconcile_processors(config: DictConfig, section: DictConfig) -> None:
    """Give the model any declarer or prompt that only the dataset's `processors` set, so that `ask` has it too.

    An option of the model's that was typed on the command line wins.
    """
    typed = registry.get("configuration", no_warning=True)
    for option, key in REPEATED_OPTIONS.items():
        value = OmegaConf.select(section, key)
        if value is None or value == config.model_config.dpt[option]:
            continue
        if typed and f"model_config.dpt.{option}" in typed.overrides:
            OmegaConf.update(section, key, config.model_config.dpt[option], merge=False)
        else:
            notice(f"The dataset's {key} is {value}, which replaces model_config.dpt.{option}.")
            config.model_config.dpt[option] = value


def load_inputs(config: DictConfig, options: DatasetOptions, source: DataSource, min_count: int) -> SharedInputs:
    """The pipeline and the image stores of a run. A training answer is listed if it occurs `min_count` times."""
    model = model_options(config)
    answers = _answer_list(config, options, source, min_count)
    regions = None if model.needs_photos else source.regions()
    spec = RegionSpec(max_regions=options.max_regions, tags=options.tags)
    if regions:
        spec = RegionSpec(regions.feature_size, regions.detector, options.max_regions, options.tags)

    grounder = find_grounder(model.gap.grounder, config) if model.uses_grounder else None
    if model.uses_grounder and grounder is None:
        raise UserError("gap.grounder names a config, and only this package's mmf_run trains a grounder by one.")

    pipeline = InputPipeline(model, DatasetInfo(answers, spec, grounder), registry.get("current_device"))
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


def find_grounder(source: str, config: DictConfig) -> SavedGrounder | None:
    """The grounder that `source` names. If that is a config to train one by: the run's checkpoint's, if it has one."""
    if Path(source).suffix.lower() not in (".yaml", ".yml"):
        return SavedGrounder.read(source)
    checkpoint = checkpoint_to_load(config)
    return SavedModel.from_state(read_state(checkpoint)).info.grounder if checkpoint else None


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


def _answer_list(config: DictConfig, options: DatasetOptions, source: DataSource, min_count: int) -> list[str]:
    """The given list; else that of the checkpoint to be loaded; else the whole training split's."""
    section = f"dataset_config.{config.datasets}"
    if options.answers:
        answers = read_answers(Path(options.answers).expanduser())
    elif checkpoint := checkpoint_to_load(config):
        answers = SavedModel.from_state(read_state(checkpoint)).info.answers
    elif training := options.plan.select(source, "train"):
        require_labels(training, "train")
        answers = answers_by_frequency(training.column("answer"), min_count)
    else:
        raise UserError(f"{section} needs `answers` or `splits.train`, for the answer list.")
    if not options.yes_no:
        answers = [answer for answer in answers if answer not in YES_NO]
    if not answers:
        raise UserError(f"The answer list is empty. See min_answer_count and yes_no in {section}.")
    return answers


def require_labels(questions: Selection, role: str) -> None:
    """Refuse questions without an answer. Only the test split may be unlabelled, and then wholly."""
    answers = questions.column("answer")
    if answers.null_count and (role != "test" or answers.null_count < len(answers)):
        first = questions.column("id").filter(answers.is_null())[0]
        raise UserError(f"{answers.null_count:,} questions of {questions.name} have no answer, such as {first}.")
