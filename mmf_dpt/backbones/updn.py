"""UpDn: the question attends once to the regions. Shape letters as in `batches`."""

import torch
from torch import Tensor

from mmf_dpt.backbones.attention import Site
from mmf_dpt.backbones.processor import Processor
from mmf_dpt.backbones.recurrent import Encoded, Recurrent, RecurrentOptions
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.modules.weight_norm import fc_net, normed_linear
from mmf_dpt.shipped import default_config_path


@register_backbone("updn", default_config_path("backbones/updn"))
class UpDn(Recurrent):
    """Bottom-up and top-down attention (Anderson et al., 2018)."""

    def __init__(self, options: RecurrentOptions, processor: Processor, vectors: Tensor, feature_size: int) -> None:
        super().__init__(options, processor, vectors, feature_size)
        size = options.hidden_size
        self.region_key = fc_net(size, size)
        self.question_key = fc_net(size, size)
        self.region_value = fc_net(size, size)
        self.text_value = fc_net(size, size)
        self.score = normed_linear(size, 1, bias=False)

    def reason(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """A word at an output position is fused with the attended regions as the question is."""
        question = encoded.context.question[:, None]
        joint = self.region_key(encoded.regions) * self.question_key(question)
        logits = self.score(self.dropout(joint)).squeeze(-1)
        attention = encoded.attend(Site("regions"), logits, encoded.region_mask)
        attended = attention[:, None] @ encoded.regions.float()
        texts = torch.cat([question, encoded.output_words], dim=1)
        return self.region_value(attended) * self.text_value(texts), attention
