"""What MMF's `from_pretrained` takes, and the run that a stored model needs around it while it is built."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmf.common.registry import registry
from mmf.utils.configuration import get_mmf_env
from mmf.utils.download import download_pretrained_model
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.runs import BEST, CURRENT, final_weights
from mmf_dpt.mmf_compat.configuration import Configuration, load_yaml
from mmf_dpt.model.saved import SavedModel, is_export

CHECKPOINT_SUFFIXES = (".ckpt", ".pth", ".pt")


def find_checkpoint(name: str) -> Path:
    """The checkpoint or export that `name` stands for: a path, or a key of MMF's model zoo."""
    path = Path(name).expanduser()
    if not path.exists():
        path = _zoo_folder(name)
    if path.is_file() or is_export(path):
        return path
    of_a_run = [file for file in (final_weights(path), path / BEST, path / CURRENT) if file.is_file()]
    files = of_a_run[:1] or sorted(file for file in path.iterdir() if file.suffix in CHECKPOINT_SUFFIXES)
    if len(files) != 1:
        raise UserError(
            f"{path} must hold one checkpoint, and has {join_names(file.name for file in files) or 'none'}."
        )
    return files[0]


def _zoo_folder(key: str) -> Path:
    """Where the zoo's model `key` is. MMF downloads one that its zoo lists."""
    if OmegaConf.select(load_yaml(get_mmf_env("model_zoo")), key, throw_on_missing=False):
        return Path(download_pretrained_model(key))
    folder = Path(get_mmf_env("data_dir"), "models", key)
    if not folder.is_dir():
        raise UserError(f"{key} is neither a file, a folder nor a model of MMF's zoo.")
    return folder


@contextmanager
def stored_run(saved: SavedModel) -> Iterator[DictConfig]:
    """Register the config of the run that made `saved`, with no dataset loaded. An export has only the model's."""
    folders = {name: get_mmf_env(name) for name in ("cache_dir", "data_dir")}  # This machine's, and not the run's.
    stored = saved.run_config or {"model": "dpt", "datasets": "dpt_custom", "model_config": {"dpt": saved.options}}
    config = OmegaConf.create(dict(stored))
    state = registry.mapping["state"]
    registry.mapping["state"] = {"config": OmegaConf.merge(Configuration.defaults(), config, {"env": folders})}
    try:
        yield config
    finally:
        registry.mapping["state"] = {"config": registry.get("config"), **state}  # Some models read one as they run.
