"""A backbone's tokenizer, reduced to what prompts need."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import tokenizers

from mmf_dpt.files.cache import digest
from mmf_dpt.files.hub import find_file, require_file, split_revision


@dataclass(frozen=True)
class Encoding:
    """A text's token ids, and for each the index of its word in `text.split()`."""

    ids: list[int]
    words: list[int]


class Tokenizer:
    """A fast tokenizer of transformers. `max_length` is the longest text that the backbone reads, in tokens."""

    def __init__(self, pretrained: Any, max_length: int) -> None:
        self.max_length = max_length
        self.cls_id: int = pretrained.cls_token_id
        self.sep_id: int = pretrained.sep_token_id
        self.mask_id: int = pretrained.mask_token_id
        self.unk_id: int = pretrained.unk_token_id
        self.pretrained = pretrained
        self._backend = tokenizers.Tokenizer.from_str(pretrained.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()
        self.size: int = self._backend.get_vocab_size()

    @classmethod
    def from_pretrained(cls, source: str, max_length: int) -> "Tokenizer":
        """The tokenizer of a folder or hub model. One that has only a vocabulary is BERT's."""
        from transformers import AutoTokenizer, BertTokenizer

        # Without either, transformers makes up an empty vocabulary.
        require_file(source, "tokenizer.json", "vocab.txt", advice="The backbone's `tokenizer` may name another place.")
        name, revision = split_revision(source)
        if find_file(source, "tokenizer_config.json") and find_file(source, "tokenizer.json"):
            return cls(AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False), max_length)
        vocabulary = BertTokenizer.from_pretrained(name, revision=revision or "main").get_vocab()
        is_cased = any(word.istitle() and word.isascii() for word in vocabulary)
        pretrained = BertTokenizer.from_pretrained(name, revision=revision or "main", do_lower_case=not is_cased)
        return cls(pretrained, max_length)

    @cached_property
    def key(self) -> str:
        """Stands for it in the keys of cached token ids."""
        return digest([self._backend.to_str(), self.max_length])

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        """Tokenize with no special tokens: a "[SEP]" that a user typed is plain text.

        A text that goes on from another starts with a space, which is part of a BPE token.
        """
        self._backend.encode_special_tokens = True  # Set here because pickling for a worker drops it.
        words = [_spaced_words(text) for text in texts]
        encodings = self._backend.encode_batch(words, is_pretokenized=True, add_special_tokens=False)
        return [Encoding(encoding.ids, cast(list[int], encoding.word_ids)) for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`. WordPiece does not keep spaces, so "t - shirt", "$ 5" and "10 : 30" are joined up."""
        text = self._backend.decode(list(ids)).strip()
        if not isinstance(self._backend.model, tokenizers.models.WordPiece):
            return text
        text = re.sub(r"(?<=\w) ([-/']) (?=\w)", r"\1", text)
        text = re.sub(r"(?<=[$€£#]) (?=\d)|(?<=\d) (?=[%°])", "", text)
        return re.sub(r"(?<=\d) ?([.,:]) (?=\d)", r"\1", text)

    def save(self, folder: Path) -> Path:
        """Write it into `folder`, which is returned."""
        self.pretrained.save_pretrained(folder)
        return folder


def _spaced_words(text: str) -> list[str]:
    """The words of `text`, each with the space before it."""
    words = [f" {word}" for word in text.split()]
    if words and not text[0].isspace():
        words[0] = words[0][1:]
    return words
