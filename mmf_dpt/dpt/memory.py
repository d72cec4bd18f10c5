"""The memory of training questions that a model of release 2 may have. No new model gets one.

Shape letters: B questions, C listed answers, W written ones, N remembered questions, H hidden size.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.batches import BackboneOutput
from mmf_dpt.dpt.scorer import MASKED

MOST_REMEMBERED = 8192  # The fit takes N x N numbers.
SHARPNESS = 0.5
RIDGE = 0.03
SAME_QUESTION = 0.9999  # By the kernel.


class Memory(nn.Module):
    """Kernel ridge regression from a question's words and its image to the answers.

    It gives its `share` of p1. Until `add` it is empty, and changes nothing: so is that of a run that was stopped.
    """

    center: Tensor  # [2, H]
    keys: Tensor  # [N, 2H]
    weights: Tensor  # [N, C]

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share
        for name in ("center", "keys", "weights"):
            self.register_buffer(name, torch.zeros(0))

    @staticmethod
    def features(output: BackboneOutput) -> Tensor:
        """What it reads of each question [B, 2, H]: the mean of its words, and that of its image's states."""
        return torch.stack([output.question.float(), output.image.float()], dim=1)

    def add(self, features: Tensor, targets: Tensor) -> None:
        """Remember N more questions by their `features`, with their soft scores [N, C].

        They replace any equal ones that it holds, and when it is full, the oldest.
        """
        if not len(self.keys):
            self.center = features.mean(0)
        keys = self._keys(features)
        targets = targets.double()
        if len(self.keys):
            old_targets = _ridge_kernel(self.keys) @ self.weights.double()
            is_kept = _kernel(self.keys.double(), keys.double()).amax(1) < SAME_QUESTION
            keys = torch.cat([self.keys[is_kept], keys])[-MOST_REMEMBERED:]
            targets = torch.cat([old_targets[is_kept], targets])[-MOST_REMEMBERED:]
        self.keys = keys
        self.weights = torch.cholesky_solve(targets, torch.linalg.cholesky(_ridge_kernel(keys))).float().contiguous()

    def forward(self, logits: Tensor, is_allowed: Tensor, output: BackboneOutput) -> tuple[Tensor, Tensor]:
        """The logits [B, C + W] of a mixture: `share` of the memory's probabilities, and the rest those of `logits`.

        With them come the answers that are allowed then: those that it gives any probability.
        """
        if not len(self.keys):
            return logits, is_allowed
        with torch.autocast(logits.device.type, enabled=False):
            recalled = _sparsemax(_kernel(self._keys(self.features(output)), self.keys) @ self.weights)
        recalled = F.pad(recalled, (0, logits.shape[1] - recalled.shape[1]))
        mixture = self.share * recalled + (1 - self.share) * logits.float().softmax(1)
        return mixture.log().clamp(min=MASKED), mixture > 0

    def keep(self, labels: Sequence[int | None]) -> None:
        """Take another list, whose answers had these `labels` in the old one. A new answer, None, scores zero."""
        if len(self.keys):
            with_zeros = F.pad(self.weights, (0, 1))
            self.weights = with_zeros[:, [-1 if label is None else label for label in labels]]

    def make_room(self, state: Mapping[str, Tensor], prefix: str) -> None:
        """Take the shapes of the memory under `prefix` in `state`, so that it can be loaded."""
        for name, buffer in self.named_buffers():
            setattr(self, name, buffer.new_zeros(state.get(prefix + name, buffer).shape))

    def _keys(self, features: Tensor) -> Tensor:
        return F.normalize(features - self.center, dim=2).flatten(1)


def _kernel(keys: Tensor, others: Tensor) -> Tensor:
    """A Gaussian on the questions times one on the images. A key is two unit vectors, so its own product is 2."""
    return (SHARPNESS * (keys @ others.T - 2)).exp()


def _ridge_kernel(keys: Tensor) -> Tensor:
    """The matrix [N, N] that takes the regression's weights to its targets."""
    kernel = _kernel(keys.double(), keys.double())
    kernel.diagonal().add_(RIDGE)
    return kernel


def _sparsemax(scores: Tensor) -> Tensor:
    """The probabilities that are nearest to each row of `scores` (Martins and Astudillo, 2016)."""
    ranks = torch.arange(1, scores.shape[1] + 1, device=scores.device)
    thresholds = (scores.sort(1, descending=True).values.cumsum(1) - 1) / ranks
    return (scores - thresholds.amax(1, keepdim=True)).clamp(min=0)
