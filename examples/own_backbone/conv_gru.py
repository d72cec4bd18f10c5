"""A backbone from outside the package: a GRU's states attend to the cells of a small CNN.

Shape letters: B images, R cells of an image, N texts, T tokens, A output positions, H hidden size.
"""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from mmf_dpt.extend import (
    Backbone,
    BackboneOutput,
    ImageStates,
    PhotoBatch,
    PhotoProcessor,
    Processor,
    Refine,
    RefineContext,
    Site,
    TextBatch,
    Tokenizer,
    grid_boxes,
    masked_mean,
    refined_softmax,
    register_backbone,
)


@dataclass
class ConvGruOptions:
    """conv_gru.yaml has their defaults."""

    tokenizer: str
    max_text_length: int
    image_size: int
    hidden_size: int


@register_backbone("conv_gru", defaults=Path(__file__).with_suffix(".yaml"))
class ConvGru(Backbone[ConvGruOptions, PhotoBatch]):
    """Reads photos, and starts from random weights."""

    options_class = ConvGruOptions

    def __init__(self, options: ConvGruOptions, processor: Processor) -> None:
        super().__init__(options, processor, options.hidden_size)
        size = options.hidden_size
        self.cnn = nn.Sequential()
        for inputs, outputs in pairwise([3, 16, 32, 64, size]):
            convolution = nn.Conv2d(inputs, outputs, kernel_size=3, stride=2, padding=1)
            self.cnn.extend([convolution, nn.GroupNorm(1, outputs), nn.ReLU()])
        self.embeddings = nn.Embedding(processor.tokenizer.size, size)
        self.gru = nn.GRU(size, size // 2, batch_first=True, bidirectional=True)
        self.query = nn.Linear(size, size)
        self.value = nn.Linear(size, size)

    @classmethod
    def load_processor(cls, options: ConvGruOptions) -> Processor:
        tokenizer = Tokenizer.from_pretrained(options.tokenizer, options.max_text_length)
        return PhotoProcessor(tokenizer, options.image_size)

    @classmethod
    def load(cls, options: ConvGruOptions, processor: Processor, feature_size: int) -> "ConvGru":
        return cls(options, processor)

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.embeddings

    def encode_images(self, images: PhotoBatch) -> ImageStates:
        """Each image once, for all its questions and candidates."""
        grid = self.cnn(images.normalized())  # [B, H, rows, columns]
        states = grid.flatten(2).mT
        mask = torch.ones(states.shape[:2], dtype=torch.bool, device=states.device)
        boxes = grid_boxes(grid.shape[2], grid.shape[3], images.sizes)
        return ImageStates(states, mask, boxes, images.sizes)

    def forward(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        tokens = self._encode_text(texts)  # [N, T, H]
        question = masked_mean(tokens, texts.mask)
        at_outputs = tokens.take_along_dim(texts.output_positions[..., None], dim=1)
        queries = torch.cat([question[:, None], at_outputs], dim=1)  # [N, 1 + A, H]

        cells, cell_mask = images.for_texts(texts)
        image = masked_mean(cells, cell_mask)
        logits = self.query(queries) @ cells.mT / self.hidden_size**0.5
        # Going through `refined_softmax` is all that GAP needs of a backbone.
        context = RefineContext(question, image, texts, images)
        attention = refined_softmax(logits, cell_mask, Site("regions"), context, refine)

        states = queries * (1 + self.value(attention @ cells.float()))
        return BackboneOutput(states[:, 0], states[:, 1:], question, image, attention)

    def _encode_text(self, texts: TextBatch) -> torch.Tensor:
        lengths = texts.mask.sum(1).cpu()
        packed = pack_padded_sequence(self.embed_tokens(texts.ids), lengths, batch_first=True, enforce_sorted=False)
        with torch.autocast(texts.ids.device.type, enabled=False):
            states, _ = self.gru(packed)
        return pad_packed_sequence(states, batch_first=True, total_length=texts.ids.shape[1])[0]
