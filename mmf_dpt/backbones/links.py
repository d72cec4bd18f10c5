"""Links between words and the detector's tags. Shape letters as in `interface`.

These are not in the paper. VinVL learned to match words with tags from millions of images; a text-only BERT that is
tuned on a few hundred learns little of that. So here the match is computed, from word vectors.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.interface import NO_INDEX, TextBatch

BOX_SIZE = 6
TYPICAL_BOX = (0.3, 0.3, 0.7, 0.7, 0.4, 0.4)
BOX_SPREAD = 1 / 3

# How nearly a token's box is that of its best match, rather than a mean over all regions.
SHARPNESS = 10
# Links start about as large as a token's embedding, so that a short run already feels them.
START_STD = 0.3


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """[..., M, N], of vectors [..., M, H] and [..., N, H]. A zero vector gives 0."""
    return F.normalize(first, dim=-1) @ F.normalize(second, dim=-1).mT


def closeness(cosine: Tensor) -> Tensor:
    """Near 0 for unrelated words, and 1 for the same word."""
    return cosine.clamp(min=0).square()


def largest(values: Tensor, dim: int) -> Tensor:
    """The maximum, or 0 where that is negative or there is none: an image may have no tags."""
    return F.pad(values.movedim(dim, -1), (1, 0)).amax(-1)


class TagLinks(nn.Module):
    """Tells each token whether a tag names it and where, and each region whether the question names its tag.

    Tag r is taken to describe region r. A tag beyond the regions still counts, but has no place.
    """

    typical_box: Tensor

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.register_buffer("typical_box", torch.tensor(TYPICAL_BOX), persistent=False)
        self.to_tokens = nn.Linear(1 + BOX_SIZE, hidden_size, bias=False)
        self.to_regions = nn.Linear(1, hidden_size, bias=False)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=START_STD)

    def forward(
        self, texts: TextBatch, words: Tensor, tags: Tensor, tag_index: Tensor, boxes: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What to add to the tokens [N, T, H] and to the regions [N, R, H].

        `words` [N, T, H] and `tags` [N, G, H] are word vectors, `tag_index` is [N, G], `boxes` [N, R, 6] are
        shares of the image, and `mask` [N, R] marks the real regions.
        """
        with torch.no_grad():
            by_token = closeness(cosines(words, tags)) * (tag_index != NO_INDEX)[:, None]  # [N, T, G]
            regions = mask.shape[1]
            slot = torch.where((tag_index != NO_INDEX) & (tag_index < regions), tag_index, regions)
            by_region = by_token.new_zeros(*words.shape[:2], regions + 1)
            by_region = by_region.scatter_reduce(2, slot[:, None].expand_as(by_token), by_token, "amax")[..., :regions]
            by_region = by_region * mask[:, None]
            shares = (by_region * SHARPNESS).masked_fill(~mask[:, None], -1e4).softmax(2)
            places = shares @ ((boxes - self.typical_box) / BOX_SPREAD)
            found = torch.cat([largest(by_token, 2)[..., None], largest(by_region, 2)[..., None] * places], dim=-1)
            named = largest(by_region * (texts.word_index != NO_INDEX)[..., None], 1)
        return self.to_tokens(found), self.to_regions(named[..., None])
