"""A prior for GAP with no grounder: a colour's name refers to the parts of the photo that have that colour."""

from collections.abc import Sequence
from string import punctuation

import numpy as np
from PIL import Image, ImageColor

from mmf_dpt.extend import BoxPrior, Prior, Question, register_prior


@register_prior("colour_words", defaults={"grid": 7, "tolerance": 80})
class ColourWords(Prior):
    """A cell of a `grid` x `grid` counts the less, the further its mean colour is from the word's."""

    def __init__(self, grid: int, tolerance: float) -> None:
        self.grid = grid
        self.tolerance = tolerance

    def __call__(self, questions: Sequence[Question]) -> list[BoxPrior]:
        return [self.prior(question) for question in questions]

    def prior(self, question: Question) -> BoxPrior:
        photo = question.image
        assert isinstance(photo, Image.Image), "The backbone must read photos."
        cells = np.asarray(photo.resize((self.grid, self.grid), Image.Resampling.BOX), np.float32).reshape(-1, 3)
        words = [word.strip(punctuation).lower() for word in question.text.split()]
        weights = np.zeros((len(words), len(cells)))
        for index, word in enumerate(words):
            if word in ImageColor.colormap:
                distances = np.linalg.norm(cells - ImageColor.getrgb(word), axis=1)
                weights[index] = np.exp(-distances / self.tolerance)

        rows, columns = np.divmod(np.arange(len(cells)), self.grid)
        corners = np.stack([columns, rows, columns + 1, rows + 1], axis=1) / self.grid
        return BoxPrior(weights, corners * [*photo.size, *photo.size])
