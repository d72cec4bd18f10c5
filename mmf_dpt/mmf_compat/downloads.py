"""MMF's dataset builders fetch tens of gigabytes by default. Here they do so only with `env.download_datasets=true`."""

from collections.abc import Callable
from importlib import import_module

from mmf.datasets.mmf_dataset_builder import MMFDatasetBuilder
from mmf.utils.configuration import get_mmf_env

from mmf_dpt.console import notice
from mmf_dpt.errors import UserError

# These call the downloader themselves, and only when their files are absent.
SELF_DOWNLOADING = ("clevr", "visual_genome", "visual_dialog")

HOW_TO_ASK = "Pass env.download_datasets=true to let MMF download it."


def guard_dataset_downloads() -> None:
    """Patch the builders so that, unless asked to download, they use the local files or raise a `UserError`."""
    announced: set[tuple[str, str]] = set()

    def use_local_files(_builder: object, _config: object, zoo_key: str, *_: object) -> None:
        location = (get_mmf_env("data_dir"), zoo_key)
        if location not in announced:
            announced.add(location)
            notice(f"Using '{zoo_key}' as it is on this disk. {HOW_TO_ASK}")

    def refuse(url: str, folder: str, *_: object) -> None:
        raise UserError(f"{url} is not in {folder}. {HOW_TO_ASK}")

    MMFDatasetBuilder._download_requirement = _if_asked(MMFDatasetBuilder._download_requirement, use_local_files)
    for name in SELF_DOWNLOADING:
        builder_globals = vars(import_module(f"mmf.datasets.builders.{name}.builder"))
        builder_globals["download"] = _if_asked(builder_globals["download"], refuse)


def _if_asked(download: Callable[..., None], otherwise: Callable[..., None]) -> Callable[..., None]:
    def guarded(*arguments: object) -> None:
        if get_mmf_env("download_datasets"):
            download(*arguments)
        else:
            otherwise(*arguments)

    return guarded
