"""What VinVL, UNITER and ViLT share: one encoder over tokens and regions. Shape letters as in `batches`."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.attention import Refine, RefineContext, Site
from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, RegionBatch, TextBatch
from mmf_dpt.backbones.checkpoints.bert import export_shapes
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.modules.bert import Bert
from mmf_dpt.modules.encoder import redistribute
from mmf_dpt.modules.tensors import NO_INDEX, masked_mean

Options = TypeVar("Options", bound=SingleStreamOptions)


@dataclass(frozen=True)
class Tokens:
    """The embeddings of the prompt's T tokens, and then of any others that come before the regions."""

    vectors: Tensor  # [N, T + more, H]
    mask: Tensor  # [N, T + more]


class SingleStream(Backbone[Options, RegionBatch]):
    """A BERT that reads a text and its image as one sequence. Its last layer's attention can be refined."""

    frozen_are_pretrained = True
    bert: Bert

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.bert.embeddings.words

    @abstractmethod
    def embed_text(self, texts: TextBatch, images: ImageStates) -> Tokens:
        """The part of the sequence that comes before the regions."""

    def concatenate(self, tokens: Tensor, regions: Tensor, texts: TextBatch, images: ImageStates) -> Tensor:
        """The encoder's input [N, T + more + R, H]."""
        return torch.cat([tokens, regions], dim=1)

    def forward(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        tokens = self.embed_text(texts, images)
        regions, region_mask = images.for_texts(texts)
        question = masked_mean(tokens.vectors[:, : texts.ids.shape[1]], texts.word_index != NO_INDEX)
        image = masked_mean(regions, region_mask)

        adjust = None
        if refine is not None:
            context = RefineContext(question, image, texts, images)

            def refine_regions(log_attention: Tensor) -> Tensor:
                return refine(Site("regions"), log_attention, region_mask, context)

            adjust = partial(redistribute, mask=region_mask, refine=refine_regions)

        inputs = self.concatenate(tokens.vectors, regions, texts, images)
        mask = torch.cat([tokens.mask, region_mask], dim=1)
        positions = nn.functional.pad(texts.output_positions, (1, 0))  # [CLS] first.
        states, attention = self.bert.encoder(inputs, mask, positions, adjust)
        on_regions = attention[..., tokens.mask.shape[1] :].mean(1)
        return BackboneOutput(states[:, 0], states[:, 1:], question, image, on_regions)

    def export(self, folder: Path) -> dict[str, Path | None]:
        return export_shapes(self.options.weights, self.processor.tokenizer, folder)
