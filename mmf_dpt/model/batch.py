"""Examples, and the batch of tensors that a model reads. Shape letters: B questions, C answers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from os import PathLike, fspath

from PIL import Image
from torch import Tensor

from mmf_dpt.backbones.batches import ImageBatch, TextBatch
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.data.questions.asked import Question
from mmf_dpt.dpt.fitted_head import HeadInputs
from mmf_dpt.gap.priors import Priors
from mmf_dpt.modules.tensors import TensorGroup

# A photo, the path of one, or an image's regions.
AnyImage = Image.Image | str | PathLike[str] | Regions
# Each question's own choices, `in_fixed_order`. It is empty if no question has any.
OwnChoices = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Example:
    """A question on an image: a photo or its path, or `Regions` for a backbone that reads those.

    `answer` is the true one, or a list as in a table: up to nine are all right, and more are people's votes.
    `grounder_regions` are for GAP on a backbone that reads photos, if its grounder reads a detector's regions.
    With `choices`, the answer is one of those.
    """

    image: AnyImage
    question: str
    answer: str | Sequence[str] | None = None
    grounder_regions: Regions | None = None
    choices: Sequence[str] | None = None


@dataclass(frozen=True)
class Batch(TensorGroup):
    """B questions as tensors. Each image is in it once, however many of its questions are."""

    prompts: TextBatch
    images: ImageBatch
    priors: Priors | None = None
    targets: Tensor | None = None  # [B, C]: each answer's soft score
    questions: Sequence[str] = ()
    declarations: Sequence[str | None] = ()  # None where the prompt has no declaration.
    asked: Sequence[Question] = ()  # Only for a model with scores of the user's.
    choices: OwnChoices = ()
    head_inputs: HeadInputs | None = None  # Only for one with a fitted head. They stay on the CPU.
    photo_checksums: Sequence[str] = ()  # Of each image, in a run that caches the untrained model's answers.


def image_key(image: AnyImage) -> Hashable:
    """Equal for two mentions of one image: equal paths or ids, or the same object."""
    return fspath(image) if isinstance(image, str | PathLike) else id(image)
