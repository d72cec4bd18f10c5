"""GAP's grounder as an MMF model, to train and score it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mmf.common.registry import registry
from omegaconf import DictConfig
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.errors import UserError
from mmf_dpt.files.pins import Pin
from mmf_dpt.gap.grounder import Grounder, GrounderBatch, GrounderOptions
from mmf_dpt.model.saved_grounder import GROUNDER, SavedGrounder
from mmf_dpt.options import parse_options
from mmf_dpt.plugins.datasets.grounder import SECTION, GrounderSplit, TrainingQuestions, grounder_options
from mmf_dpt.plugins.datasets.upstream import loaded_split
from mmf_dpt.plugins.models.own_loss import OwnLossModel
from mmf_dpt.scoring.grounding import RANKS
from mmf_dpt.shipped import default_config_path

NO_REGION = -1


class UnfitKeys(NamedTuple):
    """What torch's `load_state_dict` returns, and git main's checkpoint reads."""

    missing_keys: Sequence[str] = ()
    unexpected_keys: Sequence[str] = ()


@registry.register_model(GROUNDER)
class GrounderModel(OwnLossModel):
    """Gives the contrastive loss of questions, or for object names the ranking of their image's regions."""

    @classmethod
    def config_path(cls) -> str:
        return default_config_path(f"models/{GROUNDER}")

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        grounder_options(config)

    def build(self) -> None:
        name = registry.get("config").datasets
        dataset = loaded_split(name)
        if not isinstance(dataset, GrounderSplit):
            raise UserError(f"The grounder needs one dataset of mmf-dpt, such as dpt_gqa, and not '{name}'.")
        options = parse_options(GrounderOptions, self.config, SECTION)
        vocabulary = dataset.vocabulary() if isinstance(dataset, TrainingQuestions) else []  # Else a checkpoint has it.
        self.grounder = Grounder.load(options, dataset.store.feature_size, vocabulary, dataset.store.detector)
        self.bert_pin = Pin.of(options.weights, with_checksum=True)
        tower = self.grounder.tower
        self.tower_pin = Pin.of(tower.source, with_checksum=True) if tower else None

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if "names" in batch:
            return {"answer": self._rank_regions(batch["names"]), "losses": {}}
        return {"losses": self.named_loss(batch, "contrastive", self.grounder(batch["inputs"]))}

    def _rank_regions(self, names: GrounderBatch) -> Tensor:
        """Each name's likeliest regions [N, 10], filled up with NO_REGION."""
        weights = self.grounder.ground(names, names.phrases.ids.shape[1]).sum(1)
        weights = weights.masked_fill(~names.images.mask[names.image_index], -1)
        ranked = F.pad(weights, (0, max(RANKS)), value=-1).sort(dim=1, descending=True, stable=True)
        return ranked.indices.masked_fill(ranked.values < 0, NO_REGION)[:, : max(RANKS)]

    def state_dict(self, *_: Any, **__: Any) -> dict[str, Any]:
        return SavedGrounder.of(self.grounder, self.bert_pin, self.tower_pin).to_state()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> UnfitKeys:
        """Always strict: a key that does not fit is an error."""
        SavedGrounder.from_state(state, "The checkpoint").load_into(self.grounder)
        return UnfitKeys()
