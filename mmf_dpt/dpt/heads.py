"""The MLPs of equations 2 and 7. Shape letters: N texts, C answers, H hidden size."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.interface import NO_INDEX, Backbone, BackboneOutput, RegionBatch, TextBatch, masked_mean
from mmf_dpt.backbones.links import closeness, cosines, largest
from mmf_dpt.backbones.recurrent import dense, normed
from mmf_dpt.dpt.prompts import answer_means

Inputs = Sequence[Literal["summary", "blank"]]


def _joined(reading: BackboneOutput, inputs: Inputs) -> Tensor:
    """The summary, the state of the blank, or the two joined."""
    vectors = {"summary": reading.summary, "blank": reading.states.flatten(1)}
    return torch.cat([vectors[name] for name in inputs], dim=-1).float()


class Hidden(nn.Sequential):
    def __init__(self, inputs: Inputs, size: int, dropout: float) -> None:
        super().__init__(nn.Linear(len(inputs) * size, size), nn.GELU(), nn.LayerNorm(size), nn.Dropout(dropout))
        self.inputs = inputs

    def forward(self, reading: BackboneOutput) -> Tensor:
        return super().forward(_joined(reading, self.inputs))


class MlmHead(nn.Module):
    """Equation 2: answer scores [N, C] from [h_CLS; h_MASK], or from the one of them that `inputs` names.

    Where word vectors are as wide as the states, each answer's output row starts as the mean of its own, so a rare
    answer begins near its relatives.
    """

    def __init__(self, backbone: Backbone, answers: Sequence[str], inputs: Inputs, dropout: float) -> None:
        super().__init__()
        self.hidden = Hidden(inputs, backbone.hidden_size, dropout)
        self.output = nn.Linear(backbone.hidden_size, len(answers))
        with torch.no_grad():
            if backbone.words.embedding_dim == backbone.hidden_size:
                self.output.weight.copy_(answer_means(backbone.words.weight, backbone.tokenizer, answers))
            self.output.bias.zero_()

    def forward(self, reading: BackboneOutput, texts: TextBatch, images: RegionBatch) -> Tensor:
        return self.output(self.hidden(reading))


class TagMlmHead(MlmHead):
    """Equation 2, plus a term that is not in the paper: how near each answer is to the tags and to the question.

    A learned row for each answer needs many examples of that answer. This term is shared by all answers, so a small
    training set can teach it. The same hidden state decides, for each question, how much each clue counts.
    """

    # The clues: the nearest tag's cosine and closeness, the tags' mean closeness, the nearest question token's.
    START_WEIGHTS = (2.0, 2.0, 2.0, 0.0)
    MEAN_SCALE = 5
    # Slows the weights down: each sums H inputs that Adam moves in step.
    GATE_SCALE = 0.3

    answer_vectors: Tensor
    start_weights: Tensor

    def __init__(self, backbone: Backbone, answers: Sequence[str], inputs: Inputs, dropout: float) -> None:
        super().__init__(backbone, answers, inputs, dropout)
        self.word_vectors = backbone.word_vectors
        self.register_buffer(
            "answer_vectors", answer_means(backbone.words.weight.detach(), backbone.tokenizer, answers)
        )
        self.register_buffer("start_weights", torch.tensor(self.START_WEIGHTS), persistent=False)
        self.gate = nn.Linear(backbone.hidden_size, len(self.START_WEIGHTS))
        for parameter in self.gate.parameters():
            nn.init.zeros_(parameter)

    def forward(self, reading: BackboneOutput, texts: TextBatch, images: RegionBatch) -> Tensor:
        hidden = self.hidden(reading)
        weights = self.start_weights + self.GATE_SCALE * self.gate(hidden)
        return self.output(hidden) + torch.einsum("nck,nk->nc", self._clues(texts, images), weights)

    @torch.no_grad()
    def _clues(self, texts: TextBatch, images: RegionBatch) -> Tensor:
        """[N, C, 4]. A tag's vector is the sum of its tokens'."""
        index = images.tag_index
        belongs = torch.arange(index.shape[1], device=index.device)[:, None] == index[:, None]
        tags = cosines(belongs.float() @ self.word_vectors(images.tag_ids), self.answer_vectors)
        mean = masked_mean(closeness(tags), belongs.any(-1))
        nearest = largest(tags, 1)
        by_tags = torch.stack([nearest, closeness(nearest), self.MEAN_SCALE * mean], dim=-1)[texts.image_index]
        words = closeness(cosines(self.word_vectors(texts.ids), self.answer_vectors))
        return torch.cat([by_tags, largest(words * (texts.word_index != NO_INDEX)[..., None], 1)[..., None]], dim=-1)


class ClassifierHead(nn.Module):
    """Answer scores [N, C] by UpDn's and BAN's own classifier."""

    def __init__(self, backbone: Backbone, answers: Sequence[str], inputs: Inputs, dropout: float) -> None:
        super().__init__()
        size, self.inputs = backbone.hidden_size, inputs
        self.hidden = nn.Sequential(dense(len(inputs) * size, 2 * size), nn.Dropout(dropout))
        self.output = normed(2 * size, len(answers))

    def forward(self, reading: BackboneOutput, texts: TextBatch, images: RegionBatch) -> Tensor:
        return self.output(self.hidden(_joined(reading, self.inputs)))


class ItmHead(nn.Module):
    """Equation 7: the matching score [N] from [h_CLS; h_answer]."""

    def __init__(self, backbone: Backbone, dropout: float) -> None:
        super().__init__()
        self.hidden = Hidden(("summary", "blank"), backbone.hidden_size, dropout)
        self.output = nn.Linear(backbone.hidden_size, 1)

    def forward(self, reading: BackboneOutput, texts: TextBatch, images: RegionBatch) -> Tensor:
        return self.output(self.hidden(reading)).squeeze(-1)
