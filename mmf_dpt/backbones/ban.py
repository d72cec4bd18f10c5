"""BAN (Kim et al., 2018), without its counter: each glimpse attends to pairs of a region and a word.

Shape letters as in `interface`, with G glimpses and K the rank of the attention.
"""

from dataclasses import dataclass

import torch
from omegaconf import MISSING
from torch import Tensor, nn

from mmf_dpt.backbones.interface import Site
from mmf_dpt.backbones.recurrent import Recurrent, RecurrentOptions, Scene, dense, normed
from mmf_dpt.options import require_range

RANK_FACTOR = 3


@dataclass
class BanOptions(RecurrentOptions):
    glimpses: int = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("glimpses", self.glimpses, 1)


class Glimpse(nn.Module):
    def __init__(self, size: int, dropout: float) -> None:
        super().__init__()
        self.regions, self.words = dense(size, size, dropout), dense(size, size, dropout)
        self.output = nn.Sequential(nn.Dropout(dropout), normed(size, size))

    def forward(self, regions: Tensor, words: Tensor, attention: Tensor) -> Tensor:
        """What the `attention` [N, R, T] adds to every word: [N, 1, H]."""
        return self.output((attention.mT @ self.regions(regions).float() * self.words(words)).sum(1, keepdim=True))


class Ban(Recurrent):
    options_class = BanOptions
    sites = (Site("joint"),)

    def __init__(self, options: BanOptions, vectors: Tensor, feature_size: int) -> None:
        super().__init__(options, vectors, feature_size)
        size, rank = options.hidden_size, RANK_FACTOR * options.hidden_size
        self.region_key, self.word_key = (dense(size, rank, options.dropout) for _ in range(2))
        self.pair_weights = nn.Parameter(torch.randn(options.glimpses, rank))
        self.glimpses = nn.ModuleList(Glimpse(size, options.dropout) for _ in range(options.glimpses))

    def reason(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """All maps come from the LSTM's words. The summary is the sum of the words after the last glimpse."""
        words, texts = scene.words, scene.context.texts
        keys = self.word_key(words)[:, None] * self.pair_weights[:, None]  # [N, G, T, K]
        logits = torch.einsum("nrk,ngtk->ngrt", self.region_key(scene.regions), keys)
        mask = (scene.region_mask[:, :, None] & texts.mask[:, None]).flatten(1)
        maps = scene.attend(Site("joint"), logits.flatten(2), mask).view(logits.shape)
        for glimpse, attention in zip(self.glimpses, maps.unbind(1), strict=True):
            words = words + glimpse(scene.regions, words, attention)
        summary = (words * texts.mask[..., None]).sum(1, keepdim=True)
        return torch.cat([summary, words.take_along_dim(texts.asked[..., None], dim=1)], dim=1), maps.sum(3).mean(1)
