"""BERT's checkpoints: their sizes, their tokenizer, and the keys that they give its weights."""

from pathlib import Path
from typing import Any

from transformers import BertConfig

from mmf_dpt.backbones.checkpoints.pretrained import KeyMap, PretrainedCheckpoint, prefixed, require_model_type
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.errors import UserError
from mmf_dpt.modules.bert import Bert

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


def bert_prefix(checkpoint: PretrainedCheckpoint) -> str:
    """The prefix of BERT's keys: "bert." if it was saved with its heads, "vinvl.bert." in MMF, and else none."""
    return checkpoint.find(r"((?:vinvl\.)?bert\.).*") or ""


def bert_key_map(bert: Bert, embeddings: str, layers: str, layer_keys: KeyMap = LAYER_KEYS) -> dict[str, str]:
    """The key map of `bert`, for a checkpoint with its embeddings and its layers under these two prefixes."""
    key_map = prefixed("embeddings.", embeddings, EMBEDDING_KEYS)
    for number, name in enumerate(bert.encoder.layer_names()):
        key_map |= prefixed(f"encoder.{name}.", f"{layers}.{number}.", layer_keys)
    return key_map


def read_bert_config(
    checkpoint: PretrainedCheckpoint, embeddings: str, layers: str, fc1: str = LAYER_KEYS["fc1"]
) -> BertConfig:
    """What config.json says; or, of a bare file, what the tensors under these two prefixes show."""
    if not checkpoint.is_bare:
        config = BertConfig(**{key: value for key, value in checkpoint.config.items() if key != "model_type"})
        if checkpoint.count_layers(layers) > config.num_hidden_layers:
            raise UserError(f"{checkpoint} holds {layers}.{config.num_hidden_layers}, which its config.json lacks.")
        return config
    vocabulary_size, hidden_size = checkpoint.shape(f"{embeddings}word_embeddings.weight")
    sizes: dict[str, Any] = {
        "vocab_size": vocabulary_size,
        "hidden_size": hidden_size,
        "num_attention_heads": max(hidden_size // HEAD_SIZE, 1),
        "num_hidden_layers": checkpoint.count_layers(layers),
        "intermediate_size": checkpoint.shape(f"{layers}.0.{fc1}.weight")[0],
        "max_position_embeddings": checkpoint.shape(f"{embeddings}position_embeddings.weight")[0],
        "type_vocab_size": checkpoint.shape(f"{embeddings}token_type_embeddings.weight")[0],
    }
    return BertConfig(**sizes)


def read_text_bert_config(checkpoint: PretrainedCheckpoint) -> BertConfig:
    """The config of a BERT that is used for its text alone."""
    require_model_type(checkpoint, "bert")
    prefix = bert_prefix(checkpoint)
    return read_bert_config(checkpoint, f"{prefix}embeddings.", f"{prefix}encoder.layer")


def first_layers(count: int | None, config: BertConfig, weights: str) -> int:
    """How many of the checkpoint's layers to use. None is all."""
    if count and count > config.num_hidden_layers:
        raise UserError(f"{count} layers were asked for, but '{weights}' has {config.num_hidden_layers}.")
    return count or config.num_hidden_layers


def load_bert_tokenizer(
    checkpoint: PretrainedCheckpoint, config: Any, source: str | None, max_length: int, usual: str = UNCASED
) -> Tokenizer:
    """The tokenizer in `source`; else the checkpoint's own; else, for a bare file, the `usual` one."""
    source = source or (usual if checkpoint.is_bare else checkpoint.source)
    source = PretrainedCheckpoint(source).source
    tokenizer = Tokenizer.from_pretrained(source, min(max_length, config.max_position_embeddings))
    # A model may have spare rows, but another tokenizer's ids would mean other words.
    is_its_own = source == checkpoint.source
    if tokenizer.size > config.vocab_size or (tokenizer.size < config.vocab_size and not is_its_own):
        raise UserError(
            f"The tokenizer of '{source}' has {tokenizer.size:,} tokens, but {checkpoint} has {config.vocab_size:,}. "
            "Name the right one in the backbone's `tokenizer`."
        )
    return tokenizer


def export_shapes(weights: str, tokenizer: Tokenizer, folder: Path) -> dict[str, Path | None]:
    """`Backbone.export` for a model that needs no more of its `weights` than their config and shapes."""
    tokenizer.save(folder)
    PretrainedCheckpoint(weights).save_shapes(folder)
    return {"weights": folder, "tokenizer": folder}
