"""The options that several backbones have. configs/backbones/ describes them."""

from dataclasses import dataclass

from transformers import BertConfig

from mmf_dpt.backbones.checkpoints.bert import first_layers
from mmf_dpt.modules.bert import BertSettings
from mmf_dpt.options import require_range


@dataclass
class TextOptions:
    """The options of any backbone that starts from a pretrained vocabulary."""

    weights: str
    tokenizer: str | None
    max_text_length: int
    dropout: float
    freeze_words: bool

    def __post_init__(self) -> None:
        require_range("max_text_length", self.max_text_length, 8)
        require_range("dropout", self.dropout, 0, 1)


@dataclass
class TransformerOptions(TextOptions):
    """The options of a pretrained transformer."""

    attention_dropout: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("attention_dropout", self.attention_dropout, 0, 1)


@dataclass
class SingleStreamOptions(TransformerOptions):
    """The options of a transformer that runs on our encoder."""

    layers: int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("layers", self.layers, 1)

    def bert_settings(self, config: BertConfig) -> BertSettings:
        layers = first_layers(self.layers, config, self.weights)
        return BertSettings(layers, self.dropout, self.attention_dropout, self.freeze_words)
