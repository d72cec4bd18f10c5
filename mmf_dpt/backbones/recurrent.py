"""What UpDn, MAC and BAN share: the inputs of the GAP supplement's section 2. Shape letters as in `interface`."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from mmf_dpt.backbones.checkpoints.bert import UNCASED, bert_prefix, load_bert_tokenizer, read_plain_sizes
from mmf_dpt.backbones.checkpoints.glove import Glove
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.interface import (
    Backbone,
    BackboneOutput,
    ImageStates,
    Refine,
    RefineContext,
    RegionBatch,
    Site,
    TextBatch,
    box_and_area,
    masked_mean,
)
from mmf_dpt.backbones.options import TextOptions
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.console import notice
from mmf_dpt.errors import UserError
from mmf_dpt.options import require_range

# BERT's word vectors are a tenth as large as GloVe's, too small for an LSTM without a norm before it.
GLOVE_STD = 0.4


@dataclass
class RecurrentOptions(TextOptions):
    glove: str | None = MISSING
    glove_words: int = MISSING
    hidden_size: int = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("glove_words", self.glove_words, 1)
        if self.hidden_size < 2 or self.hidden_size % 2:
            raise UserError(
                f"hidden_size must be even, half for each direction of the LSTM, unlike {self.hidden_size}."
            )


@dataclass(frozen=True)
class Scene:
    """One text and its image, for each of N texts."""

    words: Tensor  # [N, T, H]
    asked: Tensor  # [N, A, H]
    regions: Tensor  # [N, R, H]
    region_mask: Tensor  # [N, R]
    context: RefineContext
    refine: Refine | None

    def attend(self, site: Site, logits: Tensor, mask: Tensor, control: Tensor | None = None) -> Tensor:
        """The softmax of `logits` [N, ..., S] over the places that `mask` [N, S] allows, refined."""
        allowed = mask.view(len(mask), *[1] * (logits.ndim - 2), -1)
        log_attention = logits.float().masked_fill(~allowed, torch.finfo(torch.float32).min).log_softmax(-1)
        if self.refine is not None:
            log_attention = self.refine(site, log_attention, mask, replace(self.context, control=control))
        return log_attention.exp() * allowed


def normed(inputs: int, outputs: int, bias: bool = True) -> nn.Module:
    """A linear layer whose whole matrix has one learned norm, as in UpDn's and BAN's code."""
    return weight_norm(nn.Linear(inputs, outputs, bias), dim=-1)


def dense(inputs: int, outputs: int, dropout: float = 0.0) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), normed(inputs, outputs), nn.ReLU())


class RegionEmbeddings(nn.Module):
    def __init__(self, feature_size: int, size: int) -> None:
        super().__init__()
        self.features, self.box, self.joint = (
            nn.Linear(feature_size, size),
            nn.Linear(7, size),
            nn.Linear(2 * size, size),
        )

    def forward(self, images: RegionBatch) -> Tensor:
        parts = self.features(images.features.float()), self.box(box_and_area(images.boxes, images.sizes))
        return nn.functional.elu(self.joint(nn.functional.elu(torch.cat(parts, dim=-1))))


class Recurrent(Backbone):
    """A BiLSTM reads the prompt, and a subclass reasons over its words and the regions."""

    options_class: ClassVar[type] = RecurrentOptions

    def __init__(self, options: Any, vectors: Tensor, feature_size: int) -> None:
        super().__init__()
        self.tokenizer, self.hidden_size = self.load_tokenizer(options), options.hidden_size
        self.embeddings = nn.Embedding.from_pretrained(vectors, freeze=options.freeze_words)
        self.lstm = nn.LSTM(vectors.shape[1], options.hidden_size // 2, batch_first=True, bidirectional=True)
        self.regions = RegionEmbeddings(feature_size, options.hidden_size)
        self.dropout = nn.Dropout(options.dropout)

    @classmethod
    def load(cls, options: RecurrentOptions, feature_size: int) -> "Recurrent":
        if options.glove:
            return cls(options, Glove(options.glove, options.glove_words).vectors(), feature_size)
        notice(f"There is no GloVe file, so word vectors start from those of {options.weights}. GLOVE_FILE names one.")
        checkpoint = PretrainedCheckpoint(options.weights)
        vectors = checkpoint.tensor(f"{bert_prefix(checkpoint)}embeddings.word_embeddings.weight").float()
        return cls(options, vectors * GLOVE_STD / vectors.std(), feature_size)

    @classmethod
    def load_tokenizer(cls, options: RecurrentOptions) -> Tokenizer:
        if options.glove:
            return Glove(options.glove, options.glove_words).tokenizer(options.max_text_length)
        return load_bert_tokenizer(options, read_plain_sizes(PretrainedCheckpoint(options.weights)), UNCASED)

    @property
    def words(self) -> nn.Embedding:
        return self.embeddings

    @abstractmethod
    def reason(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """The summary and the asked words' states [N, 1 + A, H], and the attention on the regions [N, R]."""

    def encode_images(self, images: RegionBatch) -> ImageStates:
        return ImageStates(self.regions(images), images.mask, images)

    def read(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        words, question = self._read_words(texts)
        regions, mask = images.states.index_select(0, texts.image_index), images.mask[texts.image_index]
        context = RefineContext(question, masked_mean(regions, mask), texts, images)
        asked = words.take_along_dim(texts.asked[..., None], dim=1)
        states, attention = self.reason(Scene(words, asked, regions, mask, context, refine))
        return BackboneOutput(
            states[:, 0], states[:, 1:], question, context.image, attention[:, None].expand(-1, states.shape[1], -1)
        )

    def _read_words(self, texts: TextBatch) -> tuple[Tensor, Tensor]:
        """Each token's state [N, T, H], and q [N, H]: the forward pass's last state with the backward pass's first."""
        vectors = self.dropout(self.word_vectors(texts.ids))
        packed = pack_padded_sequence(vectors, texts.mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        with torch.autocast(vectors.device.type, enabled=False):  # Rounding adds up along a recurrence.
            states, (ends, _) = self.lstm(packed)
        words, _ = pad_packed_sequence(states, batch_first=True, total_length=texts.ids.shape[1])
        return words, self.dropout(ends.transpose(0, 1).flatten(1))
