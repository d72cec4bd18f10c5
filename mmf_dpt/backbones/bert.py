"""BERT's text embeddings and pre-training heads, and the keys that its checkpoints give them."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn
from transformers import AutoTokenizer, BertConfig, BertTokenizer
from transformers.activations import ACT2FN

from mmf_dpt.backbones.encoder import Encoder, EncoderShape
from mmf_dpt.backbones.interface import PretrainedHeads
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.weights import find_file, load_strictly, read_config, renaming
from mmf_dpt.errors import UserError

EMBEDDING_KEYS = {
    "words": "word_embeddings",
    "positions": "position_embeddings",
    "segments": "token_type_embeddings",
    "norm": "LayerNorm",
}
LAYER_KEYS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "shrink": "output.dense",
    "output_norm": "output.LayerNorm",
}


def read_bert_config(source: str) -> BertConfig:
    values = read_config(source)
    # Oscar's configs are older than `model_type`.
    kind, positions = values.get("model_type", "bert"), values.get("position_embedding_type", "absolute")
    if (kind, positions) != ("bert", "absolute"):
        raise UserError(f"'{source}' is a {kind} model with {positions} positions; this backbone needs a plain BERT.")
    return BertConfig(**values)


def load_bert_tokenizer(source: str, max_length: int) -> Tokenizer:
    config = read_bert_config(source)
    find_file(source, "tokenizer.json", "vocab.txt")  # Without either, transformers makes up an empty vocabulary.
    loader = AutoTokenizer if "model_type" in read_config(source) else BertTokenizer
    folder = Path(source).expanduser()
    pretrained = loader.from_pretrained(str(folder) if folder.is_dir() else source)
    tokenizer = Tokenizer(pretrained, min(max_length, config.max_position_embeddings))
    if tokenizer.size > config.vocab_size:
        raise UserError(f"'{source}' has {tokenizer.size} tokens, but embeddings for only {config.vocab_size}.")
    return tokenizer


class TextEmbeddings(nn.Module):
    def __init__(self, config: BertConfig, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.segments = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(dropout)

    def forward(self, words: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        """Place word vectors [N, T, H]. Positions count real tokens only, so `mask` may have gaps."""
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        return self.dropout(self.norm(words + self.positions(positions) + self.segments(segments)))


class Bert(nn.Module):
    def __init__(self, config: BertConfig, layers: int, dropout: float, attention_dropout: float) -> None:
        super().__init__()
        self.embeddings = TextEmbeddings(config, dropout)
        sizes = config.hidden_size, config.num_attention_heads, config.intermediate_size
        shape = EncoderShape(layers, *sizes, config.hidden_act, config.layer_norm_eps, dropout, attention_dropout)
        self.encoder = Encoder(shape)

    def published_key(self, prefix: str, name: str) -> str:
        *owner, part, leaf = name.split(".")
        if owner == ["embeddings"]:
            return f"{prefix}embeddings.{EMBEDDING_KEYS[part]}.{leaf}"
        layer = len(self.encoder.layers) if owner[-1] == "last" else owner[-1]
        return f"{prefix}encoder.layer.{layer}.{LAYER_KEYS[part]}.{leaf}"


def key_prefix(tensors: Mapping[str, Tensor]) -> str:
    """A BERT that was saved with its heads lies under "bert."; a bare one has no prefix."""
    return "bert." if any(key.startswith("bert.") for key in tensors) else ""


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


def load_bert_heads(
    config: BertConfig, tensors: Mapping[str, Tensor], source: str, match: int | None
) -> PretrainedHeads:
    """`match` is the class of `seq_relationship` for a matching image; None where it never saw an image."""
    prefix, size = key_prefix(tensors), config.hidden_size
    mlm = itm = None
    if any(key.startswith("cls.predictions.") for key in tensors):
        norm = nn.LayerNorm(size, config.layer_norm_eps)
        mlm = nn.Sequential(nn.Linear(size, size), ACT2FN[config.hidden_act], norm, nn.Linear(size, config.vocab_size))
        decoder = "cls.predictions.decoder.weight"  # Left out of files that store tied weights once.
        owners = {
            "0": "cls.predictions.transform.dense",
            "2": "cls.predictions.transform.LayerNorm",
            "3.weight": decoder if decoder in tensors else f"{prefix}embeddings.word_embeddings.weight",
            "3.bias": "cls.predictions.bias",
        }
        load_strictly([(mlm, renaming(owners))], tensors, source)
    if match is not None and "cls.seq_relationship.weight" in tensors:
        itm = MatchHead(size, len(tensors["cls.seq_relationship.weight"]), match)
        owners = {"pooler": f"{prefix}pooler.dense", "classifier": "cls.seq_relationship"}
        load_strictly([(itm, renaming(owners))], tensors, source)
    return PretrainedHeads(mlm, itm)
