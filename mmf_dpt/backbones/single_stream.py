"""What VinVL, UNITER and ViLT share: one encoder over tokens and regions. Shape letters as in `interface`."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.checkpoints.bert import Bert
from mmf_dpt.backbones.interface import (
    NO_INDEX,
    Backbone,
    BackboneOutput,
    ImageStates,
    Refine,
    RefineContext,
    Site,
    TextBatch,
    masked_mean,
)
from mmf_dpt.modules.encoder import redistribute


@dataclass(frozen=True)
class Tokens:
    """The prompt's T tokens, and then any others that come before the regions."""

    vectors: Tensor  # [N, T + more, H]
    mask: Tensor  # [N, T + more]


class SingleStream(Backbone):
    bert: Bert

    @property
    def words(self) -> nn.Embedding:
        return self.bert.embeddings.words

    @abstractmethod
    def embed(self, texts: TextBatch, images: ImageStates) -> Tokens: ...

    def connect(self, tokens: Tensor, regions: Tensor, texts: TextBatch, images: ImageStates) -> Tensor:
        """The encoder's input [N, T + more + R, H]."""
        return torch.cat([tokens, regions], dim=1)

    def read(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        tokens = self.embed(texts, images)
        regions = images.states.index_select(0, texts.image_index)  # Unlike [], its gradient is repeatable on a CPU.
        region_mask = images.mask[texts.image_index]
        question = masked_mean(tokens.vectors[:, : texts.ids.shape[1]], texts.word_index != NO_INDEX)
        image = masked_mean(regions, region_mask)

        adjust = None
        if refine is not None:
            context = RefineContext(question, image, texts, images)
            adjust = partial(
                redistribute, mask=region_mask, refine=lambda log: refine(Site("regions"), log, region_mask, context)
            )
        rows = nn.functional.pad(texts.asked, (1, 0))  # [CLS] first.
        inputs, mask = (
            self.connect(tokens.vectors, regions, texts, images),
            torch.cat([tokens.mask, region_mask], dim=1),
        )
        states, attention = self.bert.encoder(inputs, mask, rows, adjust)
        return BackboneOutput(
            states[:, 0], states[:, 1:], question, image, attention[..., tokens.mask.shape[1] :].mean(1)
        )
