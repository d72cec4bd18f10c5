"""The grounder: which regions a phrase's words refer to, learned by telling a question's image from others.

Shape letters: B texts, M phrases, K words of all phrases, W words of a text, U images, R regions, D feature size,
H BERT's hidden size, V words of the vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.batches import RegionBatch
from mmf_dpt.backbones.checkpoints.bert import (
    bert_key_map,
    bert_prefix,
    first_layers,
    load_bert_tokenizer,
    read_text_bert_config,
)
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.processor import batch_regions
from mmf_dpt.backbones.registry import load_tower
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError
from mmf_dpt.gap.batching import PhraseBatch, batch_phrases
from mmf_dpt.gap.refinement import NEVER
from mmf_dpt.modules.bert import Bert, BertSettings
from mmf_dpt.modules.packing import Packing
from mmf_dpt.modules.tensors import NO_INDEX, TensorGroup
from mmf_dpt.options import require_range

LONGEST_PHRASE = 64  # In tokens.
MAX_QUESTIONS_FOR_VOCABULARY = 50_000


@dataclass
class GrounderOptions:
    """configs/models/dpt_grounder.yaml describes them."""

    weights: str
    layers: int | None
    vocabulary_size: int
    temperature: float
    feature_dropout: float
    tower: dict[str, Any] | None = None  # What release 1 saved lacks it.
    model: str = "dpt_grounder"  # MMF's trainer adds this key.

    def __post_init__(self) -> None:
        require_range("layers", self.layers, 1)
        require_range("vocabulary_size", self.vocabulary_size, 2)
        require_range("temperature", self.temperature, 0.01)
        require_range("feature_dropout", self.feature_dropout, 0, 1)

    def load_tower(self) -> ImageTower | None:
        """The tower whose patches the grounder reads. None if it reads a detector's regions."""
        if self.tower is None:
            return None
        tower = load_tower(self.tower, f"model_config.{self.model}.tower")
        if tower is None:
            raise UserError(f"The grounder's tower names the backbone type {self.tower['type']}, which has no tower.")
        return tower

    def load_tokenizer(self) -> Tokenizer:
        checkpoint = PretrainedCheckpoint(self.weights)
        return load_bert_tokenizer(checkpoint, read_text_bert_config(checkpoint), None, LONGEST_PHRASE)


@dataclass(frozen=True)
class GrounderBatch(TensorGroup):
    """The phrases of B texts, and the U distinct images that they are about."""

    phrases: PhraseBatch
    images: RegionBatch
    image_index: Tensor  # [B]: which image a text is about

    @classmethod
    def of(
        cls,
        tokenizer: Tokenizer,
        texts: Sequence[str],
        images: Sequence[Regions],
        image_index: Sequence[int],
        whole: bool = False,
    ) -> "GrounderBatch":
        """`texts` are questions or, with `whole`, each one phrase."""
        return cls(batch_phrases(tokenizer, texts, whole), batch_regions(images), torch.tensor(image_index))


@dataclass(frozen=True)
class WordVectors:
    """The words of all phrases. One that is in two phrases is here twice, with the vector that each gives it."""

    vectors: Tensor  # [K, H]
    phrase_index: Tensor  # [K]: which phrase it is from
    text_index: Tensor  # [K]: which text
    word_index: Tensor  # [K]: which word of that text it is


class Grounder(nn.Module):
    """One linear map from regions into a frozen BERT's space, where they are compared with words by cosine.

    The words stay as BERT has them, so that a rare one profits from its neighbours. No layer looks across a batch.
    """

    centre: Tensor  # [H]
    vocabulary_vectors: Tensor  # [V, H]

    def __init__(
        self, options: GrounderOptions, tokenizer: Tokenizer, bert: Bert, feature_size: int, detector: str | None
    ) -> None:
        super().__init__()
        self.options = options
        self.tokenizer = tokenizer
        self.detector = detector
        self.bert = bert.requires_grad_(False)
        self.regions = nn.Linear(feature_size, bert.embeddings.words.embedding_dim)
        self.dropout = nn.Dropout1d(options.feature_dropout)  # The same for all regions of an image, to favour none.

    @classmethod
    def load(
        cls, options: GrounderOptions, feature_size: int, vocabulary: Sequence[str], detector: str | None = None
    ) -> "Grounder":
        """An untrained grounder on the BERT that `options` name, for features of this size and `detector`."""
        checkpoint = PretrainedCheckpoint(options.weights)
        config = read_text_bert_config(checkpoint)
        prefix = bert_prefix(checkpoint)
        bert = Bert(config, BertSettings(first_layers(options.layers, config, options.weights)))
        checkpoint.load_into(bert, bert_key_map(bert, f"{prefix}embeddings.", f"{prefix}encoder.layer"))
        grounder = cls(options, options.load_tokenizer(), bert, feature_size, detector)
        grounder.set_vocabulary(vocabulary)
        return grounder

    @cached_property
    def tower(self) -> ImageTower | None:
        return self.options.load_tower()

    def set_vocabulary(self, words: Sequence[str]) -> None:
        """Set the words that questions commonly name. Their mean, which says nothing about an image, is the origin."""
        self.vocabulary = list(words)
        device = self.regions.weight.device
        phrases = batch_phrases(self.tokenizer, words or [""], whole=True).to(device)
        with torch.autocast(device.type, enabled=False):  # They outlast the precision of whoever first grounds.
            vectors = _standardized(self.encode_words(phrases).vectors)
        self.register_buffer("centre", vectors.sum(0) / max(len(vectors), 1), persistent=False)
        self.register_buffer("vocabulary_vectors", self.embed_words(vectors), persistent=False)

    def embed_words(self, vectors: Tensor) -> Tensor:
        """BERT's word vectors, centred and of unit length."""
        return F.normalize(_standardized(vectors) - self.centre, dim=-1)

    def embed_regions(self, features: Tensor) -> Tensor:
        """Regions in the words' space, scaled so that the product with a word is their cosine over the temperature."""
        dropped = self.dropout(_standardized(features).mT).mT
        return F.normalize(self.regions(dropped).float(), dim=-1) / self.options.temperature

    @torch.no_grad()
    def encode_words(self, phrases: PhraseBatch) -> WordVectors:
        """Each naming word's vector: the sum of its tokens' states."""
        embeddings = self.bert.embeddings
        packing = Packing(phrases.mask)
        inputs = embeddings(embeddings.words(phrases.ids), phrases.mask, torch.zeros_like(phrases.ids))
        states = packing.unpack(self.bert.encoder.all_states(packing.pack(inputs), packing)).float()

        phrase, token = (phrases.word_index != NO_INDEX).nonzero(as_tuple=True)
        word = phrases.word_index[phrase, token]
        differs_from_previous = (phrase.diff() != 0) | (word.diff() != 0)
        starts_word = F.pad(differs_from_previous, (1, 0), value=True)[: len(word)]
        vectors = states.new_zeros(int(starts_word.sum()), states.shape[-1])
        vectors.index_add_(0, starts_word.cumsum(0) - 1, states[phrase, token])
        phrase = phrase[starts_word]
        return WordVectors(vectors, phrase, phrases.text_index[phrase], word[starts_word])

    def forward(self, batch: GrounderBatch) -> Tensor:
        """The InfoNCE loss: each word picks its text's image out of the batch's, by their best regions.

        It is a mean over each text's words and then over the texts, so the slices of a batch add up to the whole.
        """
        words = self.encode_words(batch.phrases)
        queries = self.embed_words(words.vectors)
        keys = self.embed_regions(batch.images.features)
        with torch.autocast(queries.device.type, enabled=False):
            logits = torch.einsum("kh,urh->kur", queries, keys)
            image_logits = logits.masked_fill(~batch.images.mask, NEVER).logsumexp(-1)
            losses = F.cross_entropy(image_logits, batch.image_index[words.text_index], reduction="none")
        texts = len(batch.image_index)
        words_in_text = words.text_index.bincount(minlength=texts)[words.text_index]
        return (losses / words_in_text).sum() / texts

    def ground(self, batch: GrounderBatch, width: int) -> Tensor:
        """Each text's prior [B, W, R] on its image, with W the `width`. All zero for a text without a phrase.

        A word counts on a region relative to the vocabulary's words there, so a region that suits every word wins none.
        A phrase is one distribution over its words and the regions together, so a word that matches nothing well gets
        little of it. The prior is the mean of the text's phrases.
        """
        words = self.encode_words(batch.phrases)
        image = batch.image_index[words.text_index]  # [K]
        queries = self.embed_words(words.vectors)
        keys = self.embed_regions(batch.images.features)
        with torch.autocast(queries.device.type, enabled=False):
            normalizer = F.pad(keys @ self.vocabulary_vectors.T, (0, 1)).logsumexp(-1)  # Padded, as V may be 0.
            logits = torch.einsum("kh,krh->kr", queries, keys[image]) - normalizer[image]
        weights = logits.double().exp() * batch.images.mask[image]
        phrase_totals = weights.new_zeros(len(batch.phrases.ids)).index_add_(0, words.phrase_index, weights.sum(1))
        shares = weights / phrase_totals[words.phrase_index, None].clamp(min=torch.finfo(weights.dtype).tiny)
        joint = shares.new_zeros(len(batch.image_index), width, keys.shape[1])
        joint.index_put_((words.text_index, words.word_index), shares, accumulate=True)
        return (joint / joint.sum((1, 2), keepdim=True).clamp(min=1)).float()


def vocabulary_sample(questions: int) -> range:
    """Which of so many training questions the vocabulary is counted on: evenly spaced ones."""
    return range(0, questions, questions // MAX_QUESTIONS_FOR_VOCABULARY + 1)


def _standardized(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors.float(), vectors.shape[-1:])
