"""What a model must know about its data before it is built."""

from dataclasses import dataclass, field
from pathlib import Path

from mmf_dpt.data.datasets.own_splits import Reading
from mmf_dpt.data.questions.record import NOTHING, UNKNOWN, TrainingRecord
from mmf_dpt.errors import UserError
from mmf_dpt.model.saved_grounder import SavedGrounder

# "attribute object" for each region, or each object's name once.
TAG_FORMS = ("described", "distinct")


@dataclass(frozen=True)
class RegionSpec:
    """The regions that a model reads. A model that reads photos has no `feature_size` and no `detector`."""

    feature_size: int = 0
    detector: str | None = None
    max_regions: int | None = None  # Only so many of an image's regions are read, by the grounder too.
    tags: str | None = "described"  # One of TAG_FORMS, or None for no tags.

    def require_features(self, feature_size: int, detector: str | None) -> None:
        """Refuse features of another size or detector than the model's own."""
        if (feature_size, detector) != (self.feature_size, self.detector):
            raise UserError(
                f"The model was trained on features from '{self.detector}', of size {self.feature_size}, and these "
                f"are from '{detector}', of size {feature_size}. One extractor's features mean nothing to a model of "
                "another's.\nIf one made both, name it in the dataset's `detector`."
            )


@dataclass(frozen=True)
class DatasetInfo:
    """The answers to choose from, the kind of regions, and the grounder that gives GAP's priors on them."""

    answers: list[str]
    regions: RegionSpec
    grounder: SavedGrounder | None = None
    extractor_copy: Path | None = None  # In an export: the model that makes the regions from a photo.
    trained_on: TrainingRecord = UNKNOWN
    inherited: TrainingRecord = NOTHING  # The part of that which came with `init_from`.
    reading: Reading = field(default_factory=Reading)  # Of its own table.
    # Whether GAP's boxes are scaled to the photo. Releases 1 and 2 trained without, and their models answer so.
    scales_boxes: bool = True

    @property
    def detector(self) -> str | None:
        """What made the regions that the backbone or the grounder reads."""
        return self.regions.detector or (self.grounder.detector if self.grounder else None)
