"""The trained model that a run starts from, and the photos that it has seen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.runs import checkpoint_to_load, read_state
from mmf_dpt.model.options import SECTION
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.warm_start import options_of_the_weights

FINGERPRINT_LENGTH = 16


def init_from(config: DictConfig) -> Path | None:
    """What `init_from` names, unless the run loads a checkpoint, which has taken that in already."""
    source = OmegaConf.select(config, f"{SECTION}.init_from") if config.model == "dpt" else None
    return Path(str(source)).expanduser() if source and not checkpoint_to_load(config) else None


def starting_model(config: DictConfig) -> SavedModel | None:
    """The run's checkpoint, or else the model of `init_from`."""
    if config.model != "dpt":
        return None
    if checkpoint := checkpoint_to_load(config):
        return SavedModel.from_state(read_state(checkpoint))
    source = init_from(config)
    return SavedModel.read(source.absolute()) if source else None


def follow_init_from(config: DictConfig) -> None:
    """Give the model the options that the weights of `init_from` need. One that is set with it, or later, wins."""
    saved = starting_model(config) if config.model_config.dpt.init_from else None
    if saved is None:
        return
    for code in saved.code:
        code.register(saved.folder)
    configuration = registry.get("configuration", no_warning=True)
    since = configuration.layers.keys_since(f"{SECTION}.init_from") if configuration else set()
    chosen = {key.removeprefix(f"{SECTION}.") for key in since}
    section = config.model_config.dpt
    current: Any = OmegaConf.to_container(section, resolve=True)
    taken = []
    for key, value in options_of_the_weights(saved).items():
        if key in chosen:
            continue
        if isinstance(value, dict) and isinstance(current[key], dict):
            value = value | {name: own for name, own in current[key].items() if f"{key}.{name}" in chosen}
        if value != OmegaConf.select(section, key):
            OmegaConf.update(section, key, value, merge=False)
            taken.append(key)
    if taken:
        notice(f"These options are taken from the model of init_from: {join_names(taken)}.")


def fingerprints(source: DataSource, image_ids: Sequence[str], by_content: bool) -> list[str]:
    """What an image is known by in a later run: its photo's content, which outlasts a new name, or else its id."""
    photos = source.photos() if by_content else None
    checksums = photos.checksums([image for image in image_ids if image in photos.paths]) if photos else {}
    return [checksums[image][:FINGERPRINT_LENGTH] if image in checksums else image for image in image_ids]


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
