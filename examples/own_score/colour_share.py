"""A score that favours a colour's name if much of the photo has that colour."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageColor
from torch import Tensor, nn

from mmf_dpt.extend import Question, Score, register_score


@register_score("colour_share", defaults={"tolerance": 80})
class ColourShare(Score):
    """A learned line through the share of the pixels that lie within `tolerance` of the candidate's colour."""

    def __init__(self, tolerance: float) -> None:
        super().__init__()
        self.tolerance = tolerance
        self.slope = nn.Parameter(torch.tensor(4.0))
        self.bias = nn.Parameter(torch.tensor(-2.0))

    def forward(self, questions: Sequence[Question], candidates: Sequence[Sequence[str]]) -> Tensor:
        shares = []
        for question, answers in zip(questions, candidates, strict=True):
            assert isinstance(question.image, Image.Image), "The backbone must read photos."
            pixels = np.asarray(question.image.resize((32, 32)), np.float32)
            shares.append([self.share(pixels, answer.lower()) for answer in answers])
        return self.slope * self.slope.new_tensor(shares) + self.bias

    def share(self, pixels: np.ndarray, answer: str) -> float:
        """0 for an answer that names no colour."""
        if answer not in ImageColor.colormap:
            return 0.0
        distances = np.linalg.norm(pixels - ImageColor.getrgb(answer), axis=2)
        return float((distances < self.tolerance).mean())
