"""The grounder: which regions a phrase's words refer to, learned by telling a question's image from others.

Shape letters: B texts, M phrases, K words of all phrases, W words of a text, U images, R regions, D feature size,
H BERT's hidden size, V words of the vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.checkpoints.bert import UNCASED, Bert, bert_prefix, load_bert_tokenizer, read_plain_sizes
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.interface import NO_INDEX, RegionBatch
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.gap.batching import Phrases, batch_phrases
from mmf_dpt.gap.refinement import NEVER
from mmf_dpt.modules.packing import Packing
from mmf_dpt.options import require_range

LONGEST_PHRASE = 64  # In tokens.


@dataclass
class GrounderOptions:
    """configs/models/dpt_grounder.yaml describes them."""

    weights: str = MISSING
    layers: int | None = MISSING
    vocabulary_size: int = MISSING
    temperature: float = MISSING
    feature_dropout: float = MISSING
    model: str = "dpt_grounder"  # MMF's trainer adds this key.

    def __post_init__(self) -> None:
        require_range("layers", self.layers, 1)
        require_range("vocabulary_size", self.vocabulary_size, 2)
        require_range("temperature", self.temperature, 0.01)
        require_range("feature_dropout", self.feature_dropout, 0, 1)
        self.bert = SingleStreamOptions(self.weights, None, LONGEST_PHRASE, 0.0, True, 0.0, self.layers)

    def load_tokenizer(self) -> Tokenizer:
        return load_bert_tokenizer(self.bert, read_plain_sizes(PretrainedCheckpoint(self.weights)), UNCASED)


@dataclass(frozen=True)
class Words:
    """A word that is in two phrases is here twice, with the vector that each gives it."""

    vectors: Tensor  # [K, H]
    phrase: Tensor  # [K]: which phrase it is from
    text: Tensor  # [K]: which text
    place: Tensor  # [K]: which word of that text it is


def _standardized(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors.float(), vectors.shape[-1:])


class Grounder(nn.Module):
    """Learns one linear map from regions into a frozen BERT's space, where they are compared with words by cosine.

    The words stay as BERT has them, so that a rare one profits from its neighbours. No layer looks across a batch.
    """

    centre: Tensor  # [H]
    vocabulary_vectors: Tensor  # [V, H]

    def __init__(self, options: GrounderOptions, feature_size: int, vocabulary: Sequence[str]) -> None:
        super().__init__()
        checkpoint = PretrainedCheckpoint(options.weights)
        config, prefix = read_plain_sizes(checkpoint), bert_prefix(checkpoint)
        self.options, self.tokenizer = options, options.load_tokenizer()
        self.bert = Bert(config, options.bert).requires_grad_(False)
        checkpoint.load_into(self.bert, self.bert.keys(f"{prefix}embeddings.", f"{prefix}encoder.layer"))
        self.regions = nn.Linear(feature_size, config.hidden_size)
        self.dropout = nn.Dropout1d(options.feature_dropout)  # The same for all regions of an image, to favour none.
        self.set_vocabulary(vocabulary)

    def set_vocabulary(self, words: Sequence[str]) -> None:
        """The words that questions commonly name. Their mean, which says nothing about an image, is the origin."""
        self.vocabulary, device = list(words), self.regions.weight.device
        vectors = _standardized(self.read(batch_phrases(self.tokenizer, words or [""], whole=True).to(device)).vectors)
        self.register_buffer("centre", vectors.sum(0) / max(len(vectors), 1), persistent=False)
        self.register_buffer("vocabulary_vectors", self.embed_words(vectors), persistent=False)

    def embed_words(self, vectors: Tensor) -> Tensor:
        return F.normalize(_standardized(vectors) - self.centre, dim=-1)

    def embed_regions(self, features: Tensor) -> Tensor:
        """Scaled so that the product with a word is their cosine over the temperature."""
        projected = self.regions(self.dropout(_standardized(features).mT).mT)
        return F.normalize(projected.float(), dim=-1) / self.options.temperature

    @torch.no_grad()
    def read(self, phrases: Phrases) -> Words:
        """A word's vector is the sum of its tokens' states."""
        embeddings, packing = self.bert.embeddings, Packing(phrases.mask)
        inputs = embeddings(embeddings.words(phrases.ids), phrases.mask, torch.zeros_like(phrases.ids))
        states = packing.unpack(self.bert.encoder.all_states(packing.pack(inputs), packing)).float()
        phrase, token = (phrases.word_index != NO_INDEX).nonzero(as_tuple=True)
        place = phrases.word_index[phrase, token]
        starts = F.pad((phrase.diff() != 0) | (place.diff() != 0), (1, 0), value=True)[: len(place)]
        vectors = states.new_zeros(int(starts.sum()), states.shape[-1])
        vectors.index_add_(0, starts.cumsum(0) - 1, states[phrase, token])
        return Words(vectors, phrase[starts], phrases.text_index[phrase[starts]], place[starts])

    def loss(self, phrases: Phrases, images: RegionBatch, own_image: Tensor) -> Tensor:
        """InfoNCE: each word picks its text's image, `own_image` [B], out of U distinct ones, by their best regions.

        It is a mean over each text's words and then over the texts, so the slices of a batch add up to the whole.
        """
        words = self.read(phrases)
        queries, keys = self.embed_words(words.vectors), self.embed_regions(images.features)
        with torch.autocast(queries.device.type, enabled=False):
            logits = torch.einsum("kh,urh->kur", queries, keys)
            by_image = logits.masked_fill(~images.mask, NEVER).logsumexp(-1)
            losses = F.cross_entropy(by_image, own_image[words.text], reduction="none")
        return (losses / words.text.bincount(minlength=len(own_image))[words.text]).sum() / len(own_image)

    def ground(self, phrases: Phrases, images: RegionBatch, width: int) -> Tensor:
        """The prior [B, W, R] of text b on image b, with W the `width`. All zero for a text without a phrase.

        A word counts on a region relative to the vocabulary's words there, so a region that suits every word wins none.
        A phrase is one distribution over its words and the regions together, so a word that matches nothing well gets
        little of it. The prior is the mean of the text's phrases.
        """
        words = self.read(phrases)
        queries, keys = self.embed_words(words.vectors), self.embed_regions(images.features)
        with torch.autocast(queries.device.type, enabled=False):
            rivals = F.pad(keys @ self.vocabulary_vectors.T, (0, 1)).logsumexp(-1)  # Padded, as V may be 0.
            logits = torch.einsum("kh,krh->kr", queries, keys[words.text]) - rivals[words.text]
        weights = logits.double().exp() * images.mask[words.text]
        totals = weights.new_zeros(len(phrases.ids)).index_add_(0, words.phrase, weights.sum(1))
        shares = weights / totals[words.phrase, None].clamp(min=torch.finfo(totals.dtype).tiny)
        joint = shares.new_zeros(len(keys), width, keys.shape[1])
        joint.index_put_((words.text, words.place), shares, accumulate=True)
        return (joint / joint.sum((1, 2), keepdim=True).clamp(min=1)).float()
