"""UpDn (Anderson et al., 2018): the question attends once to the regions. Shape letters as in `interface`."""

import torch
from torch import Tensor

from mmf_dpt.backbones.interface import Site
from mmf_dpt.backbones.recurrent import Recurrent, RecurrentOptions, Scene, dense, normed


class UpDn(Recurrent):
    def __init__(self, options: RecurrentOptions, vectors: Tensor, feature_size: int) -> None:
        super().__init__(options, vectors, feature_size)
        size = options.hidden_size
        self.region_key, self.question_key, self.region_value, self.text_value = (dense(size, size) for _ in range(4))
        self.score = normed(size, 1, bias=False)

    def reason(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """An asked word is fused with the attended regions as the question is."""
        question = scene.context.question[:, None]
        logits = self.score(self.dropout(self.region_key(scene.regions) * self.question_key(question))).squeeze(-1)
        attention = scene.attend(Site("regions"), logits, scene.region_mask)
        attended = attention[:, None] @ scene.regions.float()
        return self.region_value(attended) * self.text_value(torch.cat([question, scene.asked], dim=1)), attention
