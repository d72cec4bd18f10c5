"""Jobs that `srun` starts. Left alone, MMF makes each task a job of its own, all in one folder."""

import os
import subprocess

import torch

from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat.configuration import Configuration

# Below the ports that Linux gives to outgoing connections.
PORTS = range(20_000, 30_000)


def join_slurm_tasks(configuration: Configuration) -> None:
    """Make the tasks of a step one job, unless the user or torchrun has said how the processes meet."""
    config = configuration.get_config()
    settings = config.distributed
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    asked_for_one_process = configuration.layers.place("distributed.world_size") >= 0 and settings.world_size == 1
    if tasks == 1 or asked_for_one_process or settings.init_method or "TORCHELASTIC_RUN_ID" in os.environ:
        return
    job_id = int(os.environ["SLURM_JOB_ID"])
    step_id = int(os.environ["SLURM_STEP_ID"])
    nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
    task_id = int(os.environ["SLURM_PROCID"])
    local_id = int(os.environ["SLURM_LOCALID"])

    port = settings.port if settings.port > 0 else PORTS[(10 * job_id + step_id) % len(PORTS)]
    settings.init_method = f"tcp://{_first_node()}:{port}"

    gpus = max(torch.cuda.device_count(), 1)
    takes_all_gpus = tasks == nodes and not settings.no_spawn  # As a node's only task does.
    processes_per_task = gpus if takes_all_gpus else 1
    settings.no_spawn = processes_per_task == 1
    settings.world_size = tasks * processes_per_task
    settings.rank = task_id * processes_per_task
    config.device_id = local_id % gpus  # With --gpus-per-task, each task sees only its own.


def _first_node() -> str:
    nodes = os.environ["SLURM_STEP_NODELIST"]
    try:
        return subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True).split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(
            f"scontrol cannot name the first of the nodes {nodes} ({error}). Start torchrun on each node instead."
        ) from error
