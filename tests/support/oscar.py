"""The oracle for VinVL: its published structure, on the BERT that Oscar's checkpoints were written with."""

import torch
from pytorch_transformers import modeling_bert as oracle
from torch import nn

from tests.support.tiny import FEATURE_SIZE, SIZES, VOCABULARY, write_vocabulary


class Reference(nn.Module):
    """Its attribute names give Oscar's key layout."""

    def __init__(self, has_norm, match_classes, **sizes):
        super().__init__()
        self.config = oracle.BertConfig(len(VOCABULARY), max_position_embeddings=64, **SIZES | sizes)
        self.config.img_feature_dim = FEATURE_SIZE + 6
        self.config.img_feature_type = "faster_r-cnn"
        size = self.config.hidden_size
        self.bert = oracle.BertModel(self.config)
        self.bert.img_embedding = nn.Linear(FEATURE_SIZE + 6, size)
        if has_norm:
            self.config.use_img_layernorm, self.config.img_layer_norm_eps = 1, 1e-12
            self.bert.LayerNorm = oracle.BertLayerNorm(size, eps=1e-12)
        self.cls = oracle.BertPreTrainingHeads(self.config)
        self.cls.seq_relationship = nn.Linear(size, match_classes)
        self.cls.predictions.decoder.weight = self.bert.embeddings.word_embeddings.weight
        torch.manual_seed(0)
        for parameter in self.parameters():
            parameter.data += torch.randn_like(parameter) * 0.2
        self.eval()

    def forward(self, text, tags, image, text_positions=40, region_positions=8):
        """One example, padded to fixed lengths as the published code pads it. Returns all states."""
        ids, padding = text + tags, [0] * (text_positions - len(text) - len(tags))
        segments = [0] * len(text) + [1] * len(tags) + padding
        tokens = self.bert.embeddings(torch.tensor([ids + padding]), token_type_ids=torch.tensor([segments]))
        rows = torch.zeros(region_positions, FEATURE_SIZE + 6)
        for row, features, (x1, y1, x2, y2) in zip(rows, image.features, image.boxes, strict=False):
            w, h = image.width, image.height
            row[:] = torch.tensor([*map(float, features), x1 / w, y1 / h, x2 / w, y2 / h, (x2 - x1) / w, (y2 - y1) / h])
        regions = getattr(self.bert, "LayerNorm", nn.Identity())(self.bert.img_embedding(rows[None]))
        real = [1] * len(ids) + padding + [int(n < len(image.features)) for n in range(region_positions)]
        bias = (1.0 - torch.tensor(real))[None, None, None] * -10000
        return self.bert.encoder(torch.cat([tokens, regions], 1), bias, [None] * self.config.num_hidden_layers)[0]

    def save(self, folder):
        write_vocabulary(folder)
        (folder / "config.json").write_text(self.config.to_json_string())
        torch.save(self.state_dict(), folder / "pytorch_model.bin")
        return folder
