"""The MLM and ITM heads that come with pretrained weights. Shape letters: H hidden size, V vocabulary."""

from typing import Any

from torch import Tensor, nn
from transformers.activations import ACT2FN

from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint


class WordHead(nn.Module):
    """An MLM head: a token's state [..., H] -> logits [..., V]."""

    def __init__(self, transform: nn.Module, decoder: nn.Linear) -> None:
        super().__init__()
        self.transform = transform
        self.decoder = decoder

    def forward(self, states: Tensor) -> Tensor:
        return self.decoder(self.transform(states))


class MatchHead(nn.Module):
    """An ITM head: a pooler and a classifier, whose class `match` means that text and image match."""

    def __init__(self, hidden_size: int, classes: int, match: int) -> None:
        super().__init__()
        self.pooler = nn.Linear(hidden_size, hidden_size)
        self.classifier = nn.Linear(hidden_size, classes)
        self.match = match
        self.others = [index for index in range(classes) if index != match]

    def forward(self, pooled: Tensor) -> Tensor:
        """Log-odds [...], so that their sigmoid is the softmax probability of a match."""
        logits = self.classifier(self.pooler(pooled).tanh())
        return logits[..., self.match] - logits[..., self.others].logsumexp(-1)


def load_word_head(checkpoint: PretrainedCheckpoint, config: Any, embeddings: str) -> WordHead | None:
    """BERT's MLM head, wherever the file keeps it. `embeddings` is the prefix of the word vectors."""
    prefix = checkpoint.find(r"((?:.*\.)?cls\.predictions|mlm_score)\.transform\..*")
    if prefix is None:
        return None
    size = config.hidden_size
    norm = nn.LayerNorm(size, getattr(config, "layer_norm_eps", 1e-12))
    transform = nn.Sequential(nn.Linear(size, size), ACT2FN[config.hidden_act], norm)
    head = WordHead(transform, nn.Linear(size, config.vocab_size))
    # A file stores tied weights under only one of their names.
    weight = f"{prefix}.decoder.weight"
    bias = f"{prefix}.decoder.bias"
    keys = {
        "transform.0": f"{prefix}.transform.dense",
        "transform.2": f"{prefix}.transform.LayerNorm",
        "decoder.weight": weight if weight in checkpoint.tensors else f"{embeddings}word_embeddings.weight",
        "decoder.bias": bias if bias in checkpoint.tensors else f"{prefix}.bias",
    }
    checkpoint.load_into(head, keys)
    return head


def load_match_head(checkpoint: PretrainedCheckpoint, pooler: str, classifier: str, match: int) -> MatchHead | None:
    """The ITM head under these two keys, if there is one. The class that means a `match` differs by model."""
    if f"{classifier}.weight" not in checkpoint.tensors:
        return None
    classes, size = checkpoint.shape(f"{classifier}.weight")
    head = MatchHead(size, classes, match)
    checkpoint.load_into(head, {"pooler": pooler, "classifier": classifier})
    return head
