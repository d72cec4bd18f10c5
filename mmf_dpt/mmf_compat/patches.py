"""Patches to the modules of either MMF, applied once it is imported. Each replaces a name inside MMF."""

from datetime import timedelta
from types import SimpleNamespace

import mmf.utils.configuration
import mmf.utils.distributed
import mmf_cli.run
import torch
from mmf.common.registry import registry
from mmf.datasets.base_dataset_builder import BaseDatasetBuilder
from mmf.datasets.databases.readers import feature_readers
from mmf.utils.checkpoint import Checkpoint
from omegaconf import DictConfig
from torch import distributed

from mmf_dpt.data.images.features.databases import Database
from mmf_dpt.mmf_compat.checkpoint import UpstreamCheckpoint
from mmf_dpt.mmf_compat.configuration import Configuration, allow_empty_defaults
from mmf_dpt.mmf_compat.downloads import guard_dataset_downloads
from mmf_dpt.mmf_compat.yaml_files import load_yaml


def apply() -> None:
    """Apply the patches that both versions of MMF need."""
    patch_configuration()
    patch_distributed()
    register_loaded_datasets()
    share_feature_databases()
    guard_dataset_downloads()


def patch_configuration() -> None:
    """Replace MMF's `Configuration`, which relies on omegaconf 2.0 and misreads the command line, and its loader."""
    mmf.utils.configuration.Configuration = Configuration
    mmf_cli.run.Configuration = Configuration
    mmf.utils.configuration.load_yaml = load_yaml
    allow_empty_defaults()


def patch_distributed() -> None:
    """Let MMF run several processes on CPUs.

    Without nccl it takes every process for the only one, and its set-up calls `.cuda()`.
    """
    patched_distributed = SimpleNamespace(**vars(distributed))  # A copy of the module, which only MMF sees.
    patched_distributed.is_nccl_available = distributed.is_available
    mmf.utils.distributed.dist = patched_distributed
    mmf_cli.run.distributed_init = _init_process_group


def _init_process_group(config: DictConfig) -> None:
    settings = config.distributed
    uses_gpus = torch.cuda.is_available() and "cuda" in config.training.device
    if not uses_gpus:
        settings.backend = "gloo"
    seconds = settings.get("timeout_seconds")
    timeout = timedelta(seconds=seconds) if seconds else None
    distributed.init_process_group(settings.backend, settings.init_method, timeout, settings.world_size, settings.rank)
    mmf.utils.distributed.suppress_output(settings.rank == 0)
    allow_empty_defaults()  # `suppress_output` has put a warning filter of its own first.


def register_loaded_datasets() -> None:
    """Register each dataset as `<name>_<role>_dataset`. MMF gives models and metrics no other way to one."""
    upstream_load = BaseDatasetBuilder.load_dataset

    def load_and_register(
        builder: BaseDatasetBuilder, config: DictConfig, dataset_type: str = "train", *args: object, **kwargs: object
    ) -> object:
        dataset = upstream_load(builder, config, dataset_type, *args, **kwargs)
        if dataset is not None:
            for name in (builder.dataset_name, getattr(dataset, "dataset_name", builder.dataset_name)):
                registry.register(f"{name}_{dataset_type}_dataset", dataset)
        return dataset

    BaseDatasetBuilder.load_dataset = load_and_register


def share_feature_databases() -> None:
    """Open each LMDB only once. MMF opens it for each split that reads it, which today's lmdb refuses."""
    feature_readers.lmdb = SimpleNamespace(open=Database)


def build_checkpoint(trainer: object) -> Checkpoint:
    """A trainer's checkpoint: of its `checkpoint_class` if it has one, and else MMF's, made to keep an earlier run."""
    checkpoint_class = getattr(trainer, "checkpoint_class", UpstreamCheckpoint)
    return checkpoint_class(trainer)
