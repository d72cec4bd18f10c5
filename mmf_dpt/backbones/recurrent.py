"""What UpDn, MAC and BAN share: the inputs of the GAP supplement's section 2. Shape letters as in `batches`."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from mmf_dpt.backbones.attention import Refine, RefineContext, Site, refined_softmax
from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, RegionBatch, TextBatch
from mmf_dpt.backbones.checkpoints.bert import (
    bert_prefix,
    export_shapes,
    load_bert_tokenizer,
    read_text_bert_config,
)
from mmf_dpt.backbones.checkpoints.glove import Glove
from mmf_dpt.backbones.checkpoints.pretrained import (
    PretrainedCheckpoint,
    save_shapes,
)
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.options import TextOptions
from mmf_dpt.backbones.processor import Processor, RegionProcessor
from mmf_dpt.console import notice
from mmf_dpt.errors import UserError
from mmf_dpt.modules.tensors import box_and_area, masked_mean
from mmf_dpt.options import require_range

# BERT's word vectors are a tenth as large as GloVe's, too small for an LSTM without a norm before it.
GLOVE_STD = 0.4
BOX_SIZE = 7


@dataclass
class RecurrentOptions(TextOptions):
    """configs/backbones/updn.yaml describes them."""

    glove: str | None
    glove_words: int
    hidden_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("glove_words", self.glove_words, 1)
        if self.hidden_size < 2 or self.hidden_size % 2:
            raise UserError(
                f"hidden_size must be even, half for each direction of the LSTM, unlike {self.hidden_size}."
            )


@dataclass(frozen=True)
class Encoded:
    """N texts after the LSTM, each with the regions of its image."""

    words: Tensor  # [N, T, H]
    output_words: Tensor  # [N, A, H]: those at the output positions
    regions: Tensor  # [N, R, H]
    region_mask: Tensor  # [N, R]
    context: RefineContext
    refine: Refine | None

    def attend(self, site: Site, logits: Tensor, mask: Tensor, control: Tensor | None = None) -> Tensor:
        """The refined softmax of `logits` [N, ..., S] over the keys that `mask` [N, S] allows."""
        return refined_softmax(logits, mask, site, replace(self.context, control=control), self.refine)


class RegionEmbeddings(nn.Module):
    """A region's features and its box, each projected, and then joined."""

    def __init__(self, feature_size: int, size: int) -> None:
        super().__init__()
        self.features = nn.Linear(feature_size, size)
        self.box = nn.Linear(BOX_SIZE, size)
        self.joint = nn.Linear(2 * size, size)

    def forward(self, images: RegionBatch) -> Tensor:
        features = self.features(images.features.float())
        boxes = self.box(box_and_area(images.boxes, images.sizes))
        return F.elu(self.joint(F.elu(torch.cat([features, boxes], dim=-1))))


class Recurrent(Backbone[RecurrentOptions, RegionBatch]):
    """A BiLSTM encodes the prompt, and a subclass reasons over its words and the regions."""

    options_class: ClassVar[type] = RecurrentOptions
    source_options = ("weights", "tokenizer", "glove")

    def __init__(self, options: RecurrentOptions, processor: Processor, vectors: Tensor, feature_size: int) -> None:
        super().__init__(options, processor, options.hidden_size)
        self.embeddings = nn.Embedding.from_pretrained(vectors, freeze=options.freeze_words)
        self.lstm = nn.LSTM(vectors.shape[1], options.hidden_size // 2, batch_first=True, bidirectional=True)
        self.regions = RegionEmbeddings(feature_size, options.hidden_size)
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def needs_photos(cls, options: RecurrentOptions) -> bool:
        return False

    @classmethod
    def load_processor(cls, options: RecurrentOptions) -> Processor:
        if options.glove:
            return RegionProcessor(Glove(options.glove, options.glove_words).tokenizer(options.max_text_length))
        checkpoint = PretrainedCheckpoint(options.weights)
        config = read_text_bert_config(checkpoint)
        return RegionProcessor(load_bert_tokenizer(checkpoint, config, options.tokenizer, options.max_text_length))

    @classmethod
    def load(cls, options: RecurrentOptions, processor: Processor, feature_size: int) -> "Recurrent":
        if options.glove:
            return cls(options, processor, Glove(options.glove, options.glove_words).vectors(), feature_size)
        notice(f"There is no GloVe file, so word vectors start from those of {options.weights}. GLOVE_FILE names one.")
        checkpoint = PretrainedCheckpoint(options.weights)
        vectors = checkpoint.tensor(f"{bert_prefix(checkpoint)}embeddings.word_embeddings.weight").float()
        return cls(options, processor, vectors * GLOVE_STD / vectors.std(), feature_size)

    def sources(self) -> dict[str, str]:
        """With GloVe, no BERT is read."""
        return {"glove": self.options.glove} if self.options.glove else super().sources()

    def export(self, folder: Path) -> dict[str, Path | None]:
        tokenizer = self.processor.tokenizer
        if not self.options.glove:
            return export_shapes(self.options.weights, tokenizer, folder)
        # GloVe's words are written as those of a BERT.
        shape = self.embeddings.weight.shape
        config = {"vocab_size": shape[0], "max_position_embeddings": tokenizer.max_length}
        save_shapes(folder, config, {"embeddings.word_embeddings.weight": shape})
        return {"weights": folder, "tokenizer": tokenizer.save(folder), "glove": None}

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.embeddings

    @abstractmethod
    def reason(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """The pooled vector and the output positions' states [N, 1 + A, H], and the attention on regions [N, R]."""

    def encode_images(self, images: RegionBatch) -> ImageStates:
        return ImageStates.of_regions(self.regions(images), images)

    def forward(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        words, question = self._encode_words(texts)
        regions, region_mask = images.for_texts(texts)
        context = RefineContext(question, masked_mean(regions, region_mask), texts, images)
        output_words = words.take_along_dim(texts.output_positions[..., None], dim=1)
        states, attention = self.reason(Encoded(words, output_words, regions, region_mask, context, refine))
        shared_attention = attention[:, None].expand(-1, states.shape[1], -1)
        return BackboneOutput(states[:, 0], states[:, 1:], question, context.image, shared_attention)

    def _encode_words(self, texts: TextBatch) -> tuple[Tensor, Tensor]:
        """Each token's state [N, T, H], and q [N, H]: the forward pass's last state with the backward pass's first."""
        vectors = self.dropout(self.embed_tokens(texts.ids))
        packed = pack_padded_sequence(vectors, texts.mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        with torch.autocast(vectors.device.type, enabled=False):  # Rounding adds up along a recurrence.
            states, (final_states, _) = self.lstm(packed)
        words, _ = pad_packed_sequence(states, batch_first=True, total_length=texts.ids.shape[1])
        return words, self.dropout(final_states.transpose(0, 1).flatten(1))
