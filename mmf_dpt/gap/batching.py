"""Phrases as the grounder's input. Shape letters: M phrases, T tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.gap.phrases import Phrase, find_phrases, is_content_word, plain_words
from mmf_dpt.modules.tensors import NO_INDEX, TensorGroup, length_mask, pad_rows


@dataclass(frozen=True)
class PhraseBatch(TensorGroup):
    """The phrases of some texts. Each is `[CLS] phrase [SEP]`, without the rest of its text."""

    ids: Tensor  # [M, T]
    mask: Tensor  # [M, T]
    word_index: Tensor  # [M, T]: which word of the text a token is from; NO_INDEX if that names nothing
    text_index: Tensor  # [M]: which text a phrase is from


def batch_phrases(tokenizer: Tokenizer, texts: Sequence[str], whole: bool = False) -> PhraseBatch:
    """The phrases of questions; or, with `whole`, texts that are each one phrase. One with none gets an empty one."""
    text_index, starts, phrase_words = [], [], []
    for number, text in enumerate(texts):
        words = plain_words(text)
        phrases = [Phrase(0, len(words))] if whole else find_phrases(text)
        for phrase in phrases or [Phrase(0, 0)]:
            text_index.append(number)
            starts.append(phrase.start)
            phrase_words.append(words[phrase.start : phrase.end])

    # A word that was only punctuation is empty now, and must keep its place.
    encodings = tokenizer.encode([" ".join(word or "," for word in words) for words in phrase_words])
    room = tokenizer.max_length - 2
    ids, word_index = [], []
    for start, words, encoding in zip(starts, phrase_words, encodings, strict=True):
        ids.append([tokenizer.cls_id, *encoding.ids[:room], tokenizer.sep_id])
        places = [start + at if whole or is_content_word(words[at]) else NO_INDEX for at in encoding.words[:room]]
        word_index.append([NO_INDEX, *places, NO_INDEX])
    padded = pad_rows(ids)
    mask = length_mask(torch.tensor([len(row) for row in ids]), padded.shape[1])
    return PhraseBatch(padded, mask, pad_rows(word_index, NO_INDEX), torch.tensor(text_index))
