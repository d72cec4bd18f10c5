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
from mmf_dpt.files.runs import CURRENT, checkpoint_to_load, final_weights
from mmf_dpt.mmf_compat.checks import check_config, splits_in_use
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.model.saved_grounder import GROUNDER
from mmf_dpt.plugins.datasets.inputs import find_grounder, grounder_tower, model_options
from mmf_dpt.plugins.datasets.origin import starting_model

# What a stage takes from the job, whatever its own config says. Only the seed decides its result.
FROM_THE_JOB = ("seed", "device", "precision", "num_workers", "pin_memory")
# The options of `checkpoint` that name parts of another model to start from.
STARTING_WEIGHTS = ("resume_file", "resume_pretrained", "pretrained_state_mapping")


def gap_stages(job: Configuration) -> Iterator[Configuration]:
    """The stages that `job` needs, in order. After each has run, the job's config is made to name its result."""
    config = job.get_config()
    gap = config.model_config.dpt.gap
    if gap.prior in ("none", "uniform"):
        return
    if stage := untrained_grounder(job):
        folder = _assign_folder(stage, job, "grounder", [])
        yield stage
        gap.grounder = str(folder)
    starts_anew = "train" in splits_in_use(config.run_type) and not checkpoint_to_load(config)
    if gap.attention_epochs and starts_anew and not gap.only_attention:
        stage = _attention_stage(job)
        own_prior = model_options(config).parts.get("gap.prior")
        inputs = [] if own_prior else [final_weights(Path(gap.grounder).expanduser(), GROUNDER)]
        if config.checkpoint.resume_file:
            inputs.append(Path(config.checkpoint.resume_file))
        folder = _assign_folder(
            stage, job, "attention", [*file_stamps(inputs), *([own_prior.key] if own_prior else [])]
        )
        yield stage
        config.checkpoint.resume_file = str(final_weights(folder))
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
    job_config = job.get_config()
    dataset = job_config.datasets
    path = job_config.model_config.dpt.gap.grounder
    stage = Configuration.of([f"config={path}", f"dataset={dataset}"])
    config = stage.get_config()
    if config.model != GROUNDER:
        raise UserError(f"gap.grounder names {path}, whose model is {config.model} and not {GROUNDER}.")
    job_data: Any = OmegaConf.to_container(job_config.dataset_config[dataset], resolve=True)
    config.dataset_config = {dataset: {key: job_data[key] for key in config.dataset_config[dataset]}}
    if starting_model(job_config):  # Its splits follow that model's.
        start = {"model_config": {"dpt": {"init_from": job_config.model_config.dpt.init_from}}}
        config.stage_of = {"model": "dpt", "checkpoint": job_config.checkpoint, "env": job_config.env, **start}
    config.checkpoint.resume_file = None
    config.model_config[GROUNDER].tower = grounder_tower(job_config)
    return stage


def _attention_stage(job: Configuration) -> Configuration:
    """The job's own config, with only the attention's loss."""
    stage = deepcopy(job)
    config = stage.get_config()
    config.model_config.dpt.gap.only_attention = True
    start = {key: config.checkpoint[key] for key in STARTING_WEIGHTS}
    config.checkpoint = OmegaConf.merge(config.checkpoint, Configuration.defaults().checkpoint, start)
    config.training.max_epochs = config.model_config.dpt.gap.attention_epochs
    config.training.max_updates = None
    config.training.find_unused_parameters = True
    return _only_training(stage, job)


def _only_training(stage: Configuration, job: Configuration) -> Configuration:
    """Make `stage` a run that only trains, on the job's devices."""
    config = stage.get_config()
    job_config = job.get_config()
    config.run_type = "train"
    config.training.validate = False
    config.training.update({key: job_config.training[key] for key in FROM_THE_JOB})
    job_limit = job_config.training.max_updates
    if job_limit is not None:
        config.training.max_updates = min(job_limit, config.training.max_updates or job_limit)
    config.distributed = job_config.distributed
    config.device_id = job_config.device_id
    config.env = job_config.env
    config.checkpoint.resume = False
    check_config(config)
    return stage


def _assign_folder(stage: Configuration, job: Configuration, name: str, inputs: object) -> Path:
    """Give `stage` its folder under the job's, where it goes on if it was stopped. Returns the folder."""
    config = stage.get_config()
    data = registry.get_builder_class(config.datasets).data_key(config, ["train"])
    key = digest([stage.settings_key(), data, inputs])
    folder = Path(job.get_config().env.save_dir, "stages", f"{name}-{key[:8]}")
    config.env.save_dir = str(folder)
    config.checkpoint.resume = (folder / CURRENT).is_file()
    return folder
