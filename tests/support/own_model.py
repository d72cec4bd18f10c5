"""A user's model, for `env.user_dir`. Its text comes after the image, in fields with names of its own."""

import torch
from mmf.common.registry import registry
from mmf.models.base_model import BaseModel
from torch import nn


@registry.register_model("own")
class Own(BaseModel):
    def build(self):
        self.words, self.regions = nn.Embedding(self.config.words, 32), nn.Linear(10, 32)
        self.reader = nn.GRU(32, 32, batch_first=True)
        self.joiner = nn.TransformerEncoderLayer(32, 4, 48, dropout=0.0, batch_first=True)
        self.head, self.unused = nn.Linear(32, 9), nn.Identity()

    def forward(self, batch):
        regions, text = self.regions(batch.image_feature_0), self.reader(self.words(batch.tokens))[0]
        is_region = torch.arange(regions.shape[1], device=regions.device) < batch.image_info_0.max_features[:, None]
        mask = torch.cat([is_region, batch.present.bool()], dim=1)
        return {"scores": self.head(self.joiner(torch.cat([regions, text], dim=1), src_key_padding_mask=~mask)[:, 0])}
