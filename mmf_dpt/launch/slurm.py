"""Jobs that `srun` starts. Left alone, MMF makes each task a job of its own, all in one folder."""

import os
import subprocess

import torch

from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat.configuration import Configuration

# Below those that Linux gives to outgoing connections.
PORTS = range(20_000, 30_000)


def join_slurm_tasks(configuration: Configuration) -> None:
    """Make the tasks of a step one job, unless the user or torchrun has said how the processes meet."""
    config, tasks = configuration.get_config(), int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    settings = config.distributed
    is_alone = "distributed.world_size" in configuration.overrides and settings.world_size == 1
    if tasks == 1 or is_alone or settings.init_method or "TORCHELASTIC_RUN_ID" in os.environ:
        return
    job, step, nodes, task, local = (
        int(os.environ[f"SLURM_{name}"]) for name in ("JOB_ID", "STEP_ID", "STEP_NUM_NODES", "PROCID", "LOCALID")
    )
    port = settings.port if settings.port > 0 else PORTS[(10 * job + step) % len(PORTS)]
    gpus = max(torch.cuda.device_count(), 1)
    spawned = gpus if tasks == nodes and not settings.no_spawn else 1  # A node's only task takes all its GPUs.
    settings.init_method, settings.no_spawn = f"tcp://{_first_node()}:{port}", spawned == 1
    settings.world_size, settings.rank = tasks * spawned, task * spawned
    config.device_id = local % gpus  # With --gpus-per-task, each task sees only its own.


def _first_node() -> str:
    nodes = os.environ["SLURM_STEP_NODELIST"]
    try:
        return subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True).split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(
            f"scontrol cannot name the first of the nodes {nodes} ({error}). Start torchrun on each node instead."
        ) from error
