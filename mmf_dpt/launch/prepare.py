"""`mmf-dpt prepare`: a job is loaded, and not run. What that fetches and builds is all that the run needs."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE
from omegaconf import DictConfig, OmegaConf
from rich.filesize import decimal

from mmf_dpt.console import notice
from mmf_dpt.files.cache import cache_root
from mmf_dpt.files.hub import bytes_to_fetch
from mmf_dpt.launch.job import Configuration, configure, load_trainer, silence_libraries
from mmf_dpt.plugins.datasets.disk import cache_bytes
from mmf_dpt.plugins.models.gap_stages import untrained_grounder
from mmf_dpt.training.checkpoints import checkpoint_to_load

# The options that name a hub model, in our configs and in MMF's.
HUB_KEYS = ("weights", "tokenizer", "declarer", "bert_model_name", "pretrained_model_name")


def prepare_job(arguments: Sequence[str]) -> None:
    job = configure(arguments)
    silence_libraries()
    config = job.get_config()
    config.device_id = 0
    grounder = untrained_grounder(job) if config.model == "dpt" else None
    runs = [grounder, job] if grounder else [job]
    _say_disk({name for run in runs for name in _hub_models(run.get_config())}, cache_bytes(config))
    if grounder:
        config.model_config.dpt.gap.prior = "none"
    for run in runs:
        _load(run)
    later = " It trains its grounder and then builds the priors, with no network either." if grounder else ""
    notice(f"The run is prepared, and passes with HF_HUB_OFFLINE=1.{later}")


def _hub_models(config: DictConfig) -> Iterator[str]:
    def search(section: Any) -> Iterator[str]:
        for key, value in section.items():
            if isinstance(value, dict):
                yield from search(value)
            elif key in HUB_KEYS and isinstance(value, str) and value != "rules":
                yield value

    return search(OmegaConf.to_container(config.model_config, resolve=True))


def _say_disk(models: set[str], caches: dict[str, int]) -> None:
    downloads = {name: size for name in sorted(models) if (size := bytes_to_fetch(name))}
    for folder, parts in ((Path(HF_HUB_CACHE), downloads), (cache_root(), caches)):
        if parts:
            free = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free
            notice(
                f"This takes about {decimal(sum(parts.values()))} of disk in {folder}, where {decimal(free)} are free:"
            )
            notice("\n".join(f"  {name}: {decimal(size)}" for name, size in parts.items()))


def _load(run: Configuration) -> None:
    """The run's own folder is not touched."""
    config = run.get_config()
    if config.checkpoint.resume and (checkpoint := checkpoint_to_load(config)):
        config.checkpoint.resume_file, config.checkpoint.resume_pretrained = str(checkpoint), False
    config.training.tensorboard, config.env.log_dir = False, ""
    with TemporaryDirectory() as config.env.save_dir:
        load_trainer(run)
