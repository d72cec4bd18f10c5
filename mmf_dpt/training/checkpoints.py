"""What our models add to MMF's checkpoints: a format version, the answer list, the config, the kind of features,
and any grounder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from mmf_dpt.backbones.checkpoints.pretrained import require_fit
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.pickles import load_torch

FORMAT_VERSION = 1

# Where torch keeps a module's `get_extra_state()` in its state dict.
EXTRA_STATE = "_extra_state"


def extra_state(
    answers: Sequence[str], config: DictConfig, features: Mapping[str, Any], grounder: Mapping[str, Any] | None
) -> dict[str, Any]:
    options = OmegaConf.to_container(config, resolve=True)
    state = {"format_version": FORMAT_VERSION, "answers": list(answers), "config": options, "features": features}
    return {**state, "grounder": grounder} if grounder else state


def stored_answers(state: Mapping[str, Any]) -> list[str]:
    extra = state.get(EXTRA_STATE)
    if extra is None:
        raise UserError(
            "This is not a checkpoint of mmf-dpt: it has no answer list. "
            "Pretrained weights go in model_config.dpt.backbone.weights."
        )
    if extra["format_version"] > FORMAT_VERSION:
        raise UserError(f"The checkpoint has format {extra['format_version']}, which needs a newer mmf-dpt.")
    return list(extra["answers"])


def require_same_answers(ours: Sequence[str], state: Mapping[str, Any]) -> None:
    theirs = stored_answers(state)
    if theirs != list(ours):
        differing = sorted(set(ours) ^ set(theirs))
        how = f"Only one of them has {join_names(differing)}." if differing else "Their order differs."
        raise UserError(f"The checkpoint's {len(theirs)} answers are not this run's {len(ours)}. {how}")


def require_same_features(trained_on: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Each has a `feature_size` and a `detector`."""
    if dict(trained_on) != dict(given):
        theirs, ours = ("'{detector}', of size {feature_size}".format_map(kind) for kind in (trained_on, given))
        raise UserError(
            f"The model was trained on features from {theirs}, and these are from {ours}. One extractor's features "
            "mean nothing to a model of another's.\nIf one made both, name it in the dataset's `detector`."
        )


def require_same_weights(ours: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """MMF loads checkpoints loosely, so that a missing head would go unnoticed."""
    require_fit({key: value for key, value in ours.items() if key != EXTRA_STATE}, state, "the checkpoint")
    if unused := [key for key in state if key not in ours]:
        raise UserError(f"The checkpoint has weights that this config's model lacks: {join_names(unused)}.")


def checkpoint_to_load(config: DictConfig) -> Path | None:
    """The file that MMF's `checkpoint` options will load as a whole model."""
    options = config.checkpoint
    names = ["best.ckpt", "current.ckpt"] if options.resume_best else ["current.ckpt", "best.ckpt"]
    saved = [Path(config.env.save_dir, name) for name in names] if options.resume else []
    if options.resume_file is None or (saved and saved[0].is_file()):
        return next((path for path in saved if path.is_file()), None)
    if not Path(options.resume_file).is_file():
        raise UserError(f"checkpoint.resume_file names {options.resume_file}, which is not a file.")
    return None if options.resume_pretrained and options.pretrained_state_mapping else Path(options.resume_file)


def use_scored_weights(config: DictConfig) -> None:
    """Make `checkpoint.resume` name the weights that are the run's result, for a job that does not train.

    MMF would load the last ones, where validation may have picked others. A stopped run has its best so far.
    """
    options = config.checkpoint
    names = [f"{config.model}_final.pth", "best.ckpt", "current.ckpt"]
    if options.resume_best:
        names.insert(0, "best.ckpt")
    saved = [path for name in names if (path := Path(config.env.save_dir, name)).is_file()]
    if options.resume and saved:
        options.resume_file = str(saved[0])
        options.resume = options.resume_pretrained = False


def read_state(path: Path) -> dict[str, Any]:
    content = load_torch(path)
    return {key.removeprefix("module."): value for key, value in content.get("model", content).items()}
