"""Fixes to the modules of either MMF, applied once it is imported. Each replaces a name inside MMF."""

from types import SimpleNamespace
from typing import Any

import mmf.utils.configuration
import mmf.utils.distributed
import mmf_cli.run
import torch
from mmf.common.registry import registry
from mmf.datasets.base_dataset_builder import BaseDatasetBuilder
from mmf.datasets.databases.readers import feature_readers
from torch import distributed

from mmf_dpt.data.images.features.databases import Database
from mmf_dpt.mmf_compat.configuration import Configuration, allow_empty_defaults
from mmf_dpt.mmf_compat.downloads import guard_dataset_downloads
from mmf_dpt.mmf_compat.yaml_files import load_yaml


def apply() -> None:
    use_our_configuration()
    patch_distributed()
    register_loaded_datasets()
    share_feature_databases()
    guard_dataset_downloads()


def use_our_configuration() -> None:
    """MMF's class relies on omegaconf 2.0, and misreads the command line. See `mmf_compat.configuration`."""
    mmf.utils.configuration.Configuration = mmf_cli.run.Configuration = Configuration
    mmf.utils.configuration.load_yaml = load_yaml
    allow_empty_defaults()


def patch_distributed() -> None:
    """Without nccl MMF takes every process for the only one, and its set-up calls `.cuda()`."""
    mmf.utils.distributed.dist = SimpleNamespace(**{**vars(distributed), "is_nccl_available": distributed.is_available})
    mmf_cli.run.distributed_init = _join_processes


def _join_processes(config: Any) -> None:
    settings = config.distributed
    if not (torch.cuda.is_available() and "cuda" in config.training.device):
        settings.backend = "gloo"
    distributed.init_process_group(
        settings.backend, settings.init_method, world_size=settings.world_size, rank=settings.rank
    )
    mmf.utils.distributed.suppress_output(settings.rank == 0)
    allow_empty_defaults()  # That has put a filter of its own first.


def register_loaded_datasets() -> None:
    """MMF gives models and metrics no way to a dataset. Here each is `<name>_<role>_dataset` in the registry."""
    load = BaseDatasetBuilder.load_dataset

    def load_and_register(builder: Any, config: Any, dataset_type: str = "train", *more: Any, **named: Any) -> Any:
        if (dataset := load(builder, config, dataset_type, *more, **named)) is not None:
            for name in (builder.dataset_name, getattr(dataset, "dataset_name", builder.dataset_name)):
                registry.register(f"{name}_{dataset_type}_dataset", dataset)
        return dataset

    BaseDatasetBuilder.load_dataset = load_and_register


def share_feature_databases() -> None:
    """MMF opens an LMDB for each split that reads it, which today's lmdb refuses."""
    feature_readers.lmdb = SimpleNamespace(open=Database)
