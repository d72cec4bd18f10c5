"""Equations 13 and 14: heads made of the pre-trained ones, which answer with few examples or none."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.interface import Backbone, BackboneOutput, RegionBatch, TextBatch, WordHead
from mmf_dpt.dpt.heads import Inputs
from mmf_dpt.dpt.prompts import answer_means
from mmf_dpt.errors import UserError


class PretrainedMlmHead(nn.Module):
    """Equation 13: answer scores [N, C] from h_MASK.

    An answer's row is the mean of its tokens' rows, so its score is the mean of their logits at the one mask.
    """

    def __init__(self, backbone: Backbone, answers: Sequence[str], inputs: Inputs, dropout: float) -> None:
        super().__init__()
        if "blank" not in inputs:
            raise UserError(
                "The pre-trained MLM head reads a [MASK], and task=baseline has none. Use mlm_head=dpt_mlm."
            )
        if (words := backbone.pretrained_heads().mlm) is None:
            raise UserError(
                "The backbone's weights have no MLM head to start from. Use other weights, or mlm_head=dpt_mlm."
            )
        self.head = WordHead(words.transform, nn.Linear(backbone.hidden_size, len(answers)))
        with torch.no_grad():
            self.head.decoder.weight.copy_(answer_means(words.decoder.weight, backbone.tokenizer, answers))
            self.head.decoder.bias.copy_(answer_means(words.decoder.bias[:, None], backbone.tokenizer, answers)[:, 0])

    def forward(self, reading: BackboneOutput, texts: TextBatch, images: RegionBatch) -> Tensor:
        return self.head(reading.states[:, 0].float())


class PretrainedItmHead(nn.Module):
    """Equation 14: the matching score [N] from h_CLS."""

    def __init__(self, backbone: Backbone, dropout: float) -> None:
        super().__init__()
        if (head := backbone.pretrained_heads().itm) is None:
            raise UserError("The backbone's weights have no ITM head to start from. Use other weights, or task=mlm.")
        self.head = head

    def forward(self, reading: BackboneOutput, texts: TextBatch, images: RegionBatch) -> Tensor:
        return self.head(reading.summary.float())
