"""GloVe's word vectors, for a backbone that has no pretrained encoder."""

import json
import re
from pathlib import Path

import numpy as np
import tokenizers
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.errors import UserError
from mmf_dpt.files.cache import cached_folder, file_stamps

SPECIAL = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}


class Glove:
    """The first `size` words of a GloVe text file, which lists the commonest first."""

    def __init__(self, source: str, size: int) -> None:
        path = Path(source).expanduser()
        if not path.is_file():
            raise UserError(f"The GloVe file {path} does not exist. Unzip glove.6B.zip, and name glove.6B.300d.txt.")
        self._folder = cached_folder("glove", [file_stamps([path]), size], lambda into: _convert(path, size, into))

    def vectors(self) -> Tensor:
        """The embedding table. Its special tokens start at random, as large as words."""
        words = torch.from_numpy(np.load(self._folder / "vectors.npy"))
        special = torch.randn(len(SPECIAL), words.shape[1]) * words.std()
        return torch.cat([special, words])

    def tokenizer(self, max_length: int) -> Tokenizer:
        """A lower-casing tokenizer of whole words."""
        words = [*SPECIAL.values(), *json.loads((self._folder / "words.json").read_bytes())]
        vocabulary = {word: index for index, word in enumerate(words)}
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
        backend.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=True)
        backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        return Tokenizer(PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL), max_length)


def _convert(path: Path, size: int, folder: Path) -> None:
    """Write the first `size` words of the text file, and their vectors, into the cache's `folder`."""
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                text = line.decode("utf-8-sig").strip("\r\n")
                parts = [part for part in text.split(" ") if part]
                if parts:
                    width = width or len(parts) - 1
                    word, vector = _word_and_vector(parts, width)
                    vectors.setdefault(word, vector)
            except ValueError as error:
                raise UserError(f"Cannot read line {number} of {path} as GloVe's UTF-8 text: {error}") from error
            if len(vectors) == size:
                break
    words = [word for word in vectors if word not in SPECIAL.values()]
    if not words:
        raise UserError(f"{path} holds no word vectors.")
    (folder / "words.json").write_text(json.dumps(words))
    np.save(folder / "vectors.npy", np.stack([vectors[word] for word in words]))


def _word_and_vector(parts: list[str], width: int) -> tuple[str, np.ndarray]:
    """One line's content. A few of GloVe's words hold spaces, such as ". . ."."""
    word = parts[:-width]
    vector = np.array(parts[-width:], np.float32)
    is_too_wide = len(word) > 1 and re.fullmatch(r"-?[\d.]*\d(e-?\d+)?", word[-1])
    if width < 2 or not word or is_too_wide or not np.isfinite(vector).all():
        raise ValueError("each line must be a word and its vector, all of one size")
    return " ".join(word), vector
