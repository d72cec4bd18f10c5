"""`mmf-dpt prepare`: a job is loaded, and not run. What that fetches and builds is all that the run needs."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub.constants import HF_HUB_CACHE
from omegaconf import DictConfig, OmegaConf
from rich.filesize import decimal

from mmf_dpt.console import notice
from mmf_dpt.declarations.registry import is_t5
from mmf_dpt.files.cache import cache_root
from mmf_dpt.files.hub import bytes_to_fetch
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.launch.job import Configuration, configure, load_trainer, silence_libraries
from mmf_dpt.launch.memory import chat_run_bytes, measuring_memory
from mmf_dpt.plugins.datasets.disk import cache_bytes
from mmf_dpt.plugins.models.gap_stages import untrained_grounder
from mmf_dpt.plugins.trainer.estimate import seconds_for_each_step
from mmf_dpt.plugins.trainer.trainer import DptTrainer

# The options that name a hub model, in our configs and in MMF's.
HUB_KEYS = ("weights", "tokenizer", "declarer", "bert_model_name", "pretrained_model_name", "question")


def prepare_job(arguments: Sequence[str]) -> None:
    """Fetch and build all that the job of these `arguments` needs, and say how much disk, memory and time it takes."""
    job = configure(arguments)
    silence_libraries()
    config = job.get_config()
    config.device_id = 0
    grounder = untrained_grounder(job) if config.model == "dpt" else None
    runs = [grounder, job] if grounder else [job]
    models = {name for run in runs for name in _hub_models(run.get_config())}
    downloads = {name: bytes_to_fetch(name) for name in sorted(models)}
    _show_disk_use(Path(HF_HUB_CACHE), {name: size for name, size in downloads.items() if size})
    _show_disk_use(cache_root(), cache_bytes(config))
    _show_chat_memory(chat_run_bytes(config))
    if grounder:
        config.model_config.dpt.gap.prior = "none"
    processes = config.distributed.world_size
    for run in runs:
        _load(run, processes)
    later = " It trains its grounder and then builds the priors, with no network either." if grounder else ""
    notice(f"The run is prepared, and passes with HF_HUB_OFFLINE=1.{later}")


def _hub_models(config: DictConfig) -> Iterator[str]:
    """The values of HUB_KEYS at any depth of the models' options."""

    def search(section: Any) -> Iterator[str]:
        for key, value in section.items():
            if key == "photos" and isinstance(value, dict):  # The fitted head's encoders.
                yield from filter(None, value.values())
            elif isinstance(value, dict):
                yield from search(value)
            elif key in HUB_KEYS and isinstance(value, str) and (key != "declarer" or is_t5(value)):
                yield value

    return search(OmegaConf.to_container(config.model_config, resolve=True))


def _show_disk_use(folder: Path, sizes: Mapping[str, int]) -> None:
    if not sizes:
        return
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    notice(f"This takes about {decimal(sum(sizes.values()))} of disk in {folder}, where {decimal(free)} are free:")
    notice("\n".join(f"  {name}: {decimal(size)}" for name, size in sizes.items()))


def _show_chat_memory(sizes: Mapping[str, int]) -> None:
    if sizes:
        notice(f"In each process, the chat model's tensors take up to about {decimal(sum(sizes.values()))}:")
        notice("\n".join(f"  {name}: {decimal(size)}" for name, size in sizes.items()))


def _load(run: Configuration, processes: int) -> None:
    """Load the run's data and model in a scratch folder, and time a few batches. Its own folder is not touched."""
    config = run.get_config()
    checkpoint = checkpoint_to_load(config)
    if config.checkpoint.resume and checkpoint:
        config.checkpoint.resume_file = str(checkpoint)
        config.checkpoint.resume_pretrained = False
    config.training.tensorboard = False
    config.env.log_dir = ""
    with TemporaryDirectory() as scratch, measuring_memory() as peak:
        config.env.save_dir = scratch
        trainer = load_trainer(run)
        if isinstance(trainer, DptTrainer):
            _show_time(config.model, seconds_for_each_step(trainer, processes))
    on_the_gpu = f", and {decimal(peak.gpu)} on its GPU" if peak.gpu else ""
    notice(f"By these batches, each process takes about {decimal(peak.host)} of memory with its workers{on_the_gpu}.")


def _show_time(model: str, seconds: Mapping[str, float]) -> None:
    notice(f"Once it has loaded, the run of {model} takes about {_duration(sum(seconds.values()))} here:")
    notice("\n".join(f"  {step}: {_duration(time)}" for step, time in seconds.items()))


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
