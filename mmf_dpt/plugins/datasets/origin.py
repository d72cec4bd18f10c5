"""The trained model that a run starts from, and the photos that it has seen."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.console import notice, notice_once
from mmf_dpt.data.datasets.catalog import open_own_data
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.own_splits import Reading
from mmf_dpt.data.questions.record import NOTHING, TrainingRecord
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.mmf_compat.checks import splits_in_use
from mmf_dpt.model.options import SECTION, parse_model_options
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.warm_start import options_of_the_weights


def init_from(config: DictConfig) -> Path | None:
    """What `init_from` names, unless the run loads a checkpoint, which has taken that in already."""
    source = OmegaConf.select(config, f"{SECTION}.init_from") if config.model == "dpt" else None
    return Path(str(source)).expanduser() if source and not checkpoint_to_load(config) else None


def starting_model(config: DictConfig) -> SavedModel | None:
    """The run's checkpoint, or else the model of `init_from`."""
    if config.model != "dpt":
        return None
    source = checkpoint_to_load(config) or init_from(config)
    read_for, read_from, saved = registry.get("starting_model", (None, None, None), no_warning=True)
    if read_for is not config or read_from != source:  # Many steps ask, and an export's files are checked at each read.
        saved = SavedModel.read(source.absolute()) if source else None
        registry.register("starting_model", (config, source, saved))
    return saved


def follow_init_from(config: DictConfig) -> None:
    """Give the model the options that the weights of `init_from` need. One that is set with it, or later, wins."""
    saved = starting_model(config) if config.model_config.dpt.init_from else None
    if saved is None:
        return
    for code in saved.code:
        code.register(saved.folder, config.trust_code is True)
    chosen = _options_set_since(f"{SECTION}.init_from")
    section = config.model_config.dpt
    current: Any = OmegaConf.to_container(section, resolve=True)
    taken = []
    for key, value in options_of_the_weights(saved).items():
        if key in chosen:
            continue
        if isinstance(value, dict) and isinstance(current[key], dict):
            names = {each.removeprefix(f"{key}.").partition(".")[0] for each in chosen if each.startswith(f"{key}.")}
            value = value | {name: own for name, own in current[key].items() if name in names}
        if value != OmegaConf.select(section, key):
            OmegaConf.update(section, key, value, merge=False)
            taken.append(key)
    if taken:
        notice(f"These options are taken from the model of init_from: {join_names(taken)}.")


def follow_scored_checkpoint(config: DictConfig) -> None:
    """Score a checkpoint with the prompt and declarer that it was trained on, unless others are named with it."""
    saved = starting_model(config) if checkpoint_to_load(config) else None
    if saved is None or "train" in splits_in_use(config.run_type):
        return
    chosen = _options_set_since("checkpoint.resume" if config.checkpoint.resume else "checkpoint.resume_file")
    current = asdict(parse_model_options(config.model_config.dpt))
    for option in ("prompt", "declarer"):
        if saved.options[option] == current[option]:
            continue
        if any(key.partition(".")[0] == option for key in chosen):
            notice_once(f"The checkpoint was trained with the {option} {saved.options[option]}, not {current[option]}.")
            continue
        for code in saved.code:
            code.register(saved.folder, config.trust_code is True)
        OmegaConf.update(config.model_config.dpt, option, saved.pinned_options()[option], merge=False)
        notice_once(f"The {option} is taken from the checkpoint.")


def _options_set_since(key: str) -> set[str]:
    """The model's options that are set together with `key`, or later."""
    configuration = registry.get("configuration", no_warning=True)
    since = configuration.layers.keys_since(key) if configuration else set()
    return {key.removeprefix(f"{SECTION}.") for key in since}


def inherited_record(config: DictConfig) -> TrainingRecord:
    """What the run's model had trained on before this run, or before the run that this one goes on with."""
    origin = starting_model(config)
    if origin is None:
        return NOTHING
    return origin.info.trained_on if init_from(config) else origin.info.inherited


def reading_of(config: DictConfig) -> Reading:
    """How the run reads its own table: as its checkpoint's did, or with the splits that `init_from` drew."""
    origin = starting_model(config)
    if origin is None:
        return Reading()
    return Reading(origin.info.reading.split_by) if init_from(config) else origin.info.reading


def is_its_table(origin: SavedModel, source: Custom, training: Sequence[str]) -> bool:
    """Whether the `training` images of `source` are those that the run of `origin` had."""
    record = origin.info.trained_on
    if not record.photos:  # Only its path can tell.
        section = (origin.run_config or {}).get("dataset_config", {}).get("dpt_custom")
        return section is not None and open_own_data(section).root.absolute() == source.root.absolute()
    own_photos = record.photos - origin.info.inherited.photos
    return len(training) >= len(own_photos) and all(map(record.has_photo, source.identities(training).values()))


def without_images(questions: Selection, image_ids: Sequence[str]) -> Selection:
    """The held-out `questions`, less those on images that the model of `init_from` trained on."""
    is_seen = pc.is_in(questions.column("image_id"), pa.array(image_ids, pa.string())).to_numpy()
    if is_seen.any():
        notice(
            f"{is_seen.sum():,} questions of {questions.name} are left out: the model of init_from trained on "
            f"their images, {join_names(image_ids, 5)}."
        )
    return replace(questions, rows=questions.rows[~is_seen])


def require_unseen(questions: Selection) -> None:
    if not len(questions.rows):
        raise UserError(f"The model of init_from trained on every image of {questions.name}. Give that new photos.")
