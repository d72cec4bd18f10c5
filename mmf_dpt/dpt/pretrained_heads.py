"""Equations 13 and 14: heads made of the pretrained ones, which answer with few examples or none."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, TextBatch
from mmf_dpt.backbones.checkpoints.heads import WordHead
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.dpt.answers import answer_means
from mmf_dpt.dpt.heads import Head, HeadInputs, register_head
from mmf_dpt.errors import UserError


@register_head("dpt_mlm_pretrained")
class PretrainedMlmHead(Head):
    """Equation 13: answer scores [N, C] from h_MASK.

    An answer's row is the mean of its tokens' rows, so its score is the mean of their logits at the one mask.
    """

    needs_training = False

    def __init__(self, backbone: Backbone, answers: Sequence[str], inputs: HeadInputs, dropout: float) -> None:
        super().__init__()
        if "blank" not in inputs:
            raise UserError(
                "The pre-trained MLM head reads a [MASK], and task=baseline has none. Use mlm_head=dpt_mlm."
            )
        pretrained = backbone.pretrained_heads().mlm
        if pretrained is None:
            raise UserError(
                "The backbone's weights have no MLM head to start from. Use other weights, or mlm_head=dpt_mlm."
            )
        decoder = nn.Linear(backbone.hidden_size, len(answers))
        with torch.no_grad():
            decoder.weight.copy_(answer_means(pretrained.decoder.weight, backbone.processor, answers))
            decoder.bias.copy_(answer_means(pretrained.decoder.bias[:, None], backbone.processor, answers)[:, 0])
        self.head = WordHead(pretrained.transform, decoder)

    def forward(self, output: BackboneOutput, texts: TextBatch, images: ImageStates) -> Tensor:
        return self.head(output.states[:, 0].float())


@register_head("dpt_itm_pretrained")
class PretrainedItmHead(Head):
    """Equation 14: the matching score [N] from h_CLS."""

    needs_training = False

    def __init__(self, backbone: Backbone, dropout: float) -> None:
        super().__init__()
        head = backbone.pretrained_heads().itm
        if head is None:
            raise UserError("The backbone's weights have no ITM head to start from. Use other weights, or task=mlm.")
        self.head = head

    def forward(self, output: BackboneOutput, texts: TextBatch, images: ImageStates) -> Tensor:
        return self.head(output.pooled.float())
