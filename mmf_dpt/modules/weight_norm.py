"""The weight-normalized layers of UpDn's and BAN's code."""

from torch import nn
from torch.nn.utils.parametrizations import weight_norm


def normed_linear(inputs: int, outputs: int, bias: bool = True) -> nn.Module:
    """A linear layer whose whole matrix has one learned norm."""
    return weight_norm(nn.Linear(inputs, outputs, bias), dim=-1)


def fc_net(inputs: int, outputs: int, dropout: float = 0.0) -> nn.Module:
    """Dropout, a `normed_linear` and a ReLU."""
    return nn.Sequential(nn.Dropout(dropout), normed_linear(inputs, outputs), nn.ReLU())
