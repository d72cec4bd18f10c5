"""The options of our datasets. configs/datasets/ describes them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmf.common.registry import registry
from omegaconf import MISSING

from mmf_dpt.backbones.batching import TAG_FORMS
from mmf_dpt.data.questions.splits import ROLES, Splits
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.mmf_compat.checks import require_registered, roles_in_use
from mmf_dpt.options import reject_unknown_keys, require_range


@dataclass
class SplitOptions:
    data_dir: str | None = MISSING
    splits: dict[str, Any] = MISSING
    held_out: float = MISSING
    max_scored: int | None = MISSING

    def __post_init__(self) -> None:
        require_range("held_out", self.held_out, 0, 1)
        require_range("max_scored", self.max_scored, 1)
        self.plan = Splits(self.splits, self.held_out)
        self.root = Path(self.data_dir or ".").expanduser()

    def roles(self, run_type: str, path: str) -> list[str]:
        """The roles that a run loads. One that it cannot do without must have a split."""
        reject_unknown_keys(self.splits, ROLES, f"{path}.splits")
        for role, needed in roles_in_use(run_type).items():
            if needed and not self.plan.files_of(role):
                raise UserError(f"run_type={run_type} needs {path}.splits.{role}.")
        return list(roles_in_use(run_type))

    def files_of(self, roles: list[str]) -> list[str]:
        return list(dict.fromkeys(split for role in roles for split in self.plan.files_of(role)))


@dataclass
class ImageOptions(SplitOptions):
    fraction: float = MISSING
    features: Any = MISSING
    detector: str | None = MISSING
    max_regions: int = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.fraction <= 1:
            raise UserError(f"fraction must be above 0 and at most 1, not {self.fraction}.")
        require_range("max_regions", self.max_regions, 0)


@dataclass
class DatasetOptions(ImageOptions):
    tags: str = MISSING
    answers: str | None = MISSING
    min_answer_count: int | None = MISSING
    yes_no: bool = MISSING
    shots: int | None = MISSING
    shuffle_images: bool = MISSING
    backbone: dict[str, Any] = MISSING
    gap: dict[str, Any] = MISSING
    processors: dict[str, Any] = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_answer_count", self.min_answer_count, 1)
        require_range("shots", self.shots, 0)
        require_choice("tags", self.tags, TAG_FORMS)
        self.grounder: str | None = self.gap.get("grounder") if self.gap.get("prior") == "grounder" else None

    def check_processors(self, path: str) -> None:
        reject_unknown_keys(self.processors, ["declarer", "prompt"], path)
        for key, entry in self.processors.items():
            if not isinstance(entry, dict):
                raise UserError(f"{path}.{key} needs a `type` and `params`.")
            reject_unknown_keys(entry, ["type", "params"], f"{path}.{key}")
            require_registered(f"{path}.{key}.type", entry, "processor")
            if check := getattr(registry.get_processor_class(entry["type"]), "check_params", None):
                check(entry.get("params", {}), f"{path}.{key}.params")
