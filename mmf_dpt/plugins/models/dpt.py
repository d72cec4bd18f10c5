"""DPT, GAP and RUBi on one backbone, each a switch, as an MMF model."""

from collections.abc import Mapping
from typing import Any

import torch
from mmf.common.registry import registry
from mmf.models.base_model import BaseModel
from mmf.modules.losses import Losses
from omegaconf import DictConfig
from torch import Tensor, nn

from mmf_dpt.answering.assembly import HEADS, assemble
from mmf_dpt.backbones import complete_backbone, parse_backbone
from mmf_dpt.backbones.interface import Backbone, BackboneOutput, RegionBatch
from mmf_dpt.console import notice
from mmf_dpt.dpt.heads import ClassifierHead, ItmHead, MlmHead
from mmf_dpt.errors import UserError
from mmf_dpt.gap.model import Refiner
from mmf_dpt.options import parse_options, require_section
from mmf_dpt.plugins.datasets.builder import ImageQuestionsBuilder
from mmf_dpt.plugins.datasets.fields import model_inputs, priors_in
from mmf_dpt.plugins.datasets.upstream import register_facts, set_up_for_dpt
from mmf_dpt.plugins.mmf_models.backbone import MmfBackbone
from mmf_dpt.plugins.models.gap_stages import gap_stages
from mmf_dpt.plugins.models.options import SECTION, ModelOptions
from mmf_dpt.shipped import default_config
from mmf_dpt.training import checkpoints

for _name, _head in HEADS.items():
    registry.register_transformer_head(_name)(_head)


@registry.register_model("dpt")
class DptModel(BaseModel):
    earlier_stages = staticmethod(gap_stages)
    only_answers = False  # Our trainer sets it while no loss and no other score is wanted.
    gpu_eval_batch_size = 256  # Questions, when scoring.

    def __init__(self, config: DictConfig) -> None:
        super().__init__(config)
        self.options = parse_options(ModelOptions, config, SECTION)

    @classmethod
    def config_path(cls) -> str:
        return default_config("models/dpt")

    @classmethod
    def add_defaults(cls, config: DictConfig) -> None:
        require_section(config.model_config, "model_config")
        require_section(section := config.model_config.dpt, SECTION)
        section.backbone = complete_backbone(section.backbone, f"{SECTION}.backbone")
        if is_adapted := section.backbone.type == "mmf":
            MmfBackbone.add_defaults(config)
        if not _is_ours(config.datasets):
            set_up_for_dpt(config, keeps_boxes=is_adapted and config.model_config.dpt.backbone.boxes == "pixels")

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        options = parse_options(ModelOptions, config.model_config.dpt, SECTION)
        backbone, settings = parse_backbone(options.backbone, f"{SECTION}.backbone")
        if options.gap_options.prior != "none" and not backbone.sites:
            raise UserError(f"GAP refines attention, which the backbone type {options.backbone['type']} does not show.")
        needs_photos = backbone is not MmfBackbone and backbone.reads_photos(settings)
        if (needs_photos or options.gap_options.prior == "grounder") and not _is_ours(config.datasets):
            lacked = "photos as patches" if needs_photos else "priors"
            raise UserError(f"{config.datasets} loads no {lacked}. The datasets dpt_zoo_* add them to the zoo's files.")

    def build(self) -> None:
        options, dataset = self.options, registry.get("config").datasets
        if not _is_ours(dataset):
            register_facts(dataset)
        self.answers, self.run_config = registry.get(f"{dataset}_answers"), registry.get("config")
        self.features = {key: registry.get(f"{dataset}_{key}", no_warning=True) for key in ("feature_size", "detector")}
        parts = assemble(options, self._load_backbone(dataset), self.answers, registry.get_transformer_head_class)
        self.dpt, self.gap, self.rubi = parts
        self.grounder = registry.get(f"{dataset}_grounder", no_warning=True)

    def _load_backbone(self, dataset: str) -> Backbone:
        backbone_class, options = parse_backbone(self.options.backbone, f"{SECTION}.backbone")
        backbone = backbone_class.load(options, registry.get(f"{dataset}_feature_size"))
        if backbone.detector not in (None, detector := registry.get(f"{dataset}_detector", no_warning=True)):
            notice(
                f"Warning: the weights were pre-trained on features of the detector '{backbone.detector}', but these "
                f"are of '{detector}'. Their width fits, but expect less accuracy. If one detector made both, "
                f"set `detector: {backbone.detector}` in dataset_config.{dataset}."
            )
        return backbone

    @property
    def needs_training(self) -> bool:
        return isinstance(self.dpt.mlm_head, MlmHead | ClassifierHead) or isinstance(self.dpt.itm_head, ItmHead)

    def init_losses(self) -> None:
        unused = [] if self.dpt.itm_head else ["dpt_itm", {"type": "dpt_itm"}]
        losses = [loss for loss in self.options.losses if loss not in unused] + (["dpt_rubi"] if self.rubi else [])
        self.losses = Losses(["dpt_prior"] if self.options.gap_options.only_attention else losses)

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        gap, backbone = self.options.gap_options, self.dpt.backbone
        prompts, images = model_inputs(batch, needs_regions=not isinstance(backbone, MmfBackbone))
        priors = priors_in(batch) if gap.prior == "grounder" else None
        refine = Refiner(self.gap, backbone, priors, gap.only_attention) if self.gap else None
        if refine and gap.only_attention and self.training:
            backbone.read(self.dpt.asking(prompts), backbone.encode_images(images), refine)
            return {"divergence": refine.divergence}

        output = self.dpt(prompts, images, batch.get("draw"), refine, self.only_answers)
        fields = {"answer": output.answers, "scores": output.scores}
        if backbone.sites:
            fields["focus"] = _focus(output.reading, images)
        fields |= {"mlm_logits": output.mlm_logits, "mlm_answer": output.mlm_logits.argmax(1)}
        if output.candidates is not None and output.itm_logits is not None:
            fields |= {"candidates": output.candidates, "itm_logits": output.itm_logits}
        if refine and gap.only_attention:
            fields["divergence"] = refine.divergence
        if self.rubi:
            fields["mlm_logits"], fields["question_logits"] = self.rubi(output.mlm_logits, output.reading.question)
        return fields

    def get_optimizer_parameters(self, config: DictConfig) -> list[dict[str, Any]]:
        """Biases and norms get no weight decay, and the heads get their own learning rate."""
        groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                groups.setdefault((not name.startswith("dpt.backbone."), parameter.ndim < 2), []).append(parameter)
        head_rate = {"lr": config.optimizer.params.lr * self.options.head_lr_factor}
        return [
            {"params": parameters, **(head_rate if in_head else {}), **({"weight_decay": 0.0} if is_vector else {})}
            for (in_head, is_vector), parameters in groups.items()
        ]

    def get_extra_state(self) -> dict[str, Any]:
        return checkpoints.extra_state(self.answers, self.run_config, self.features, self.grounder)

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        checkpoints.require_same_answers(self.answers, {checkpoints.EXTRA_STATE: state})

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Any:
        """Strict whatever `strict` says, because MMF always passes False."""
        checkpoints.require_same_answers(self.answers, state)
        checkpoints.require_same_features(state[checkpoints.EXTRA_STATE].get("features", self.features), self.features)
        checkpoints.require_same_weights(self.state_dict(), state)
        return nn.Module.load_state_dict(self, state)


def _is_ours(dataset: str) -> bool:
    return issubclass(registry.get_builder_class(dataset) or object, ImageQuestionsBuilder)


def _focus(reading: BackboneOutput, images: RegionBatch) -> Tensor:
    """The box [B, 4] that the summary and the blank attend to most, as shares of the image."""
    if not images.mask.shape[1]:
        return images.boxes.new_zeros(len(images.boxes), 4)
    best = reading.attention.sum(1).argmax(1)
    return images.boxes[torch.arange(len(best), device=best.device), best] / images.sizes.repeat(1, 2)
