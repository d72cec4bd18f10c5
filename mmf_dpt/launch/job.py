"""One run of MMF's launcher. A spawned process imports this module first, and so gets the fixes too."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from multiprocessing import active_children
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import mmf_dpt.plugins  # noqa: F401

# isort: split
import mmf_cli.run
import torch
from huggingface_hub import logging as hub_logging
from mmf.common.registry import registry
from mmf.utils.distributed import infer_init_method
from mmf.utils.flags import flags
from torch import distributed
from transformers.utils import logging as transformers_logging

from mmf_dpt import console
from mmf_dpt.launch.commands import exit_on_user_error
from mmf_dpt.launch.slurm import join_slurm_tasks
from mmf_dpt.launch.stages import isolated_mmf_state, run_earlier_stages
from mmf_dpt.mmf_compat.checks import check_config, stages
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.training.checkpoints import use_scored_weights
from mmf_dpt.training.stopping import on_sigterm

run_one = mmf_cli.run.main  # MMF's own: it builds a config's trainer and starts it.


def configure(arguments: Sequence[str], predict: bool = False) -> Configuration:
    """Read and check the config that a command line describes."""
    parser = flags.get_parser()
    parser.description = "Run MMF with the mmf-dpt plugin: config=FILE [key=value ...]"
    configuration = Configuration(parser.parse_args(arguments))
    config = configuration.get_config()
    join_slurm_tasks(configuration)
    infer_init_method(config)
    if predict:
        config.evaluation.predict = True
        config.run_type = scoring_run_type(config.run_type)
    if "train" not in stages(config.run_type):
        use_scored_weights(config)
    check_config(config)
    return configuration


def scoring_run_type(run_type: str) -> str:
    """The same run without its training."""
    return "_".join(stage for stage in stages(run_type) if stage != "train") or "test"


def run_job(arguments: Sequence[str], predict: bool) -> None:
    configuration = configure(arguments, predict)
    silence_libraries()
    mmf_cli.run.Configuration = lambda _: configuration
    mmf_cli.run.distributed_main, mmf_cli.run.main = run_process, run_stages
    config = configuration.get_config()
    settings, is_local = config.distributed, config.distributed.init_method is None
    spawns = settings.world_size > 1 if is_local else torch.cuda.device_count() > 1 and not settings.no_spawn
    with _minding_children() if spawns else nullcontext():
        if spawns and is_local and "cuda" not in config.training.device:
            _spawn_on_cpu(configuration, predict)
        else:
            mmf_cli.run.run(configuration.args.opts, predict)


def _spawn_on_cpu(configuration: Configuration, predict: bool) -> None:
    """MMF spawns only on GPUs."""
    config = configuration.get_config()
    with TemporaryDirectory() as folder:
        config.start_rank, config.distributed.rank, config.distributed.init_method = 0, None, f"file://{folder}/meet"
        torch.multiprocessing.spawn(run_process, (configuration, predict), config.distributed.world_size)


@contextmanager
def _minding_children() -> Iterator[None]:
    """Pass SIGTERM on to the spawned processes, and end as the first of them does."""

    def pass_on() -> None:
        for child in active_children():
            child.terminate()

    try:
        with on_sigterm(pass_on):
            yield
    except torch.multiprocessing.ProcessExitedException as error:
        sys.exit(error.exit_code if error.exit_code > 0 else f"Error: {error}")


def run_process(index: int, configuration: Configuration, predict: bool) -> None:
    """One of several processes. MMF's version gives GPU 0 to every process that torchrun or Slurm started."""
    registry.register("config", config := configuration.get_config())
    if config.distributed.rank is None:  # MMF spawned this process.
        config.distributed.rank, config.device_id = config.start_rank + index, index
    else:
        config.device_id = int(os.environ.get("LOCAL_RANK", config.get("device_id", index)))
    if config.distributed.rank:
        console.silence()
    silence_libraries()
    if torch.cuda.is_available():
        torch.cuda.set_device(config.device_id)
    configuration.import_user_dir()
    mmf_cli.run.distributed_init(config)
    with exit_on_user_error():
        run_stages(configuration, predict)
    distributed.destroy_process_group()


def run_stages(configuration: Configuration, predict: bool) -> None:
    run_earlier_stages(configuration, run_one)
    run_one(configuration, predict=predict)


def load_trainer(configuration: Configuration) -> Any:
    """MMF's launcher, as one process and up to its trainer's `load`."""
    build, trainers = mmf_cli.run.build_trainer, []

    def build_idle(*arguments: Any) -> SimpleNamespace:
        trainers.append(trainer := build(*arguments))
        return SimpleNamespace(load=trainer.load, train=lambda: None)

    configuration.get_config().device_id, mmf_cli.run.build_trainer = 0, build_idle
    try:
        with isolated_mmf_state():
            registry.register("config", configuration.get_config())
            run_one(configuration)
    finally:
        mmf_cli.run.build_trainer = build
    return trainers[0]


def silence_libraries() -> None:
    """Python's warnings go to the run's log file; these two print past that."""
    transformers_logging.set_verbosity_error()
    hub_logging.set_verbosity_error()
