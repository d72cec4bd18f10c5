"""GAP's grounder as an MMF model, and finding a trained one."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmf.common.registry import registry
from mmf.models.base_model import BaseModel
from omegaconf import DictConfig
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.checkpoints.pretrained import require_fit
from mmf_dpt.backbones.interface import RegionBatch
from mmf_dpt.errors import UserError
from mmf_dpt.gap.batching import Phrases
from mmf_dpt.gap.grounder import Grounder, GrounderOptions
from mmf_dpt.options import parse_options
from mmf_dpt.scoring.grounding import RANKS
from mmf_dpt.shipped import default_config
from mmf_dpt.training.checkpoints import EXTRA_STATE, checkpoint_to_load, read_state

GROUNDER = "dpt_grounder"
SECTION = f"model_config.{GROUNDER}"
FORMAT_VERSION = 1
REGION_WEIGHTS = "weight"

# What a grounder has learned, with its options and vocabulary under EXTRA_STATE. Its BERT is only named.
State = Mapping[str, Any]


@registry.register_model(GROUNDER)
class GrounderModel(BaseModel):
    @classmethod
    def config_path(cls) -> str:
        return default_config(f"models/{GROUNDER}")

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        parse_options(GrounderOptions, config.model_config[GROUNDER], SECTION)

    def build(self) -> None:
        dataset = registry.get("config").datasets
        if (store := registry.get(f"{dataset}_store", no_warning=True)) is None:
            raise UserError(f"The grounder needs one dataset of mmf-dpt, such as dpt_gqa, and not '{dataset}'.")
        self.detector = store.detector
        vocabulary = registry.get(f"{dataset}_vocabulary", [], no_warning=True)  # A checkpoint brings its own.
        self.grounder = Grounder(parse_options(GrounderOptions, self.config, SECTION), store.feature_size, vocabulary)

    def init_losses(self) -> None:
        """It computes its own."""

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        phrases, images = Phrases(**batch["phrases"]), RegionBatch(**batch["images"])
        if "own_image" in batch:
            loss = self.grounder.loss(phrases, images, batch["own_image"])
            return {"losses": {f"{batch['dataset_type']}/{batch['dataset_name']}/contrastive": loss}}
        weights = self.grounder.ground(phrases, images, phrases.ids.shape[1]).sum(1).masked_fill(~images.mask, -1)
        best = F.pad(weights, (0, max(RANKS)), value=-1).sort(dim=1, descending=True, stable=True)
        return {"answer": best.indices.masked_fill(best.values < 0, -1)[:, : max(RANKS)], "losses": {}}

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """MMF warns at every step of a model that computes its own loss."""
        return nn.Module.__call__(self, batch)

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Any]:
        about = {"format_version": FORMAT_VERSION, "options": asdict(self.grounder.options), "detector": self.detector}
        return {**self.grounder.regions.state_dict(), EXTRA_STATE: {**about, "vocabulary": self.grounder.vocabulary}}

    def load_state_dict(self, state: State, strict: bool = True) -> None:
        _fill(self.grounder, _checked(state, "The checkpoint"))


def grounder_file(source: str) -> Path:
    path = Path(source).expanduser()
    return path / f"{GROUNDER}_final.pth" if path.is_dir() else path


def find_grounder(source: str, config: DictConfig) -> State | None:
    """The one that `source` names. If that is a config to train one by: the one in the run's checkpoint, if any."""
    if Path(source).suffix.lower() in (".yaml", ".yml"):
        checkpoint = checkpoint_to_load(config)
        state = read_state(checkpoint).get(EXTRA_STATE, {}).get("grounder") if checkpoint else None
        return state and _checked(state, f"The grounder in {checkpoint}")
    if not (path := grounder_file(source)).is_file():
        raise UserError(f"There is no grounder at {path}. Name a grounder's run, or a .yaml config to train one by.")
    return _checked(read_state(path), str(path))


def load_grounder(state: State) -> Grounder:
    grounder = Grounder(GrounderOptions(**state[EXTRA_STATE]["options"]), state[REGION_WEIGHTS].shape[1], [])
    _fill(grounder, state)
    return grounder


def grounder_key(state: State) -> list[object]:
    """Stands for a grounder in the keys of its priors, whichever file it came from."""
    weights = b"".join(value.numpy().tobytes() for value in state.values() if isinstance(value, Tensor))
    return [state[EXTRA_STATE], hashlib.sha256(weights).hexdigest()]


def require_same_features(state: State, feature_size: int, detector: str | None) -> None:
    theirs = state[REGION_WEIGHTS].shape[1], state[EXTRA_STATE]["detector"]
    if theirs != (feature_size, detector):
        raise UserError(
            "The grounder was trained on features of size {} from the detector '{}', ".format(*theirs)
            + f"but the dataset's are of size {feature_size} from '{detector}'."
        )


def _checked(state: State, name: str) -> State:
    if REGION_WEIGHTS not in state or EXTRA_STATE not in state:
        raise UserError(f"{name} is not a grounder of mmf-dpt.")
    if (version := state[EXTRA_STATE]["format_version"]) > FORMAT_VERSION:
        raise UserError(f"{name} has format {version}, which needs a newer mmf-dpt.")
    return state


def _fill(grounder: Grounder, state: State) -> None:
    require_fit(grounder.regions.state_dict(), state, "the grounder")
    grounder.regions.load_state_dict({key: value for key, value in state.items() if key != EXTRA_STATE})
    grounder.set_vocabulary(state[EXTRA_STATE]["vocabulary"])
