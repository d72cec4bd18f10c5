"""A backbone's tokenizer, reduced to what prompts need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import tokenizers

from mmf_dpt.files.cache import digest


@dataclass(frozen=True)
class Pieces:
    """Token ids, and for each the index of its word in `text.split()`."""

    ids: list[int]
    words: list[int]


class Tokenizer:
    """`max_length` is the longest text, with its start and end tokens, that the backbone reads."""

    def __init__(self, pretrained: Any, max_length: int) -> None:
        self.max_length, self.save = max_length, pretrained.save_pretrained
        self.start_id: int = pretrained.cls_token_id
        self.end_id: int = pretrained.sep_token_id
        self.mask_id: int = pretrained.mask_token_id
        self.unknown_id: int = pretrained.unk_token_id
        self._backend = tokenizers.Tokenizer.from_str(pretrained.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()
        self.size: int = self._backend.get_vocab_size()
        self.key = digest([self._backend.to_str(), max_length])

    def encode(self, texts: Sequence[str]) -> list[Pieces]:
        """Tokenize with no special tokens: a "[SEP]" that a user typed is plain text."""
        self._backend.encode_special_tokens = True  # Set here because pickling for a worker drops it.
        words = [text.split() for text in texts]
        encodings = self._backend.encode_batch(words, is_pretokenized=True, add_special_tokens=False)
        return [Pieces(encoding.ids, cast(list[int], encoding.word_ids)) for encoding in encodings]
