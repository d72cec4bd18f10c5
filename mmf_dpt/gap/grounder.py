"""The grounder: which regions a phrase's words refer to, learned by telling a question's image from others.

Shape letters: B texts, M phrases, K words of all phrases, W words of a text, U images, R regions, D feature size,
H BERT's hidden size, E the size of the space that words and regions share.
"""

from dataclasses import dataclass

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.bert import UNCASED, Bert, bert_prefix, load_bert_tokenizer, read_plain_sizes
from mmf_dpt.backbones.encoder import Packing
from mmf_dpt.backbones.interface import NO_INDEX, Images
from mmf_dpt.backbones.options import SingleStreamOptions
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.weights import Published
from mmf_dpt.gap.batching import Phrases
from mmf_dpt.gap.refinement import NEVER
from mmf_dpt.options import require_range

LONGEST_PHRASE = 64  # In tokens.


@dataclass
class GrounderOptions:
    """configs/models/dpt_grounder.yaml describes them."""

    weights: str = MISSING
    layers: int | None = MISSING
    size: int = MISSING
    temperature: float = MISSING
    feature_dropout: float = MISSING
    model: str = "dpt_grounder"  # MMF's trainer adds this key.

    def __post_init__(self) -> None:
        require_range("layers", self.layers, 1)
        require_range("size", self.size, 1)
        require_range("temperature", self.temperature, 1e-3)
        require_range("feature_dropout", self.feature_dropout, 0, 1)
        self.bert = SingleStreamOptions(self.weights, None, LONGEST_PHRASE, 0.0, True, 0.0, self.layers)

    def load_tokenizer(self) -> Tokenizer:
        return load_bert_tokenizer(self.bert, read_plain_sizes(Published(self.weights)), UNCASED)


@dataclass(frozen=True)
class Words:
    """A word that is in two phrases is here twice, with the vector that each gives it."""

    vectors: Tensor  # [K, H]
    phrase: Tensor  # [K]: which phrase it is from
    text: Tensor  # [K]: which text
    place: Tensor  # [K]: which word of that text it is


class Projection(nn.Linear):
    """To unit vectors. Dropout is the same for all regions of an image, so that it does not favour one of them."""

    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__(inputs, outputs)
        self.dropout = nn.Dropout1d(dropout)

    def forward(self, vectors: Tensor) -> Tensor:
        standard = F.layer_norm(vectors.float(), vectors.shape[-1:])
        return F.normalize(super().forward(self.dropout(standard.mT).mT).float(), dim=-1)


class Grounder(nn.Module):
    """Compares a frozen BERT's words with regions by their cosine. No layer looks across a batch."""

    def __init__(self, options: GrounderOptions, feature_size: int) -> None:
        super().__init__()
        published = Published(options.weights)
        config, prefix = read_plain_sizes(published), bert_prefix(published)
        self.options, self.tokenizer = options, options.load_tokenizer()
        self.bert = Bert(config, options.bert).requires_grad_(False)
        published.load_into(self.bert, self.bert.keys(f"{prefix}embeddings.", f"{prefix}encoder.layer"))
        words = Projection(config.hidden_size, options.size, 0.0)
        regions = Projection(feature_size, options.size, options.feature_dropout)
        self.learned = nn.ModuleDict({"words": words, "regions": regions})

    @torch.no_grad()
    def read(self, phrases: Phrases) -> Words:
        """A word's vector is the sum of its tokens' states."""
        embeddings, packing = self.bert.embeddings, Packing(phrases.mask)
        inputs = embeddings(embeddings.words(phrases.ids), phrases.mask, torch.zeros_like(phrases.ids))
        states = packing.unpack(self.bert.encoder.all_states(packing.pack(inputs), packing)).float()
        phrase, token = (phrases.word_index != NO_INDEX).nonzero(as_tuple=True)
        words, word_of_token = torch.stack([phrase, phrases.word_index[phrase, token]]).unique_consecutive(
            return_inverse=True, dim=1
        )
        vectors = states.new_zeros(words.shape[1], states.shape[-1]).index_add_(0, word_of_token, states[phrase, token])
        return Words(vectors, words[0], phrases.text_index[words[0]], words[1])

    def loss(self, phrases: Phrases, images: Images, own_image: Tensor) -> Tensor:
        """InfoNCE: each word picks its text's image, `own_image` [B], out of U distinct ones, by their best regions.

        It is a mean over each text's words and then over the texts, so the slices of a batch add up to the whole.
        """
        words = self.read(phrases)
        queries, keys = self.learned["words"](words.vectors), self.learned["regions"](images.features)
        with torch.autocast(queries.device.type, enabled=False):
            logits = torch.einsum("ke,ure->kur", queries, keys) / self.options.temperature
            by_image = logits.masked_fill(~images.mask, NEVER).logsumexp(-1)
            losses = F.cross_entropy(by_image, own_image[words.text], reduction="none")
        return (losses / words.text.bincount(minlength=len(own_image))[words.text]).sum() / len(own_image)

    def ground(self, phrases: Phrases, images: Images, width: int) -> Tensor:
        """The prior [B, W, R] of text b on image b, with W the `width`. All zero for a text without a phrase.

        A phrase is one distribution over its words and the regions together, so a word that matches nothing well gets
        little of it. The prior is the mean of the text's phrases.
        """
        words = self.read(phrases)
        queries, keys = self.learned["words"](words.vectors), self.learned["regions"](images.features)
        cosines = (queries[:, None] * keys[words.text]).sum(-1)
        weights = (cosines.double() / self.options.temperature).exp() * images.mask[words.text]
        totals = weights.new_zeros(len(phrases.ids)).index_add_(0, words.phrase, weights.sum(1))
        shares = weights / totals[words.phrase, None].clamp(min=torch.finfo(totals.dtype).tiny)
        joint = shares.new_zeros(len(keys), width, keys.shape[1])
        joint.index_put_((words.text, words.place), shares, accumulate=True)
        return (joint / joint.sum((1, 2), keepdim=True).clamp(min=1)).float()
