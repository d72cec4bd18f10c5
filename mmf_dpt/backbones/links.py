"""Links between words and the detector's tags. Shape letters as in `batches`.

These are not in the paper. VinVL learned to match words with tags from millions of images; a text-only BERT that is
tuned on a few hundred learns little of that. So here the match is computed, from word vectors.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.batches import TextBatch
from mmf_dpt.modules.tensors import NO_INDEX

BOX_SIZE = 6
TYPICAL_BOX = (0.3, 0.3, 0.7, 0.7, 0.4, 0.4)
BOX_SPREAD = 1 / 3

# How nearly a token's box is that of its best match, rather than a mean over all regions.
SHARPNESS = 10
# Links start about as large as a token's embedding, so that a short run already feels them.
START_STD = 0.3


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """The cosines [..., M, N] of vectors [..., M, H] and [..., N, H]. A zero vector gives 0."""
    return F.normalize(first, dim=-1) @ F.normalize(second, dim=-1).mT


def closeness(cosine: Tensor) -> Tensor:
    """A cosine, made near 0 for unrelated words, and 1 for the same word."""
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
            is_tag = tag_index != NO_INDEX
            by_tag_token = closeness(cosines(words, tags)) * is_tag[:, None]  # [N, T, G]

            # A token's match with each region's tag. Tags without a region go to one more slot, which is dropped.
            regions = mask.shape[1]
            slot = torch.where(is_tag & (tag_index < regions), tag_index, regions)[:, None].expand_as(by_tag_token)
            slots = by_tag_token.new_zeros(*words.shape[:2], regions + 1).scatter_reduce(2, slot, by_tag_token, "amax")
            by_region = slots[..., :regions] * mask[:, None]  # [N, T, R]

            weights = (by_region * SHARPNESS).masked_fill(~mask[:, None], -1e4).softmax(2)
            matched_box = weights @ ((boxes - self.typical_box) / BOX_SPREAD)
            is_tagged = largest(by_tag_token, 2)[..., None]
            token_features = torch.cat([is_tagged, largest(by_region, 2)[..., None] * matched_box], dim=-1)
            in_question = (texts.word_index != NO_INDEX)[..., None]
            is_named = largest(by_region * in_question, 1)
        return self.to_tokens(token_features), self.to_regions(is_named[..., None])
