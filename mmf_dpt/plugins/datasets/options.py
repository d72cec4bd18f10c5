"""The options of our datasets. configs/datasets/ describes them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmf_dpt.data.questions.splits import ROLES, Splits
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.mmf_compat.checks import require_registered, splits_in_use
from mmf_dpt.model.dataset_info import TAG_FORMS
from mmf_dpt.model.saving import TEXT_PROCESSORS
from mmf_dpt.options import reject_unknown_keys, require_range


@dataclass
class SplitOptions:
    """Where a dataset is, and which of its splits play which role."""

    data_dir: str | None
    splits: dict[str, Any]
    held_out: float
    max_scored: int | None

    def __post_init__(self) -> None:
        require_range("held_out", self.held_out, 0, 1)
        require_range("max_scored", self.max_scored, 1)
        self.plan = Splits(self.splits, self.held_out)
        self.root = Path(self.data_dir or ".").expanduser()

    def roles(self, run_type: str, path: str) -> list[str]:
        """The roles that a run loads. One that it cannot do without must have a split."""
        reject_unknown_keys(self.splits, ROLES, f"{path}.splits")
        for role, needed in splits_in_use(run_type).items():
            if needed and not self.plan.splits_of(role):
                raise UserError(f"run_type={run_type} needs {path}.splits.{role}.")
        return list(splits_in_use(run_type))

    def splits_of(self, roles: list[str]) -> list[str]:
        """The splits that `roles` read, each once."""
        return list(dict.fromkeys(split for role in roles for split in self.plan.splits_of(role)))


@dataclass
class ImageOptions(SplitOptions):
    """The options of questions on images: configs/datasets/common.yaml."""

    fraction: float
    features: Any
    detector: str | None
    max_regions: int
    # Only dpt_custom has these.
    table: Any = field(default=None, kw_only=True)
    images: str | None = field(default=None, kw_only=True)
    columns: dict[str, Any] = field(default_factory=dict, kw_only=True)
    layout: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.fraction <= 1:
            raise UserError(f"fraction must be above 0 and at most 1, not {self.fraction}.")
        require_range("max_regions", self.max_regions, 0)


@dataclass
class DatasetOptions(ImageOptions):
    """Those, and the options for a model that answers: configs/datasets/answering.yaml."""

    tags: str
    answers: str | None
    min_answer_count: int | None
    yes_no: bool
    shots: int | None
    shuffle_images: bool
    questions_per_image: int
    calibration_share: float
    processors: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_answer_count", self.min_answer_count, 1)
        require_range("shots", self.shots, 0)
        require_range("questions_per_image", self.questions_per_image, 1)
        require_range("calibration_share", self.calibration_share, 0, 1)
        require_choice("tags", self.tags, TAG_FORMS)

    def check_processors(self, path: str) -> None:
        """Refuse mistakes in the section `processors`, which is at `path`."""
        reject_unknown_keys(self.processors, ["declarer", "prompt"], path)
        for key, entry in self.processors.items():
            if not isinstance(entry, dict):
                raise UserError(f"{path}.{key} needs a `type` and `params`.")
            reject_unknown_keys(entry, ["type", "params"], f"{path}.{key}")
            require_registered(f"{path}.{key}.type", entry, "processor")
            if entry["type"] == TEXT_PROCESSORS[key]:  # Only a subclass has options of its own.
                reject_unknown_keys(entry.get("params", {}), [], f"{path}.{key}.params")
