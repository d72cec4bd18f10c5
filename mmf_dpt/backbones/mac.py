"""MAC: each step attends to words, reads the regions, and writes to a memory. Shape letters as in `batches`."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.attention import Site
from mmf_dpt.backbones.processor import Processor
from mmf_dpt.backbones.recurrent import Encoded, Recurrent, RecurrentOptions
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.options import require_range
from mmf_dpt.shipped import default_config_path


@dataclass
class MacOptions(RecurrentOptions):
    """configs/backbones/mac.yaml describes them."""

    steps: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("steps", self.steps, 1)


@register_backbone("mac", default_config_path("backbones/mac"))
class Mac(Recurrent):
    """MAC (Hudson and Manning, 2018). Unlike the published code, it gives padded words no attention."""

    options_class = MacOptions

    def __init__(self, options: MacOptions, processor: Processor, vectors: Tensor, feature_size: int) -> None:
        super().__init__(options, processor, vectors, feature_size)
        size = options.hidden_size
        self.sites = [site for step in range(options.steps) for site in (Site("words", step), Site("regions", step))]
        self.question = _linear(size, size)
        self.knowledge = _linear(size, size)
        self.recall = _linear(size, size)
        self.relate = _linear(size, size)
        self.text = _linear(size, size)
        self.goals = nn.ModuleList(_linear(size, size) for _ in range(options.steps))
        self.word_score = _linear(size, 1, bias=False)
        self.region_score = _linear(size, 1, bias=False)
        # The two halves of one layer on [knowledge * memory; knowledge]. The second is the same at every step.
        self.combine = _linear(size, size)
        self.combine_knowledge = _linear(size, size, bias=False)
        self.write = _linear(2 * size, size)
        self.output = _linear(2 * size, size)
        self.first_memory = nn.Parameter(torch.zeros(size))

    def reason(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """A word at an output position is joined with the last memory as the question is."""
        question = encoded.context.question
        shared_goal = self.question(question).tanh()
        memory = self.first_memory.expand(len(question), -1)
        knowledge = self.knowledge(self.dropout(encoded.regions))
        knowledge_term = self.combine_knowledge(knowledge)
        for step, goal_layer in enumerate(self.goals):
            # The control unit
            goal = goal_layer(shared_goal)
            word_logits = self.word_score(goal[:, None] * encoded.words).squeeze(-1)
            word_attention = encoded.attend(Site("words", step), word_logits, encoded.context.texts.mask, goal)
            control = _weighted_sum(word_attention, encoded.words)
            # The read unit
            recalled = self.recall(self.dropout(memory))[:, None]
            related = self.relate(F.elu(self.combine(knowledge * recalled) + knowledge_term))
            region_logits = self.region_score(self.dropout(F.elu(related * control[:, None]))).squeeze(-1)
            attention = encoded.attend(Site("regions", step), region_logits, encoded.region_mask, control)
            # The write unit
            memory = self.write(torch.cat([memory, _weighted_sum(attention, encoded.regions)], dim=-1))
        texts = self.text(torch.cat([question[:, None], encoded.output_words], dim=1))
        joined = torch.cat([memory[:, None].expand_as(texts), texts], dim=-1)
        return F.elu(self.output(joined)), attention


def _linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight)
    return layer


def _weighted_sum(attention: Tensor, vectors: Tensor) -> Tensor:
    """[N, H], of `attention` [N, S] and `vectors` [N, S, H]."""
    return (attention[:, None] @ vectors.float()).squeeze(1)
