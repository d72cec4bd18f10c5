"""The MLM and ITM heads that published weights were pre-trained with."""

from typing import Any

from torch import Tensor, nn
from transformers.activations import ACT2FN

from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.interface import WordHead


class MatchHead(nn.Module):
    """A pooler and a classifier, of whose classes one means that text and image match."""

    def __init__(self, hidden_size: int, classes: int, match: int) -> None:
        super().__init__()
        self.pooler = nn.Linear(hidden_size, hidden_size)
        self.classifier = nn.Linear(hidden_size, classes)
        self.match = match
        self.others = [index for index in range(classes) if index != match]

    def forward(self, summary: Tensor) -> Tensor:
        """Log-odds [...], so that their sigmoid is the softmax probability of a match."""
        logits = self.classifier(self.pooler(summary).tanh())
        return logits[..., self.match] - logits[..., self.others].logsumexp(-1)


def load_word_head(checkpoint: PretrainedCheckpoint, config: Any, embeddings: str) -> WordHead | None:
    """BERT's MLM head, wherever the file keeps it. `embeddings` is the prefix of the word vectors."""
    owner = checkpoint.find(r"((?:.*\.)?cls\.predictions|mlm_score)\.transform\..*")
    if owner is None:
        return None
    size, tensors = config.hidden_size, checkpoint.tensors
    norm = nn.LayerNorm(size, getattr(config, "layer_norm_eps", 1e-12))
    head = WordHead(
        nn.Sequential(nn.Linear(size, size), ACT2FN[config.hidden_act], norm), nn.Linear(size, config.vocab_size)
    )
    # A file stores tied weights under only one of their names.
    weight, bias = f"{owner}.decoder.weight", f"{owner}.decoder.bias"
    keys = {
        "transform.0": f"{owner}.transform.dense",
        "transform.2": f"{owner}.transform.LayerNorm",
        "decoder.weight": weight if weight in tensors else f"{embeddings}word_embeddings.weight",
        "decoder.bias": bias if bias in tensors else f"{owner}.bias",
    }
    checkpoint.load_into(head, keys)
    return head


def load_match_head(checkpoint: PretrainedCheckpoint, pooler: str, classifier: str, match: int) -> MatchHead | None:
    """`match` is the class that means a match: it differs from model to model."""
    if f"{classifier}.weight" not in checkpoint.tensors:
        return None
    classes, size = checkpoint.shape(f"{classifier}.weight")
    head = MatchHead(size, classes, match)
    checkpoint.load_into(head, {"pooler": pooler, "classifier": classifier})
    return head
