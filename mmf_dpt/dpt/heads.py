"""The heads that turn a backbone's output into scores: the MLPs of equations 2 and 7, and others in their place.

Shape letters: N texts, C answers, H hidden size, B images, G tag tokens.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, TextBatch
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.links import closeness, cosines, largest
from mmf_dpt.dpt.answers import answer_means
from mmf_dpt.modules.tensors import NO_INDEX, masked_mean
from mmf_dpt.modules.weight_norm import fc_net, normed_linear
from mmf_dpt.registry import Registry

# Which vectors an MLM head reads: the pooled one, the state of the blank, or both.
HeadInputs = Sequence[Literal["pooled", "blank"]]


class Head(nn.Module, ABC):
    """Scores from a backbone's output, in fp32.

    An MLM head is built as `cls(backbone, answers, inputs, dropout, **options)`, and gives logits [N, C].
    An ITM head is built as `cls(backbone, dropout, **options)`, and gives the log-odds [N] of a match.
    """

    needs_training: ClassVar[bool] = True

    @abstractmethod
    def forward(self, output: BackboneOutput, texts: TextBatch, images: ImageStates) -> Tensor:
        """The scores of `texts`, for which the backbone gave `output`."""


HEADS: Registry[Head] = Registry(
    "head",
    built_in={
        **dict.fromkeys(["dpt_mlm", "dpt_mlm_tags", "dpt_classifier", "dpt_itm"], __name__),
        **dict.fromkeys(["dpt_mlm_pretrained", "dpt_itm_pretrained"], "mmf_dpt.dpt.pretrained_heads"),
    },
)

register_head = HEADS.register


def join_inputs(output: BackboneOutput, inputs: HeadInputs) -> Tensor:
    """The vectors that `inputs` names, side by side in fp32: [N, len(inputs) x H]."""
    vectors = {"pooled": output.pooled, "blank": output.states.flatten(1)}
    return torch.cat([vectors[name] for name in inputs], dim=-1).float()


class HiddenLayer(nn.Sequential):
    """The hidden layer of the paper's MLPs, as in BERT's own MLM head."""

    def __init__(self, inputs: HeadInputs, size: int, dropout: float) -> None:
        super().__init__(nn.Linear(len(inputs) * size, size), nn.GELU(), nn.LayerNorm(size), nn.Dropout(dropout))
        self.inputs = inputs

    def forward(self, output: BackboneOutput) -> Tensor:
        return super().forward(join_inputs(output, self.inputs))


@register_head("dpt_mlm")
class MlmHead(Head):
    """Equation 2: answer scores [N, C] from [h_CLS; h_MASK], or from the one of them that `inputs` names.

    Where word vectors are as wide as the states, each answer's output row starts as the mean of its own, so a rare
    answer begins near its relatives.
    """

    def __init__(self, backbone: Backbone, answers: Sequence[str], inputs: HeadInputs, dropout: float) -> None:
        super().__init__()
        self.hidden = HiddenLayer(inputs, backbone.hidden_size, dropout)
        self.output = nn.Linear(backbone.hidden_size, len(answers))
        with torch.no_grad():
            if backbone.word_embeddings.embedding_dim == backbone.hidden_size:
                self.output.weight.copy_(answer_means(backbone.word_embeddings.weight, backbone.processor, answers))
            self.output.bias.zero_()

    def forward(self, output: BackboneOutput, texts: TextBatch, images: ImageStates) -> Tensor:
        return self.output(self.hidden(output))


@register_head("dpt_mlm_tags")
class TagMlmHead(MlmHead):
    """Equation 2, plus a term that is not in the paper: how near each answer is to the tags and to the question.

    A learned row for each answer needs many examples of that answer. This term is shared by all answers, so a small
    training set can teach it. The same hidden state decides, for each question, how much each similarity counts.
    """

    # For the nearest tag's cosine and closeness, the tags' mean closeness, and the nearest question token's.
    START_WEIGHTS = (2.0, 2.0, 2.0, 0.0)
    MEAN_SCALE = 5
    # Slows the weights down: each sums H inputs that Adam moves in step.
    GATE_SCALE = 0.3

    answer_vectors: Tensor
    start_weights: Tensor

    def __init__(self, backbone: Backbone, answers: Sequence[str], inputs: HeadInputs, dropout: float) -> None:
        super().__init__(backbone, answers, inputs, dropout)
        self.embed_tokens = backbone.embed_tokens
        answer_vectors = answer_means(backbone.word_embeddings.weight.detach(), backbone.processor, answers)
        self.register_buffer("answer_vectors", answer_vectors)
        self.register_buffer("start_weights", torch.tensor(self.START_WEIGHTS), persistent=False)
        self.gate = nn.Linear(backbone.hidden_size, len(self.START_WEIGHTS))
        for parameter in self.gate.parameters():
            nn.init.zeros_(parameter)

    def forward(self, output: BackboneOutput, texts: TextBatch, images: ImageStates) -> Tensor:
        hidden = self.hidden(output)
        weights = self.start_weights + self.GATE_SCALE * self.gate(hidden)
        return self.output(hidden) + torch.einsum("nck,nk->nc", self._similarities(texts, images), weights)

    @torch.no_grad()
    def _similarities(self, texts: TextBatch, images: ImageStates) -> Tensor:
        """Each answer's four similarities [N, C, 4]. A tag's vector is the sum of its tokens'."""
        tags = images.all_tags()
        tag_numbers = torch.arange(tags.index.shape[1], device=tags.index.device)
        has_token = tag_numbers[:, None] == tags.index[:, None]  # [B, tags, G]
        tag_vectors = has_token.float() @ self.embed_tokens(tags.ids)
        tag_cosines = cosines(tag_vectors, self.answer_vectors)
        nearest_tag = largest(tag_cosines, 1)
        mean_tag = masked_mean(closeness(tag_cosines), has_token.any(-1))
        to_tags = torch.stack([nearest_tag, closeness(nearest_tag), self.MEAN_SCALE * mean_tag], dim=-1)

        to_tokens = closeness(cosines(self.embed_tokens(texts.ids), self.answer_vectors))
        nearest_token = largest(to_tokens * (texts.word_index != NO_INDEX)[..., None], 1)
        return torch.cat([to_tags[texts.image_index], nearest_token[..., None]], dim=-1)


@register_head("dpt_classifier")
class ClassifierHead(Head):
    """Answer scores [N, C] by UpDn's and BAN's own classifier."""

    def __init__(self, backbone: Backbone, answers: Sequence[str], inputs: HeadInputs, dropout: float) -> None:
        super().__init__()
        size = backbone.hidden_size
        self.inputs = inputs
        self.hidden = nn.Sequential(fc_net(len(inputs) * size, 2 * size), nn.Dropout(dropout))
        self.output = normed_linear(2 * size, len(answers))

    def forward(self, output: BackboneOutput, texts: TextBatch, images: ImageStates) -> Tensor:
        return self.output(self.hidden(join_inputs(output, self.inputs)))


@register_head("dpt_itm")
class ItmHead(Head):
    """Equation 7: the matching score [N] from [h_CLS; h_answer]."""

    def __init__(self, backbone: Backbone, dropout: float) -> None:
        super().__init__()
        self.hidden = HiddenLayer(("pooled", "blank"), backbone.hidden_size, dropout)
        self.output = nn.Linear(backbone.hidden_size, 1)

    def forward(self, output: BackboneOutput, texts: TextBatch, images: ImageStates) -> Tensor:
        return self.output(self.hidden(output)).squeeze(-1)
