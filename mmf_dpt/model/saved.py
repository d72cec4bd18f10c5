"""The one saved format: a header and tensors. A checkpoint is both in a state dict, and an export is both in a folder.

A checkpoint holds the tensors that train, and names the rest by hub revision, or by path and checksum.
An export holds all of it:

    config.json        the header, which lists all other files with their checksums
    answers.json
    README.md          the model card, which has no checksum
    model.safetensors  with any fitted heads, and the first values of the weights that trained without LoRA
    backbone/          what the backbone is built from: for ours, a tokenizer, a config and the weights' shapes
    declarer/          a T5, if the model has one
    grounder/          for GAP: the same of its BERT, and all its weights in grounder.safetensors
    grounder/tower/    the image tower whose patches it reads, unless that is the backbone's
    extractor/         the model that makes regions from a photo, if `extract` made them
    parts/             the files of a user's parts, and the fitted head's encoders
    code/              a user's own backbone, head or declarer
"""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from mmf_dpt.data.datasets.own_splits import Reading
from mmf_dpt.data.questions.record import TrainingRecord
from mmf_dpt.errors import UserError, damaged_file
from mmf_dpt.files.hub import CARD, fetch_folder, is_hub_name, read_config
from mmf_dpt.files.manifest import apply_umask, list_files, require_files, require_readable_files
from mmf_dpt.files.pins import Pin
from mmf_dpt.files.runs import EXTRA_STATE, final_weights, read_state
from mmf_dpt.model import old_formats
from mmf_dpt.model.confidence import Confidence
from mmf_dpt.model.dataset_info import DatasetInfo, RegionSpec
from mmf_dpt.model.fits import Fit
from mmf_dpt.model.saved_grounder import SavedGrounder
from mmf_dpt.model.user_code import UserCode

FORMAT_VERSION = 3
HEADER, ANSWERS, TENSORS = "config.json", "answers.json", "model.safetensors"
FITS, UNTRAINED = "fits.", "untrained."  # The prefixes of their tensors' keys.
EXTRACTOR_FOLDER = "extractor"
GROUNDER_FOLDER = "grounder"
GROUNDER_TENSORS = f"{GROUNDER_FOLDER}/grounder.safetensors"


@dataclass(frozen=True)
class SavedModel:
    """All that it takes to build a trained model again."""

    options: Mapping[str, Any]  # The section `model_config.dpt`.
    info: DatasetInfo
    tensors: Mapping[str, Tensor]
    precision: str
    sources: Mapping[str, Pin] = field(default_factory=dict)  # By option, such as "backbone.weights".
    pretrained_tensors: Sequence[str] = ()  # The keys that are left out, as the backbone's `weights` have them.
    code: Sequence[UserCode] = ()
    confidence: Confidence = field(default_factory=Confidence)
    fits: Sequence[Fit] = ()
    is_tuned: bool = True
    untrained_weights: Mapping[str, Tensor] = field(default_factory=dict)  # Only where the base does not have them.
    run_config: Mapping[str, Any] | None = None  # MMF's whole config. Only a checkpoint has it.
    folder: Path = Path()  # What relative paths in `sources` and `code` start from.

    @classmethod
    def read(cls, path: Path) -> "SavedModel":
        """From an export, a finished run's folder, or one of a run's checkpoints."""
        if is_export(path):
            return cls._read_export(path)
        file = final_weights(path)
        if not file.is_file():
            raise UserError(f"{path} is neither a finished run of the dpt model, with a dpt_final.pth, nor an export.")
        return cls.from_state(read_state(file))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "SavedModel":
        """From a checkpoint's state dict."""
        header = state.get(EXTRA_STATE)
        if header is not None:
            _require_readable(header, "The checkpoint")
        if header is None or "answers" not in header:
            raise UserError(
                "This is not a checkpoint of mmf-dpt: it has no answer list. "
                "Pretrained weights go in model_config.dpt.backbone.weights."
            )
        header = old_formats.upgrade_header(header)
        grounder = None
        if header.get("grounder"):
            grounder = SavedGrounder.from_state(header["grounder"], "The checkpoint's grounder")
        tensors = {key: value for key, value in state.items() if key != EXTRA_STATE}
        saved = cls._from_header(header, header["answers"], tensors, grounder)
        return replace(saved, run_config=header["config"])

    @classmethod
    def _read_export(cls, folder: Path) -> "SavedModel":
        with damaged_file(folder / HEADER, "an export's header"):
            header = json.loads((folder / HEADER).read_bytes())
            _require_readable(header, str(folder))
            header = old_formats.upgrade_header(header)
            _require_only_data(header, folder)
            if header["files"] is None:
                require_readable_files(folder)
            else:
                require_files(folder, header["files"])
            answers = json.loads((folder / ANSWERS).read_bytes())
            grounder = _read_exported_grounder(header["grounder"], folder) if header.get("grounder") else None
            saved = cls._from_header(header, answers, load_file(folder / TENSORS), grounder)
        for pin in saved.sources.values():
            if pin.path and not (folder / pin.path).exists():
                raise UserError(f"The export in {folder} is not whole: it has no {pin.path}.")
        extractor_copy = folder / EXTRACTOR_FOLDER if (folder / EXTRACTOR_FOLDER).is_dir() else None
        return replace(saved, folder=folder, info=replace(saved.info, extractor_copy=extractor_copy))

    @classmethod
    def _from_header(
        cls,
        header: Mapping[str, Any],
        answers: list[str],
        tensors: Mapping[str, Tensor],
        grounder: SavedGrounder | None,
    ) -> "SavedModel":
        info = DatasetInfo(
            list(answers),
            RegionSpec(**header["images"]),
            grounder,
            trained_on=TrainingRecord.from_json(header["trained_on"]),
            inherited=TrainingRecord.from_json(header["inherited"]),
            reading=Reading(**header["reading"]),
            scales_boxes=header["scales_boxes"],
        )
        return cls(
            options=header["model"],
            info=info,
            confidence=Confidence(**header.get("confidence", {})),
            tensors=_upgraded({key: value for key, value in tensors.items() if not key.startswith((FITS, UNTRAINED))}),
            fits=[
                Fit.from_saved(fit, _under(f"{FITS}{number}.", tensors)) for number, fit in enumerate(header["fits"])
            ],
            is_tuned=header["is_tuned"],
            untrained_weights=_under(UNTRAINED, tensors),
            precision=header["precision"],
            sources={option: Pin(**pin) for option, pin in header.get("sources", {}).items()},
            pretrained_tensors=header.get("pretrained_tensors", ()),
            code=[UserCode(**entry) for entry in header.get("code", ())],
        )

    def _header(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "model": dict(self.options),
            "images": asdict(self.info.regions),
            "precision": self.precision,
            "sources": {option: asdict(pin) for option, pin in self.sources.items()},
            "pretrained_tensors": list(self.pretrained_tensors),
            "code": [asdict(entry) for entry in self.code],
            "confidence": asdict(self.confidence),
            "trained_on": self.info.trained_on.to_json(),
            "inherited": self.info.inherited.to_json(),
            "reading": asdict(self.info.reading),
            "scales_boxes": self.info.scales_boxes,
            "fits": [fit.header() for fit in self.fits],
            "is_tuned": self.is_tuned,
        }

    def _all_tensors(self) -> dict[str, Tensor]:
        groups = {f"{FITS}{number}.": fit.tensors() for number, fit in enumerate(self.fits)}
        groups |= {"": dict(self.tensors), UNTRAINED: dict(self.untrained_weights)}
        return {prefix + key: value for prefix, tensors in groups.items() for key, value in tensors.items()}

    def to_state(self) -> dict[str, Any]:
        """A checkpoint's state dict."""
        header = self._header()
        header["answers"] = list(self.info.answers)
        header["config"] = self.run_config
        if self.info.grounder:
            header["grounder"] = self.info.grounder.to_state()
        return {**self._all_tensors(), EXTRA_STATE: header}

    def write_export(self, folder: Path) -> None:
        """Write the header, the answers and the tensors into `folder`, which has the files of the `sources`."""
        header = self._header()
        if self.info.grounder:
            header["grounder"] = self.info.grounder.header()
            _save_tensors(self.info.grounder.tensors, folder / GROUNDER_TENSORS)
        _save_tensors(self._all_tensors(), folder / TENSORS)
        (folder / ANSWERS).write_text(json.dumps(self.info.answers, indent=0))
        (folder / HEADER).write_text(json.dumps({**header, "files": list_files(folder)}, indent=2))
        apply_umask(folder)

    def pinned_options(self) -> dict[str, Any]:
        """The options, with each source as it was when the model was saved."""
        options = deepcopy(dict(self.options))
        for option, pin in self.sources.items():
            section, key = place_of(option, options)
            section[key] = pin.resolve(section[key], self.folder)
        return options


def place_of(option: str, options: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The section of `options` that holds the dotted `option`, and its key there."""
    *parents, key = option.split(".")
    return reduce(getitem, parents, options), key


def is_checkpoint(path: Path) -> bool:
    """Whether the file of tensors `path` is one that a run of this package wrote."""
    return path.suffix != ".safetensors" and EXTRA_STATE in read_state(path)


def is_export(path: Path) -> bool:
    """Whether `path` is an export, whole or not."""
    return (path / ANSWERS).is_file() or ((path / HEADER).is_file() and (path / "backbone").is_dir())


def fetch_export(source: str) -> Path | None:
    """The downloaded folder of an export that `source` names on the hub. None if it names anything else."""
    if not is_hub_name(source):
        return None
    header = read_config(source)
    if "format_version" not in header:
        return None
    _require_readable(header, source)
    return fetch_folder(source, [HEADER, CARD, *header["files"]] if header.get("files") else None)


def _require_only_data(header: Mapping[str, Any], folder: Path) -> None:
    """Refuse a header that would read anything but its export: a file elsewhere, or a variable of the environment."""
    paths = [
        *(pin.get("path") for pin in header["sources"].values()),
        *(entry["root"] for entry in header.get("code", ())),
    ]
    for path in filter(None, paths):
        if Path(path).is_absolute() or ".." in Path(path).parts:
            raise UserError(f"{folder / HEADER} names {path}, which is outside the export.")
    if "${" in json.dumps([header["model"], (header.get("grounder") or {}).get("options")]):
        raise UserError(f"{folder / HEADER} has an interpolation, ${{...}}, which no export is written with.")


def _require_readable(header: Mapping[str, Any], name: str) -> None:
    if header["format_version"] > FORMAT_VERSION:
        raise UserError(f"{name} has format {header['format_version']}, which needs a newer mmf-dpt.")


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def _upgraded(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {old_formats.upgrade_key(key): value for key, value in tensors.items()}


def _read_exported_grounder(header: Mapping[str, Any], folder: Path) -> SavedGrounder:
    grounder = SavedGrounder.from_header(header, _upgraded(load_file(folder / GROUNDER_TENSORS)), str(folder))
    if grounder.options.tower:
        grounder = grounder.with_tower_weights(str(folder / grounder.options.tower["weights"]))
    return replace(grounder, options=replace(grounder.options, weights=str(folder / GROUNDER_FOLDER)))


def _save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Copies are saved, as safetensors refuses tensors that share memory."""
    save_file({key: value.cpu().contiguous().clone() for key, value in tensors.items()}, path)
