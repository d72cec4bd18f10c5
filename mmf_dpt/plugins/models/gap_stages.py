"""What GAP trains before the answers: the grounder, and then the attention on its priors.

A stage's folder is named by all that decides its result, so a finished one is reused only where it fits.
"""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmf.common.registry import registry
from omegaconf import OmegaConf

from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import digest, file_stamps
from mmf_dpt.mmf_compat.checks import check_config, roles_in_use
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.plugins.models.grounder import GROUNDER, find_grounder, grounder_file
from mmf_dpt.training.checkpoints import checkpoint_to_load

# What a stage takes from the job, whatever its own config says. Only the seed decides its result.
SHARED = ("seed", "device", "precision", "num_workers", "pin_memory")


def gap_stages(job: Configuration) -> Iterator[Configuration]:
    config = job.get_config()
    gap = config.model_config.dpt.gap
    if gap.prior != "grounder":
        return
    if stage := untrained_grounder(job):
        yield _place(stage, job, "grounder", [])
        gap.grounder = stage.get_config().env.save_dir
    starts_anew = "train" in roles_in_use(config.run_type) and not checkpoint_to_load(config)
    if gap.attention_epochs and starts_anew and not gap.only_attention:
        yield (stage := _place(_attention_stage(job), job, "attention", file_stamps([grounder_file(gap.grounder)])))
        config.checkpoint.resume_file = str(Path(stage.get_config().env.save_dir, "dpt_final.pth"))
        config.checkpoint.resume_pretrained = False


def untrained_grounder(job: Configuration) -> Configuration | None:
    """The first stage, if the job needs a grounder and names only a config for one."""
    config = job.get_config()
    gap = config.model_config.dpt.gap
    if gap.prior == "grounder" and find_grounder(gap.grounder, config) is None:
        return _only_training(_grounder_stage(job), job)
    return None


def _grounder_stage(job: Configuration) -> Configuration:
    """The grounder's own config, on the job's training questions."""
    config = job.get_config()
    name, path = config.datasets, config.model_config.dpt.gap.grounder
    stage = Configuration.of([f"config={path}", f"dataset={name}"])
    own = stage.get_config()
    if own.model != GROUNDER:
        raise UserError(f"gap.grounder names {path}, whose model is {own.model} and not {GROUNDER}.")
    theirs: Any = OmegaConf.to_container(config.dataset_config[name], resolve=True)
    own.dataset_config = {name: {key: theirs[key] for key in own.dataset_config[name]}}
    own.checkpoint.resume_file = None
    return stage


def _attention_stage(job: Configuration) -> Configuration:
    stage = deepcopy(job)
    own = stage.get_config()
    own.model_config.dpt.gap.only_attention, own.checkpoint = True, Configuration.defaults().checkpoint
    own.training.max_epochs, own.training.max_updates = own.model_config.dpt.gap.attention_epochs, None
    own.training.find_unused_parameters = True
    return _only_training(stage, job)


def _only_training(stage: Configuration, job: Configuration) -> Configuration:
    """Make `stage` a run that only trains, on the job's devices."""
    own, config = stage.get_config(), job.get_config()
    own.run_type, own.training.validate, stage.overrides = "train", False, {}
    own.training.update({key: config.training[key] for key in SHARED})
    if "training.max_updates" in job.overrides and (most := config.training.max_updates) is not None:
        own.training.max_updates = min(most, own.training.max_updates or most)
    own.distributed, own.device_id, own.env = config.distributed, config.device_id, config.env
    own.checkpoint.resume = False
    check_config(own)
    return stage


def _place(stage: Configuration, job: Configuration, name: str, inputs: object) -> Configuration:
    """Give `stage` its folder, under the job's."""
    own, config = stage.get_config(), job.get_config()
    data = registry.get_builder_class(own.datasets).training_data_key(own)
    folder = Path(config.env.save_dir, "stages", f"{name}-{digest([stage.settings_key(), data, inputs])[:8]}")
    own.env.save_dir, own.checkpoint.resume = str(folder), (folder / "current.ckpt").is_file()
    return stage
