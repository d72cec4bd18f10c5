"""A classifier over the answer list, beside a decoder.

Shape letters: B questions, C answers, H hidden size, J joint size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.batches import BackboneOutput

JOINT_SIZE = 2048
# Adam moves a weight by about its learning rate, which is one for fine-tuning. This head starts from nothing.
SCORE_SCALE = 10


class ListClassifier(nn.Module):
    """A score for each listed answer, which starts at zero.

    It reads the pooled vector, and a low-rank bilinear product of the question's words with the image (Kim et al.,
    2017). A decoder is slow to learn a new domain's words, where this has a row of weights for each answer.
    """

    def __init__(self, hidden_size: int, answers: int, dropout: float) -> None:
        super().__init__()
        self.question = nn.Linear(hidden_size, JOINT_SIZE, bias=False)
        self.image = nn.Linear(hidden_size, JOINT_SIZE, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.weight = nn.Parameter(torch.zeros(answers, hidden_size + JOINT_SIZE))
        for projection in (self.question, self.image):
            nn.init.normal_(projection.weight, std=hidden_size**-0.5)

    def forward(self, output: BackboneOutput) -> Tensor:
        """The scores [B, C], in fp32."""
        with torch.autocast(output.pooled.device.type, enabled=False):
            joint = self.question(_standardized(output.question)) * self.image(_standardized(output.image))
            features = torch.cat([_standardized(output.pooled), joint], dim=1)
            return SCORE_SCALE * F.linear(self.dropout(features), self.weight)

    def keep(self, labels: Sequence[int | None]) -> None:
        """Take another list, whose answers had these `labels` in the old one. A new answer, None, scores zero."""
        rows = [torch.zeros_like(self.weight[0]) if label is None else self.weight[label] for label in labels]
        self.weight = nn.Parameter(torch.stack(rows).detach())


def _standardized(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors.float(), vectors.shape[-1:])
