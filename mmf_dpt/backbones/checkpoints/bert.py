"""BERT's sizes, tokenizer and text embeddings, and the keys that its checkpoints give them."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from transformers import AutoTokenizer, BertConfig, BertTokenizer

from mmf_dpt.backbones.checkpoints.pretrained import Keys, PretrainedCheckpoint, nested
from mmf_dpt.backbones.options import SingleStreamOptions, TextOptions
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.errors import UserError
from mmf_dpt.files.hub import find_file, require_file
from mmf_dpt.modules.dropout import Dropout
from mmf_dpt.modules.encoder import Encoder, EncoderConfig

CASED, UNCASED = "google-bert/bert-base-cased", "google-bert/bert-base-uncased"

# A bare file does not tell how many attention heads it has. Those of every published model are this wide.
HEAD_SIZE = 64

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
    "out_proj": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
    "output_norm": "output.LayerNorm",
}


def require_model_type(checkpoint: PretrainedCheckpoint, *kinds: str) -> None:
    """Oscar's and UNITER's configs are older than `model_type`."""
    kind = checkpoint.config.get("model_type", kinds[0])
    if (positions := checkpoint.config.get("position_embedding_type", "absolute")) != "absolute":
        kind = f"{positions} {kind}"
    if kind not in kinds:
        raise UserError(f"{checkpoint} is a {kind} model; this backbone needs a {' or '.join(kinds)} model.")


def read_sizes(
    checkpoint: PretrainedCheckpoint, embeddings: str, layers: str, expand: str = LAYER_KEYS["fc1"]
) -> BertConfig:
    """What config.json says; or, of a bare file, what the tensors under these two prefixes show."""
    if not checkpoint.is_bare:
        config = BertConfig(**{key: value for key, value in checkpoint.config.items() if key != "model_type"})
        if checkpoint.count_layers(layers) > config.num_hidden_layers:
            raise UserError(f"{checkpoint} holds {layers}.{config.num_hidden_layers}, which its config.json lacks.")
        return config
    words, hidden = checkpoint.shape(f"{embeddings}word_embeddings.weight")
    sizes: dict[str, Any] = {
        "vocab_size": words,
        "hidden_size": hidden,
        "num_attention_heads": max(hidden // HEAD_SIZE, 1),
        "num_hidden_layers": checkpoint.count_layers(layers),
        "intermediate_size": checkpoint.shape(f"{layers}.0.{expand}.weight")[0],
        "max_position_embeddings": checkpoint.shape(f"{embeddings}position_embeddings.weight")[0],
        "type_vocab_size": checkpoint.shape(f"{embeddings}token_type_embeddings.weight")[0],
    }
    return BertConfig(**sizes)


def load_bert_tokenizer(options: TextOptions, config: Any, usual: str) -> Tokenizer:
    """The one that `options` name; else the weights' own; else, for a bare file, the `usual` one."""
    weights = PretrainedCheckpoint(options.weights)
    source = PretrainedCheckpoint(options.tokenizer or (usual if weights.is_bare else options.weights)).source
    tokenizer = read_tokenizer(source, min(options.max_text_length, config.max_position_embeddings))
    # A model may have spare rows, but another tokenizer's ids would mean other words.
    is_own = source == weights.source
    if tokenizer.size > config.vocab_size or (tokenizer.size < config.vocab_size and not is_own):
        raise UserError(
            f"The tokenizer of '{source}' has {tokenizer.size:,} tokens, but {weights} has {config.vocab_size:,}. "
            "Name the right one in the backbone's `tokenizer`."
        )
    return tokenizer


def read_tokenizer(source: str, max_length: int) -> Tokenizer:
    # Without either, transformers makes up an empty vocabulary.
    require_file(source, "tokenizer.json", "vocab.txt", advice="The backbone's `tokenizer` may name another place.")
    if find_file(source, "tokenizer_config.json") and find_file(source, "tokenizer.json"):
        pretrained = AutoTokenizer.from_pretrained(source)
    else:
        is_cased = any(word.istitle() and word.isascii() for word in BertTokenizer.from_pretrained(source).get_vocab())
        pretrained = BertTokenizer.from_pretrained(source, do_lower_case=not is_cased)
    return Tokenizer(pretrained, max_length)


class TextEmbeddings(nn.Module):
    def __init__(self, config: BertConfig, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.segments = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(dropout)

    def forward(self, words: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        """Place word vectors [N, T, H]. Positions count real tokens only, so `mask` may have gaps."""
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        return self.dropout(self.norm(words + self.positions(positions) + self.segments(segments)))


class Bert(nn.Module):
    """Text embeddings and an encoder. `changes` set the encoder's shape apart from BERT's."""

    def __init__(self, config: BertConfig, options: SingleStreamOptions, **changes: Any) -> None:
        super().__init__()
        layers = options.layers or config.num_hidden_layers
        if layers > config.num_hidden_layers:
            raise UserError(f"{layers} layers were asked for, but '{options.weights}' has {config.num_hidden_layers}.")
        self.embeddings = TextEmbeddings(config, options.dropout)
        self.embeddings.words.requires_grad_(not options.freeze_words)
        sizes = layers, config.hidden_size, config.num_attention_heads, config.intermediate_size
        shape = EncoderConfig(
            *sizes, config.hidden_act, config.layer_norm_eps, options.dropout, options.attention_dropout
        )
        self.encoder = Encoder(replace(shape, **changes))

    def keys(self, embeddings: str, layers: str, layer_keys: Keys = LAYER_KEYS) -> dict[str, str]:
        """For a file with its embeddings and its layers under these two prefixes."""
        found = nested("embeddings.", embeddings, EMBEDDING_KEYS)
        for number, name in enumerate(self.encoder.layer_names()):
            found |= nested(f"encoder.{name}.", f"{layers}.{number}.", layer_keys)
        return found


def read_plain_sizes(checkpoint: PretrainedCheckpoint) -> BertConfig:
    """Of a BERT that is used for its text alone."""
    require_model_type(checkpoint, "bert")
    prefix = bert_prefix(checkpoint)
    return read_sizes(checkpoint, f"{prefix}embeddings.", f"{prefix}encoder.layer")


def bert_prefix(checkpoint: PretrainedCheckpoint) -> str:
    """A BERT that was saved with its heads lies under "bert.", or in MMF under "vinvl.bert."; a bare one under none."""
    return checkpoint.find(r"((?:vinvl\.)?bert\.).*") or ""
