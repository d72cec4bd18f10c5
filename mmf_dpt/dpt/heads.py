"""The two MLPs of equations 2 and 7. Each reads the summary [N, H] and the asked tokens' states [N, A, H]."""

import torch
from torch import Tensor, nn


def _hidden_layer(inputs: int, size: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs * size, size), nn.GELU(), nn.LayerNorm(size), nn.Dropout(dropout))


def _join(summary: Tensor, states: Tensor) -> Tensor:
    return torch.cat([summary, states.flatten(1)], dim=-1)


class MlmHead(nn.Module):
    """Equation 2: answer scores [N, C] from [h_CLS; h_MASK], or from h_CLS alone with `inputs` = 1.

    Each answer's output row starts as its word vector (`answer_vectors` [C, H]), so that a rare answer
    begins near its common relatives.
    """

    def __init__(self, answer_vectors: Tensor, inputs: int, dropout: float) -> None:
        super().__init__()
        answers, size = answer_vectors.shape
        self.hidden = _hidden_layer(inputs, size, dropout)
        self.output = nn.Linear(size, answers)
        with torch.no_grad():
            self.output.weight.copy_(answer_vectors)
            self.output.bias.zero_()

    def forward(self, summary: Tensor, states: Tensor) -> Tensor:
        return self.output(self.hidden(_join(summary, states)))


class ItmHead(nn.Module):
    """Equation 7: the matching score [N] from [h_CLS; h_answer]."""

    def __init__(self, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.hidden = _hidden_layer(2, hidden_size, dropout)
        self.output = nn.Linear(hidden_size, 1)

    def forward(self, summary: Tensor, states: Tensor) -> Tensor:
        return self.output(self.hidden(_join(summary, states))).squeeze(-1)
