"""A trained grounder as it is stored: on its own, in a model's checkpoint, or in an export."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmf_dpt.backbones.checkpoints.pretrained import require_fit
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.errors import UserError
from mmf_dpt.files.pins import Pin
from mmf_dpt.files.runs import EXTRA_STATE, final_weights, read_state
from mmf_dpt.gap.grounder import Grounder, GrounderOptions

GROUNDER = "dpt_grounder"
FORMAT_VERSION = 2
TRAINED = "regions."  # The prefix of the tensors that train. A state dict has them without it.


def is_grounder_config(source: str) -> bool:
    """Whether `source` names a config to train a grounder by, and not a trained one."""
    return Path(source).suffix.lower() in (".yaml", ".yml")


@dataclass(frozen=True)
class SavedGrounder:
    """The projection that a grounder has learned. Its frozen BERT is named by `bert`, or is among the `tensors`."""

    options: GrounderOptions
    detector: str | None
    vocabulary: list[str]
    tensors: Mapping[str, Tensor]  # By the grounder's own keys.
    bert: Pin | None = None
    tower: Pin | None = None  # The weights of the tower that its options name.

    @classmethod
    def of(cls, grounder: Grounder, bert: Pin | None = None, tower: Pin | None = None) -> "SavedGrounder":
        tensors = grounder.regions.state_dict(prefix=TRAINED)
        return cls(grounder.options, grounder.detector, grounder.vocabulary, tensors, bert, tower)

    @classmethod
    def read(cls, source: str | Path) -> "SavedGrounder":
        """From a grounder's run folder or weights file."""
        path = final_weights(Path(source).expanduser(), GROUNDER)
        if not path.is_file():
            raise UserError(
                f"There is no grounder at {path}. Name a grounder's run, or a .yaml config to train one by."
            )
        return cls.from_state(read_state(path), str(path))

    @classmethod
    def from_state(cls, state: Mapping[str, Any], name: str) -> "SavedGrounder":
        """From what `to_state` gave. `name` says where that came from, in messages."""
        if "weight" not in state or EXTRA_STATE not in state:
            raise UserError(f"{name} is not a grounder of mmf-dpt.")
        tensors = {TRAINED + key: value for key, value in state.items() if key != EXTRA_STATE}
        return cls.from_header(state[EXTRA_STATE], tensors, name)

    @classmethod
    def from_header(cls, header: Mapping[str, Any], tensors: Mapping[str, Tensor], name: str) -> "SavedGrounder":
        if header["format_version"] > FORMAT_VERSION:
            raise UserError(f"{name} has format {header['format_version']}, which needs a newer mmf-dpt.")
        bert, tower = (Pin(**header[part]) if header.get(part) else None for part in ("bert", "tower"))
        return cls(GrounderOptions(**header["options"]), header["detector"], header["vocabulary"], tensors, bert, tower)

    def header(self) -> dict[str, Any]:
        """All but the tensors, as plain values."""
        return {
            "format_version": FORMAT_VERSION,
            "options": asdict(self.options),
            "detector": self.detector,
            "vocabulary": self.vocabulary,
            "bert": asdict(self.bert) if self.bert else None,
            "tower": asdict(self.tower) if self.tower else None,
        }

    def to_state(self) -> dict[str, Any]:
        """The state dict of a grounder's checkpoint."""
        tensors = {key.removeprefix(TRAINED): value for key, value in self.tensors.items()}
        return {**tensors, EXTRA_STATE: self.header()}

    @property
    def feature_size(self) -> int:
        return self.tensors[f"{TRAINED}weight"].shape[1]

    @property
    def key(self) -> list[object]:
        """Stands for it in the keys of its priors, whichever file it came from."""
        checksum = hashlib.sha256()
        for tensor in self.tensors.values():
            checksum.update(tensor.cpu().numpy().tobytes())
        return [self.header(), checksum.hexdigest()]

    def require_features(self, feature_size: int, detector: str | None) -> None:
        """Refuse features of another size or detector than it was trained on."""
        if (feature_size, detector) != (self.feature_size, self.detector):
            raise UserError(
                f"The grounder was trained on features of size {self.feature_size} from the detector "
                f"'{self.detector}', but the dataset's are of size {feature_size} from '{detector}'."
            )

    def with_tower_weights(self, weights: str) -> "SavedGrounder":
        """The same grounder, whose tower is read from `weights`."""
        section = {**(self.options.tower or {}), "weights": weights}
        return replace(self, options=replace(self.options, tower=section), tower=None)

    def load_tower(self) -> ImageTower | None:
        """The tower that it was trained on, if it reads patches."""
        tower = self.options.load_tower()
        if tower and self.tower:
            return self.with_tower_weights(self.tower.resolve(tower.source)).load_tower()
        return tower

    def load(self) -> Grounder:
        """The grounder, ready to ground."""
        weights = self.bert.resolve(self.options.weights) if self.bert else self.options.weights
        with torch.random.fork_rng([]):
            grounder = Grounder.load(replace(self.options, weights=weights), self.feature_size, [], self.detector)
        self.load_into(grounder)
        return grounder.eval()

    def load_into(self, grounder: Grounder) -> None:
        """Give `grounder` these weights and this vocabulary."""
        has_bert = any(not key.startswith(TRAINED) for key in self.tensors)
        wanted = grounder.state_dict() if has_bert else grounder.regions.state_dict(prefix=TRAINED)
        require_fit(wanted, self.tensors, "the grounder")
        grounder.load_state_dict(self.tensors, strict=False)
        grounder.set_vocabulary(self.vocabulary)
