"""The options that several backbones have. configs/backbones/ describes them."""

from dataclasses import dataclass

from omegaconf import MISSING

from mmf_dpt.options import require_range


@dataclass
class TextOptions:
    weights: str = MISSING
    tokenizer: str | None = MISSING
    max_text_length: int = MISSING
    dropout: float = MISSING
    freeze_words: bool = MISSING

    def __post_init__(self) -> None:
        require_range("max_text_length", self.max_text_length, 8)
        require_range("dropout", self.dropout, 0, 1)


@dataclass
class TransformerOptions(TextOptions):
    attention_dropout: float = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("attention_dropout", self.attention_dropout, 0, 1)


@dataclass
class SingleStreamOptions(TransformerOptions):
    layers: int | None = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("layers", self.layers, 1)
