"""A user's folder: a backbone on a frozen image tower, a head and a declarer, each with defaults of its own."""

from dataclasses import dataclass

import torch
from torch import nn
from transformers import ViTModel

from mmf_dpt import extend

ENCODED = []  # How many photos each call of the tower had.


class VitTower(extend.ImageTower):
    def load(self):
        return ViTModel.from_pretrained(self.source)

    def forward(self, network, photos):
        ENCODED.append(len(photos.pixels))
        states = network(photos.normalized(), interpolate_pos_encoding=True).last_hidden_state[:, 1:]
        side = self.size // network.config.patch_size
        mask = torch.ones_like(states[..., 0], dtype=torch.bool)
        return extend.ImageStates(states, mask, extend.grid_boxes(side, side, photos.sizes), photos.sizes)


@dataclass
class Options:
    weights: str
    tokenizer: str
    image_size: int = 16


@extend.register_backbone("on_tower", defaults={"weights": "", "tokenizer": ""})
class OnTower(extend.Backbone):
    options_class = Options

    def __init__(self, options, processor):
        super().__init__(options, processor, 32)
        self.words = nn.Embedding(processor.tokenizer.size, 32)
        self.project = nn.Linear(32, 32)

    @classmethod
    def load_processor(cls, options):
        tokenizer = extend.Tokenizer.from_pretrained(options.tokenizer, 32)
        return extend.TowerProcessor(tokenizer, VitTower(options.weights, options.image_size))

    @classmethod
    def load(cls, options, processor, feature_size):
        return cls(options, processor)

    @property
    def word_embeddings(self):
        return self.words

    def encode_images(self, images):
        return extend.ImageStates.of_regions(self.project(images.features.float()), images)

    def forward(self, texts, images, refine=None):
        tokens = self.embed_tokens(texts.ids)
        question = extend.masked_mean(tokens, texts.mask)
        outputs = tokens.take_along_dim(texts.output_positions[..., None], dim=1)
        queries = torch.cat([question[:, None], outputs + question[:, None]], dim=1)
        cells, mask = images.for_texts(texts)
        context = extend.RefineContext(question, extend.masked_mean(cells, mask), texts, images)
        attention = extend.refined_softmax(queries @ cells.mT, mask, extend.Site("regions"), context, refine)
        states = queries * (attention @ cells)
        return extend.BackboneOutput(states[:, 0], states[:, 1:], question, context.image, attention)


@extend.register_head("own_head", defaults={"width": 5})
class OwnHead(extend.Head):
    def __init__(self, backbone, answers, inputs, dropout, width):
        super().__init__()
        self.inputs = inputs
        self.layers = nn.Sequential(
            nn.Linear(len(inputs) * backbone.hidden_size, width), nn.Linear(width, len(answers))
        )

    def forward(self, output, texts, images):
        return self.layers(extend.join_inputs(output, self.inputs))


@extend.register_declarer("own_declarer", defaults={"lead": "it is"})
class OwnDeclarer(extend.Declarer):
    def __init__(self, lead):
        self.lead = lead

    def __call__(self, questions):
        return [f"{self.lead} {extend.MASK}." for _ in questions]
