"""BERT on our encoder. Shape letters: N texts, T tokens, H hidden size."""

from dataclasses import dataclass

from torch import Tensor, nn
from transformers import BertConfig

from mmf_dpt.modules.dropout import Dropout
from mmf_dpt.modules.encoder import Encoder, EncoderConfig


class TextEmbeddings(nn.Module):
    """BERT's word, position and segment embeddings."""

    def __init__(self, config: BertConfig, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.segments = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(dropout)

    def forward(self, words: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        """Add positions and segments to word vectors [N, T, H]. Positions count only the tokens in `mask`."""
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        return self.dropout(self.norm(words + self.positions(positions) + self.segments(segments)))


@dataclass(frozen=True)
class BertSettings:
    """What a model sets apart from its pretrained BertConfig. `norm_first` and `norm_eps` are for a ViT."""

    layers: int
    dropout: float = 0.0
    attention_dropout: float = 0.0
    freeze_words: bool = False
    norm_first: bool = False
    norm_eps: float | None = None


class Bert(nn.Module):
    """Text embeddings and an encoder. A backbone calls them apart, to put its regions in between."""

    def __init__(self, config: BertConfig, settings: BertSettings) -> None:
        super().__init__()
        self.embeddings = TextEmbeddings(config, settings.dropout)
        self.embeddings.words.requires_grad_(not settings.freeze_words)
        self.encoder = Encoder(
            EncoderConfig(
                layers=settings.layers,
                hidden_size=config.hidden_size,
                heads=config.num_attention_heads,
                inner_size=config.intermediate_size,
                activation=config.hidden_act,
                norm_eps=settings.norm_eps or config.layer_norm_eps,
                dropout=settings.dropout,
                attention_dropout=settings.attention_dropout,
                norm_first=settings.norm_first,
            )
        )
