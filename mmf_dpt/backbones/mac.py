"""MAC (Hudson and Manning, 2018): each step attends to words, reads the regions, and writes to a memory.

Shape letters as in `interface`. Unlike the published code, it gives padded words no attention.
"""

from dataclasses import dataclass

import torch
from omegaconf import MISSING
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.interface import Site
from mmf_dpt.backbones.recurrent import Recurrent, RecurrentOptions, Scene
from mmf_dpt.options import require_range


@dataclass
class MacOptions(RecurrentOptions):
    steps: int = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("steps", self.steps, 1)


def _linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight)
    return layer


class Mac(Recurrent):
    options_class = MacOptions

    def __init__(self, options: MacOptions, vectors: Tensor, feature_size: int) -> None:
        super().__init__(options, vectors, feature_size)
        size = options.hidden_size
        self.sites = [site for step in range(options.steps) for site in (Site("words", step), Site("regions", step))]
        self.question, self.knowledge, self.recall, self.relate, self.text = (_linear(size, size) for _ in range(5))
        self.goals = nn.ModuleList(_linear(size, size) for _ in range(options.steps))
        self.word_score, self.region_score = (_linear(size, 1, bias=False) for _ in range(2))
        # The two halves of one layer on [knowledge * memory; knowledge]. The second is the same at every step.
        self.combine, self.combine_knowledge = _linear(size, size), _linear(size, size, bias=False)
        self.write, self.output = (_linear(2 * size, size) for _ in range(2))
        self.first_memory = nn.Parameter(torch.zeros(size))

    def reason(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """An asked word is joined with the last memory as the question is. The attention is the last step's."""
        question, word_mask = scene.context.question, scene.context.texts.mask
        shared_goal, memory = self.question(question).tanh(), self.first_memory.expand(len(question), -1)
        knowledge = self.knowledge(self.dropout(scene.regions))
        unchanging = self.combine_knowledge(knowledge)
        for step, goal_of in enumerate(self.goals):
            goal = goal_of(shared_goal)
            logits = self.word_score(goal[:, None] * scene.words).squeeze(-1)
            control = _gather(scene.attend(Site("words", step), logits, word_mask, goal), scene.words)
            related = self.relate(
                F.elu(self.combine(knowledge * self.recall(self.dropout(memory))[:, None]) + unchanging)
            )
            logits = self.region_score(self.dropout(F.elu(related * control[:, None]))).squeeze(-1)
            attention = scene.attend(Site("regions", step), logits, scene.region_mask, control)
            memory = self.write(torch.cat([memory, _gather(attention, scene.regions)], dim=-1))
        texts = self.text(torch.cat([question[:, None], scene.asked], dim=1))
        return F.elu(self.output(torch.cat([memory[:, None].expand_as(texts), texts], dim=-1))), attention


def _gather(attention: Tensor, vectors: Tensor) -> Tensor:
    return (attention[:, None] @ vectors.float()).squeeze(1)
