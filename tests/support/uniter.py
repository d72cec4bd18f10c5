"""The oracle for UNITER, from its paper's equations, one example at a time. Its attribute names give UNITER's keys."""

import torch
from pytorch_transformers import modeling_bert as oracle
from torch import nn

from tests.support.published import shaken
from tests.support.tiny import FEATURE_SIZE, VOCABULARY

CASED_VOCABULARY = [*VOCABULARY, "What", "Answer", "Is"]
SIZE = 128  # Two heads of the published width.


class Reference(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.config = oracle.BertConfig(len(CASED_VOCABULARY), SIZE, 2, 2, 48, max_position_embeddings=64)
        self.uniter, self.cls = oracle.BertModel(self.config), oracle.BertOnlyMLMHead(self.config)
        norms = {name: nn.LayerNorm(SIZE, 1e-12) for name in ("img_layer_norm", "pos_layer_norm", "LayerNorm")}
        linears = {"img_linear": nn.Linear(FEATURE_SIZE, SIZE), "pos_linear": nn.Linear(7, SIZE)}
        self.uniter.img_embeddings = nn.ModuleDict(
            {**norms, **linears, "mask_embedding": nn.Embedding(2, FEATURE_SIZE)}
        )
        self.itm_output = nn.Linear(SIZE, 2)
        self.cls.predictions.decoder.weight = self.uniter.embeddings.word_embeddings.weight
        shaken(self)

    def forward(self, ids, image):
        """The states of all tokens and regions."""
        layers, places = self.uniter.img_embeddings, []
        for x1, y1, x2, y2 in (image.boxes / ([image.width, image.height] * 2)).tolist():
            places.append([x1, y1, x2, y2, x2 - x1, y2 - y1, (x2 - x1) * (y2 - y1)])
        looks = layers.img_layer_norm(layers.img_linear(torch.tensor(image.features).float()))
        places = layers.pos_layer_norm(layers.pos_linear(torch.tensor(places)))
        regions = layers.LayerNorm(looks + places + self.uniter.embeddings.token_type_embeddings.weight[1])
        inputs = torch.cat([self.uniter.embeddings(torch.tensor([ids])), regions[None]], dim=1)
        return self.uniter.encoder(inputs, 0, [None] * 2)[0]

    def save(self, folder):
        """As a folder like the hub's, and in it as the bare file of an old torch that is published."""
        folder.mkdir()
        (folder / "vocab.txt").write_text("\n".join(CASED_VOCABULARY) + "\n")
        (folder / "config.json").write_text(self.config.to_json_string())
        for name in ("pytorch_model.bin", "uniter-base.pt"):
            torch.save(self.state_dict(), folder / name, _use_new_zipfile_serialization=False)
        return folder
