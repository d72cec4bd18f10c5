"""GAP on any backbone. Shape letters as in `backbones.interface`, with P regions that the grounder saw."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.interface import Backbone, RefineContext, Site
from mmf_dpt.errors import UserError
from mmf_dpt.gap.refinement import FORMS, NEVER, Gate, divergence, log_prior


@dataclass(frozen=True)
class Priors:
    """Of B questions, each on its own image. All zeros is a uniform prior."""

    joint: Tensor  # [B, W, P]
    words: Tensor  # [B, W]
    regions: Tensor  # [B, P]
    boxes: Tensor  # [B, P, 4], in pixels


class Gap(nn.Module):
    """A gate for each kind of attention that the backbone has, shared by its first `steps` reasoning steps.

    `gate` is "single", "step", or "auto": per step where the backbone has several.
    """

    def __init__(self, backbone: Backbone, form: str, gate: str, steps: int) -> None:
        super().__init__()
        has_steps = any(site.step for site in backbone.sites)
        if gate == "step" and not has_steps:
            raise UserError("The per-step gate needs a backbone that reasons in several steps, such as mac.")
        self.mix, self.steps, per_step = FORMS[form], steps, has_steps and gate != "single"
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
        shape = (len(mask), *[1] * (log_attention.ndim - 2), -1)  # Heads, rows and glimpses share prior and gate.
        with torch.autocast(mask.device.type, enabled=False):
            weights = torch.zeros_like(mask) if self.priors is None else self._weights(self.priors, site, context)
            prior = log_prior(weights, mask).view(shape)
        if self.only_measures:
            self.divergences.append(divergence(log_attention, prior))
            return log_attention
        gate = self.gap.gates[site.over](context.image, context.question, context.control).view(shape)
        return self.gap.mix(log_attention, prior, gate).masked_fill(~mask.view(shape), NEVER)

    @property
    def divergence(self) -> Tensor:
        """The first stage's loss: the mean over the attentions that were measured."""
        return torch.stack(self.divergences).mean()

    def _weights(self, priors: Priors, site: Site, context: RefineContext) -> Tensor:
        """The prior on the backbone's own places [N, S]. A joint site's are region by region, then token by token."""
        own, backbone = context.texts.image_index, self.backbone
        if site.over == "words":
            return backbone.map_word_prior(priors.words[own], context.texts)
        if site.over == "regions":
            return backbone.map_box_prior(priors.regions, priors.boxes, context.images)[own]
        by_region = backbone.map_box_prior(priors.joint, priors.boxes, context.images)[own]
        return backbone.map_word_prior(by_region.mT, context.texts).flatten(1)
