"""One run of MMF's launcher. A spawned process imports this module first, and so gets the fixes too."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing import active_children
from pathlib import Path
from tempfile import TemporaryDirectory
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
from mmf_dpt.errors import exit_on_user_error, file_errors
from mmf_dpt.files.runs import holding, use_scored_weights
from mmf_dpt.launch.slurm import join_slurm_tasks
from mmf_dpt.launch.stages import isolated_mmf_state, run_earlier_stages
from mmf_dpt.mmf_compat.checks import check_config, stages
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.training.stopping import on_stop_signal

run_one = mmf_cli.run.main  # MMF's own: it builds a config's trainer and starts it.


def read_configuration(arguments: Sequence[str]) -> Configuration:
    """The config that a command line describes, unchecked."""
    trusts = ["trust_code=true"] if "--trust-code" in arguments else []
    others = [argument for argument in arguments if argument != "--trust-code"]
    return Configuration(flags.get_parser().parse_args([*others, *trusts]))


def configure(arguments: Sequence[str], predict: bool = False) -> Configuration:
    """Read and check the config that a command line describes."""
    configuration = read_configuration(arguments)
    config = configuration.get_config()
    join_slurm_tasks(configuration)
    infer_init_method(config)
    if predict:
        config.evaluation.predict = True
        config.run_type = scoring_run_type(config.run_type)
    if "train" not in stages(config.run_type):
        use_scored_weights(config)
    registry.register("configuration", configuration)
    check_config(config)
    return configuration


def scoring_run_type(run_type: str) -> str:
    """The same run without its training."""
    return "_".join(stage for stage in stages(run_type) if stage != "train") or "test"


def run_job(arguments: Sequence[str], predict: bool) -> None:
    """Run the job that a command line describes, in as many processes as it asks for."""
    configuration = configure(arguments, predict)
    silence_libraries()
    mmf_cli.run.Configuration = lambda _: configuration
    mmf_cli.run.distributed_main = run_process
    mmf_cli.run.main = run_stages
    config = configuration.get_config()
    is_local = config.distributed.init_method is None
    if is_local:
        spawns = config.distributed.world_size > 1
    else:
        spawns = torch.cuda.device_count() > 1 and not config.distributed.no_spawn
    with _supervising_children() if spawns else nullcontext():
        if spawns and is_local and "cuda" not in config.training.device:
            _spawn_on_cpu(configuration, predict)
        else:
            mmf_cli.run.run(configuration.args.opts, predict)


def _spawn_on_cpu(configuration: Configuration, predict: bool) -> None:
    """Start the job's processes. MMF does so only on GPUs."""
    config = configuration.get_config()
    with TemporaryDirectory() as folder:
        config.start_rank = 0
        config.distributed.rank = None
        config.distributed.init_method = f"file://{folder}/meet"
        torch.multiprocessing.spawn(run_process, (configuration, predict), config.distributed.world_size)


@contextmanager
def _supervising_children() -> Iterator[None]:
    """Pass a request to stop on to the spawned processes, and end as the first of them does."""

    def pass_on(_: int) -> None:
        """Always as SIGTERM: a terminal has sent them its Ctrl-C already, and a second would not let them save."""
        for child in active_children():
            child.terminate()

    try:
        with on_stop_signal(pass_on):
            yield
    except torch.multiprocessing.ProcessExitedException as error:
        sys.exit(error.exit_code if error.exit_code > 0 else f"Error: {error}")


def run_process(index: int, configuration: Configuration, predict: bool) -> None:
    """One of several processes. MMF's version gives GPU 0 to every process that torchrun or Slurm started."""
    config = configuration.get_config()
    registry.register("config", config)
    if config.distributed.rank is None:  # MMF spawned this process.
        config.distributed.rank = config.start_rank + index
        config.device_id = index
    else:
        config.device_id = int(os.environ.get("LOCAL_RANK", config.get("device_id", index)))
    if config.distributed.rank:
        console.silence()
    silence_libraries()
    if "cuda" in config.training.device:
        torch.cuda.set_device(config.device_id)
    configuration.import_user_dir()
    mmf_cli.run.distributed_init(config)
    with exit_on_user_error():
        run_stages(configuration, predict)
    gc.collect()  # So that the group's threads end now. One that drops a tensor while Python exits would abort it.
    distributed.destroy_process_group()


def run_stages(configuration: Configuration, predict: bool) -> None:
    """Run the job's earlier stages, and then the job. Its first process holds its folder meanwhile."""
    folder = Path(configuration.get_config().env.save_dir)
    is_first = not distributed.is_initialized() or distributed.get_rank() == 0
    with file_errors(folder), holding(folder) if is_first else nullcontext():
        if distributed.is_initialized():
            distributed.barrier()
        run_earlier_stages(configuration, run_one)
        run_one(configuration, predict=predict)


@dataclass
class _IdleTrainer:
    """What MMF's launcher takes for a trainer. It loads, and then does nothing."""

    load: Callable[[], None]

    def train(self) -> None:
        pass


def load_trainer(configuration: Configuration) -> Any:
    """The job's trainer, loaded by MMF's launcher in one process, but not started."""
    build = mmf_cli.run.build_trainer
    trainers = []

    def build_idle(*arguments: Any) -> _IdleTrainer:
        trainers.append(build(*arguments))
        return _IdleTrainer(trainers[-1].load)

    configuration.get_config().device_id = 0
    mmf_cli.run.build_trainer = build_idle
    try:
        with isolated_mmf_state():
            registry.register("config", configuration.get_config())
            run_one(configuration)
    finally:
        mmf_cli.run.build_trainer = build
    return trainers[0]


def silence_libraries() -> None:
    """Turn off the notices of transformers and the hub, which print past the run's log file."""
    logging.raiseExceptions = False  # On a full disk, each line of the log would print a traceback.
    transformers_logging.set_verbosity_error()
    hub_logging.set_verbosity_error()
