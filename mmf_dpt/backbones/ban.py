"""BAN: each glimpse attends to pairs of a region and a word.

Shape letters as in `batches`, but with G glimpses, and K the rank of the attention.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.attention import Site
from mmf_dpt.backbones.processor import Processor
from mmf_dpt.backbones.recurrent import Encoded, Recurrent, RecurrentOptions
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.modules.weight_norm import fc_net, normed_linear
from mmf_dpt.options import require_range
from mmf_dpt.shipped import default_config_path

RANK_FACTOR = 3


@dataclass
class BanOptions(RecurrentOptions):
    """configs/backbones/ban.yaml describes them."""

    glimpses: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("glimpses", self.glimpses, 1)


class Glimpse(nn.Module):
    """Bilinear pooling under one attention map."""

    def __init__(self, size: int, dropout: float) -> None:
        super().__init__()
        self.regions = fc_net(size, size, dropout)
        self.words = fc_net(size, size, dropout)
        self.output = nn.Sequential(nn.Dropout(dropout), normed_linear(size, size))

    def forward(self, regions: Tensor, words: Tensor, attention: Tensor) -> Tensor:
        """What the `attention` [N, R, T] adds to every word: [N, 1, H]."""
        attended = attention.mT @ self.regions(regions).float()
        return self.output((attended * self.words(words)).sum(1, keepdim=True))


@register_backbone("ban", default_config_path("backbones/ban"))
class Ban(Recurrent):
    """The bilinear attention network (Kim et al., 2018), without its counter."""

    options_class = BanOptions
    sites = (Site("joint"),)

    def __init__(self, options: BanOptions, processor: Processor, vectors: Tensor, feature_size: int) -> None:
        super().__init__(options, processor, vectors, feature_size)
        size = options.hidden_size
        rank = RANK_FACTOR * size
        self.region_key = fc_net(size, rank, options.dropout)
        self.word_key = fc_net(size, rank, options.dropout)
        self.pair_weights = nn.Parameter(torch.randn(options.glimpses, rank))
        self.glimpses = nn.ModuleList(Glimpse(size, options.dropout) for _ in range(options.glimpses))

    def reason(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """All maps come from the LSTM's words. The pooled vector is the sum of the words after the last glimpse."""
        words = encoded.words
        texts = encoded.context.texts
        word_keys = self.word_key(words)[:, None] * self.pair_weights[:, None]  # [N, G, T, K]
        logits = torch.einsum("nrk,ngtk->ngrt", self.region_key(encoded.regions), word_keys)
        pair_mask = (encoded.region_mask[:, :, None] & texts.mask[:, None]).flatten(1)
        maps = encoded.attend(Site("joint"), logits.flatten(2), pair_mask).view(logits.shape)
        for glimpse, attention in zip(self.glimpses, maps.unbind(1), strict=True):
            words = words + glimpse(encoded.regions, words, attention)
        pooled = (words * texts.mask[..., None]).sum(1, keepdim=True)
        output_words = words.take_along_dim(texts.output_positions[..., None], dim=1)
        return torch.cat([pooled, output_words], dim=1), maps.sum(3).mean(1)
