"""Phrases as the grounder's input. Shape letters: M phrases, T tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mmf_dpt.backbones.batching import length_mask, pad_rows
from mmf_dpt.backbones.interface import NO_INDEX
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.gap.phrases import Phrase, find_phrases, names_something, plain_words


@dataclass(frozen=True)
class Phrases:
    """Each is `[CLS] phrase [SEP]`, without the rest of its text."""

    ids: Tensor  # [M, T]
    mask: Tensor  # [M, T]
    word_index: Tensor  # [M, T]: which word of the text a token is from; NO_INDEX if that names nothing
    text_index: Tensor  # [M]: which text a phrase is from

    def to(self, device: torch.device) -> "Phrases":
        return Phrases(**{name: value.to(device) for name, value in vars(self).items()})


def batch_phrases(tokenizer: Tokenizer, texts: Sequence[str], whole: bool = False) -> Phrases:
    """Of questions; or, with `whole`, of texts that are each one phrase. A text with none gets an empty one."""
    found = []
    for number, text in enumerate(texts):
        words = plain_words(text)
        phrases = [Phrase(0, len(words))] if whole else find_phrases(text) or [Phrase(0, 0)]
        found += [(number, phrase.start, words[phrase.start : phrase.end]) for phrase in phrases]
    ids, word_index, room = [], [], tokenizer.max_length - 2
    # An empty word must keep its place.
    encoded = tokenizer.encode([" ".join(word or "," for word in words) for *_, words in found])
    for (_, start, words), pieces in zip(found, encoded, strict=True):
        ids.append([tokenizer.start_id, *pieces.ids[:room], tokenizer.end_id])
        places = [start + at if whole or names_something(words[at]) else NO_INDEX for at in pieces.words[:room]]
        word_index.append([NO_INDEX, *places, NO_INDEX])
    padded, lengths = pad_rows(ids), torch.tensor([len(row) for row in ids])
    owners = torch.tensor([number for number, *_ in found])
    return Phrases(padded, length_mask(lengths, padded.shape[1]), pad_rows(word_index, NO_INDEX), owners)
