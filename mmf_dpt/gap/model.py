"""GAP on any backbone: gates that mix its attention with a prior. Shape letters as in `backbones.attention`."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.attention import RefineContext, Site, broadcast_over_middle
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.errors import UserError
from mmf_dpt.gap.priors import Priors
from mmf_dpt.gap.refinement import FORMS, NEVER, Gate, divergence, log_prior


class Gap(nn.Module):
    """A gate for each kind of attention that the backbone has, shared by its first `steps` reasoning steps.

    `gate` is "single", "step", or "auto": per step where the backbone has several.
    """

    def __init__(self, backbone: Backbone, form: str, gate: str, steps: int) -> None:
        super().__init__()
        has_steps = any(site.step for site in backbone.sites)
        if gate == "step" and not has_steps:
            raise UserError("The per-step gate needs a backbone that reasons in several steps, such as mac.")
        self.combine = FORMS[form]
        self.steps = steps
        per_step = has_steps and gate != "single"
        kinds = dict.fromkeys(site.over for site in backbone.sites)
        self.gates = nn.ModuleDict({over: Gate(backbone.hidden_size, per_step) for over in kinds})


@dataclass
class Refiner:
    """The `Refine` of one batch. With no `priors` they are uniform.

    In the first stage it `only_measures`: it leaves each attention as it is, and keeps its divergence from the prior.
    """

    gap: Gap
    backbone: Backbone
    priors: Priors | None
    only_measures: bool = False
    divergences: list[Tensor] = field(default_factory=list)

    def __call__(self, site: Site, log_attention: Tensor, mask: Tensor, context: RefineContext) -> Tensor:
        if site.step >= self.gap.steps:
            return log_attention
        dimensions = log_attention.ndim
        with torch.autocast(mask.device.type, enabled=False):
            weights = torch.zeros_like(mask) if self.priors is None else self._weights(self.priors, site, context)
            prior = broadcast_over_middle(log_prior(weights, mask), dimensions)
        if self.only_measures:
            self.divergences.append(divergence(log_attention, prior, context.query_mask))
            return log_attention
        gate = self.gap.gates[site.over](context.image, context.question, context.control)
        refined = self.gap.combine(log_attention, prior, broadcast_over_middle(gate, dimensions))
        return refined.masked_fill(~broadcast_over_middle(mask, dimensions), NEVER)

    @property
    def divergence(self) -> Tensor:
        """The first stage's loss: the mean over the attentions that were measured."""
        return torch.stack(self.divergences).mean()

    def _weights(self, priors: Priors, site: Site, context: RefineContext) -> Tensor:
        """The prior on the site's keys [N, S]. A joint site's are region by region, and then token by token."""
        texts = context.texts
        question = texts.question_index
        if site.over == "words":
            return self.backbone.map_word_prior(priors.words[question], texts)
        boxes = priors.boxes_on(question, context.images.sizes[texts.image_index])
        if site.over == "regions":
            return self.backbone.map_box_prior(priors.regions[question], boxes, texts, context.images)
        by_region = self.backbone.map_box_prior(priors.joint[question], boxes, texts, context.images)
        return self.backbone.map_word_prior(by_region.mT, texts).flatten(1)
