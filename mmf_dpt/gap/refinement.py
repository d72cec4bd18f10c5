"""Mixing a model's attention with a prior: equations 10, 11 and 14, and the gates of 12 and 13.

All is in log space and in fp32. Shape letters: N texts, S keys that are attended to, H hidden size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.modules.tensors import masked_mean

# The log of no weight. It is finite, so that no product with a gate of 0 is NaN.
NEVER = -1e9
# The share of a prior that is spread evenly. In the multiplicative form, a key with none could never be attended to.
FLOOR = 1e-3


def log_prior(weights: Tensor, mask: Tensor) -> Tensor:
    """The log-distribution [N, S] of `weights` over the keys that `mask` allows. No weights give a uniform one."""
    weights = weights.float() * mask
    uniform = mask / mask.sum(-1, keepdim=True).clamp(min=1)
    total = weights.sum(-1, keepdim=True)
    shares = torch.where(total > 0, weights / total.clamp(min=torch.finfo(total.dtype).tiny), uniform)
    return shares.lerp(uniform, FLOOR).log().masked_fill(~mask, NEVER)


def additive(attention: Tensor, prior: Tensor, gate: Tensor) -> Tensor:
    """Equation 10: λ attention + (1 - λ) prior, with λ the sigmoid of `gate`."""
    return torch.logaddexp(F.logsigmoid(gate) + attention, F.logsigmoid(-gate) + prior)


def multiplicative(attention: Tensor, prior: Tensor, gate: Tensor) -> Tensor:
    """Equation 11: attention^λ prior^(1 - λ), normalized."""
    return prior.lerp(attention.clamp(min=NEVER), gate.sigmoid()).log_softmax(-1)


FORMS = {"additive": additive, "multiplicative": multiplicative}


def divergence(attention: Tensor, prior: Tensor, query_mask: Tensor | None = None) -> Tensor:
    """KL(prior || attention), which the first stage minimizes: the mean over texts and over any heads or glimpses.

    With a `query_mask` [N, T], each text counts as the mean over its real queries.
    """
    divergences = (prior.exp() * (prior - attention.clamp(min=NEVER))).sum(-1)
    if query_mask is not None:
        divergences = masked_mean(divergences.flatten(2), query_mask)
    return divergences.mean()


class Gate(nn.Module):
    """The gate of the supplement's equation 10, or `per_step` its 11 to 13. Returns λ [N] before its sigmoid."""

    def __init__(self, size: int, per_step: bool) -> None:
        super().__init__()
        self.image = nn.Linear(size, size)
        self.question = nn.Linear(size, size)
        self.step = nn.Linear(size, size, bias=False) if per_step else None
        self.output = nn.Linear(size, 1, bias=False)

    def forward(self, image: Tensor, question: Tensor, control: Tensor | None) -> Tensor:
        hidden = F.elu(self.image(image) * self.question(question))
        if self.step is not None:
            hidden = F.elu(control * self.step(hidden))
        return self.output(hidden).squeeze(-1).float()
