"""Patches to git main's own modules."""

import logging
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import mmf.models.lxmert
import mmf.models.mmbt
import mmf.models.transformers.backends.huggingface
import mmf.models.vilbert
import mmf.trainers.callbacks.checkpoint
import mmf.utils.configuration
import mmf.utils.env
import mmf.utils.logger
import mmf_cli.run
from mmf.common.registry import registry
from mmf.datasets.processors.image_processors import TorchvisionTransforms
from mmf.modules import hf_layers
from mmf.trainers.core.device import TrainerDeviceMixin

from mmf_dpt.mmf_compat.main import old_vit
from mmf_dpt.mmf_compat.patches import build_checkpoint


def apply() -> None:
    """Apply all the patches of this module, and restore the ViT."""
    patch_logger()
    give_all_processes_one_seed()
    register_the_device()
    let_trainers_choose_their_checkpoint()
    find_user_dir_by_its_bare_name()
    patch_torchscript_layers()
    restore_lxmerts_layers()
    build_image_transforms_without_torchaudio()
    old_vit.restore()


def patch_logger() -> None:
    """Send our trainer's log to its files alone, as on the release, and open anew a log file that was moved."""
    upstream_setup_logger = mmf_cli.run.setup_logger

    def setup_logger(**options: object) -> None:
        mmf.utils.logger._cached_log_stream.cache_clear()
        upstream_setup_logger(**options)
        if registry.get("config").training.trainer == "dpt":
            for name in ("", "mmf", "py.warnings"):
                _remove_stdout_handlers(logging.getLogger(name))

    root_logger = logging.getLogger()
    _remove_stdout_handlers(root_logger)  # Importing the launcher adds one.
    root_logger.setLevel(logging.WARNING)
    mmf_cli.run.setup_logger = setup_logger


def _remove_stdout_handlers(logger: logging.Logger) -> None:
    logger.handlers = [handler for handler in logger.handlers if not _is_stdout_handler(handler)]


def _is_stdout_handler(handler: logging.Handler) -> bool:
    return type(handler) is logging.StreamHandler and handler.stream is sys.stdout


def give_all_processes_one_seed() -> None:
    """Keep the launcher from adding the rank to our trainer's seed, which draws the batch that all processes slice."""
    upstream_set_seed = mmf_cli.run.set_seed

    def set_one_seed(seed: int) -> int:
        training = registry.get("config").training
        return upstream_set_seed(training.seed if training.trainer == "dpt" else seed)

    mmf_cli.run.set_seed = set_one_seed


def register_the_device() -> None:
    """Tell models and datasets the trainer's device in the registry, as the release's trainer does."""
    upstream_configure = TrainerDeviceMixin.configure_device

    def configure_and_register(trainer: TrainerDeviceMixin) -> None:
        upstream_configure(trainer)
        registry.register("current_device", trainer.device)

    TrainerDeviceMixin.configure_device = configure_and_register


def let_trainers_choose_their_checkpoint() -> None:
    """Make MMF's checkpoint callback use the trainer's `checkpoint_class`."""
    mmf.trainers.callbacks.checkpoint.Checkpoint = build_checkpoint


def find_user_dir_by_its_bare_name() -> None:
    """Import `env.user_dir=parts` from the working directory. MMF looks for such a name only on Python's path."""
    upstream_import = mmf.utils.configuration.import_user_module

    def import_user_module(user_dir: str) -> None:
        folder = Path(user_dir)
        is_bare_name = len(folder.parts) == 1 and folder.is_dir()
        upstream_import(str(folder.absolute()) if is_bare_name else user_dir)

    mmf.utils.configuration.import_user_module = import_user_module


def patch_torchscript_layers() -> None:
    """Keep MMF's models from replacing BERT's methods for the whole process with TorchScript versions of old ones."""
    for module in (mmf.models.vilbert, mmf.models.mmbt, mmf.models.transformers.backends.huggingface):
        module.replace_with_jit = lambda: None
    hf_layers.patch_functions[:] = [name for name in hf_layers.patch_functions if "transpose_for_scores" not in name]


def restore_lxmerts_layers() -> None:
    """Give LXMERT the layers that it was written for. With today's, its text would never attend to the image."""
    mmf.models.lxmert.BertSelfAttention = hf_layers.BertSelfAttentionJit
    mmf.models.lxmert.BertAttention = hf_layers.BertAttentionJit
    mmf.models.lxmert.BertLayer = hf_layers.BertLayerJit


def build_image_transforms_without_torchaudio() -> None:
    """MMF looks in torchaudio for any transform that torchvision lacks, and only then among its own."""
    if find_spec("torchaudio"):
        return
    upstream_init = TorchvisionTransforms.__init__

    def init(processor: TorchvisionTransforms, *arguments: object, **options: object) -> None:
        empty = SimpleNamespace(transforms=SimpleNamespace())
        with patch.dict(sys.modules, torchaudio=empty), patch.object(mmf.utils.env, "setup_torchaudio"):
            upstream_init(processor, *arguments, **options)

    TorchvisionTransforms.__init__ = init
