"""The frozen encoders whose vectors the fitted head reads. Each gives unit vectors, and loads on first use."""

import json
import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.batches import ImageStates, PhotoBatch
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.dpt.fitted_head import Vectors
from mmf_dpt.extraction.models import load_image_model, load_text_model
from mmf_dpt.files.hub import PREPROCESSOR, read_pixel_statistics
from mmf_dpt.files.pins import Pin, copy_source
from mmf_dpt.modules.tensors import grid_boxes, length_mask, masked_mean, pad_rows
from mmf_dpt.sequences import distinct

PHOTO_SIZE = 224
QUESTION_TOKENS = 128
QUESTIONS_AT_A_TIME = 64
WORD_BUCKETS = 256
WORDS_SHARE = 0.2  # Of a question's squared length, beside a sentence encoder's.


class PhotoEncoder(ImageTower):
    """An image model's pooled state: a tower with one state, which covers the photo."""

    def __init__(self, source: str) -> None:
        super().__init__(source, PHOTO_SIZE)
        self.mean, self.std = read_pixel_statistics(source, mean=[0.5] * 3, std=[0.5] * 3)

    def load(self) -> nn.Module:
        return load_image_model(self.source)

    def forward(self, network: Any, photos: PhotoBatch) -> ImageStates:
        has_positions = hasattr(network.config, "patch_size")
        resizing = {"interpolate_pos_encoding": True} if has_positions else {}
        output = network(photos.normalized(self.mean, self.std), **resizing)
        pooled = output.last_hidden_state[:, 0] if output.pooler_output is None else output.pooler_output
        states = F.normalize(pooled.flatten(1).float(), dim=1)[:, None]
        mask = torch.ones_like(states[..., 0], dtype=torch.bool)
        return ImageStates(states, mask, grid_boxes(1, 1, photos.sizes), photos.sizes)

    def export(self, folder: Path) -> Path:
        """Of a model with a text tower too, only the image tower."""
        network: Any = self.load()
        network.save_pretrained(folder)
        (folder / PREPROCESSOR).write_text(json.dumps({"image_mean": self.mean, "image_std": self.std}))
        return folder


def photo_vectors(encoded: Sequence[Regions], image_index: Sequence[int]) -> Vectors:
    """From what a `PhotoEncoder` or its cache gave for some photos. Question n is on photo `image_index[n]`."""
    vectors = np.stack([states.features[0] for states in encoded]).astype(np.float32)
    return Vectors(torch.from_numpy(vectors), torch.tensor(image_index))


class QuestionEncoder:
    """A question's hashed words and pairs of words, beside its mean state by the sentence encoder `source`, if any.

    The encoder knows a rewording. The pairs tell "A left of B" from "B left of A", which it hardly does.
    """

    def __init__(self, source: str | None) -> None:
        self.source = source

    @cached_property
    def key(self) -> list[object]:
        """Stands for it in a cache."""
        return [self.source and Pin.of(self.source, with_checksum=True).version, WORD_BUCKETS, WORDS_SHARE]

    def __call__(self, questions: Sequence[str]) -> Vectors:
        texts, index = distinct(questions, str)
        vectors = F.normalize(torch.from_numpy(np.stack([_hashed_words(text) for text in texts])), dim=1)
        if self.source:
            vectors = torch.cat([sqrt(WORDS_SHARE) * vectors, sqrt(1 - WORDS_SHARE) * self._sentences(texts)], dim=1)
        return Vectors(vectors, torch.tensor(index))

    @cached_property
    def _loaded(self) -> tuple[Tokenizer, nn.Module]:
        with torch.random.fork_rng([]):  # Whether the cache was full must not change what is drawn later.
            network = load_text_model(str(self.source))
        positions = getattr(network.config, "max_position_embeddings", QUESTION_TOKENS)
        return Tokenizer.from_pretrained(str(self.source), min(positions, QUESTION_TOKENS)), network

    @torch.no_grad()
    def _sentences(self, texts: Sequence[str]) -> Tensor:
        tokenizer, network = self._loaded
        room = tokenizer.max_length - 2
        ids = [[tokenizer.cls_id, *encoding.ids[:room], tokenizer.sep_id] for encoding in tokenizer.encode(texts)]
        lengths = torch.tensor([len(each) for each in ids])
        by_length = lengths.argsort(stable=True)
        means = []
        for rows in by_length.split(QUESTIONS_AT_A_TIME):
            padded = pad_rows([ids[row] for row in rows.tolist()])
            mask = length_mask(lengths[rows], padded.shape[1])
            with torch.autocast("cpu", enabled=False):
                means.append(masked_mean(network(padded, attention_mask=mask).last_hidden_state, mask))
        return F.normalize(torch.cat(means)[by_length.argsort()], dim=1)

    def export(self, folder: Path) -> Path:
        copy_source(str(self.source), folder)
        return self._loaded[0].save(folder)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}


def _hashed_words(question: str) -> NDArray[np.float32]:
    """Each word, and each pair of neighbours, adds 1 or -1 to one of a few buckets, which many share."""
    words = re.findall(r"\w+|[^\w\s?.,]", question.casefold())
    pairs = map(" ".join, pairwise(["^", *words, "$"]))
    buckets = np.zeros(WORD_BUCKETS, np.float32)
    for term in (*words, *pairs):
        checksum = zlib.crc32(term.encode())
        buckets[checksum % WORD_BUCKETS] += 1 if checksum >> 31 else -1
    return buckets
