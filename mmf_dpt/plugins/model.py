"""DPT as an MMF model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmf.common.registry import registry
from mmf.models.base_model import BaseModel
from mmf.modules.losses import Losses
from omegaconf import MISSING, DictConfig
from torch import Tensor, nn

from mmf_dpt.backbones import complete_backbone, parse_backbone
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.console import notice
from mmf_dpt.dpt.heads import Inputs, ItmHead, MlmHead, TagMlmHead
from mmf_dpt.dpt.model import Dpt
from mmf_dpt.dpt.pretrained import PretrainedItmHead, PretrainedMlmHead
from mmf_dpt.dpt.prompts import DYNAMIC_TOKENS, FORMS
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.host.checks import require_registered
from mmf_dpt.options import parse_options, require_range, require_section
from mmf_dpt.plugins import checkpoints
from mmf_dpt.plugins.fields import model_inputs
from mmf_dpt.shipped import default_config

TASKS = ("mlm_itm", "mlm", "baseline")
SECTION = "model_config.dpt"

registry.register_transformer_head("dpt_mlm")(MlmHead)
registry.register_transformer_head("dpt_mlm_tags")(TagMlmHead)
registry.register_transformer_head("dpt_itm")(ItmHead)
registry.register_transformer_head("dpt_mlm_pretrained")(PretrainedMlmHead)
registry.register_transformer_head("dpt_itm_pretrained")(PretrainedItmHead)


@dataclass
class ModelOptions:
    task: str = MISSING
    prompt: str = MISSING
    declarer: str = MISSING
    calibration: float = MISSING
    with_cls: bool = MISSING
    candidates: int = MISSING
    training_candidates: int | None = MISSING
    backbone: dict[str, Any] = MISSING
    mlm_head: str = MISSING
    itm_head: str = MISSING
    head_dropout: float = MISSING
    head_lr_factor: float = MISSING
    losses: list[Any] = MISSING
    model: str = "dpt"  # MMF's trainer adds this key.

    def __post_init__(self) -> None:
        require_choice("task", self.task, TASKS)
        require_choice("prompt", self.prompt, FORMS)
        require_range("candidates", self.candidates, 0)
        require_range("training_candidates", self.training_candidates, 1)
        require_range("calibration", self.calibration, 0)
        require_range("head_dropout", self.head_dropout, 0, 1)
        require_range("head_lr_factor", self.head_lr_factor, 0)
        require_registered("mlm_head", self.mlm_head, "transformer_head")
        require_registered("itm_head", self.itm_head, "transformer_head")
        for loss in self.losses:
            require_registered("losses", loss, "loss")


@registry.register_model("dpt")
class DptModel(BaseModel):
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

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        parse_backbone(parse_options(ModelOptions, config.model_config.dpt, SECTION).backbone, f"{SECTION}.backbone")

    def build(self) -> None:
        options, dataset = self.options, registry.get("config").datasets
        self.answers = registry.get(f"{dataset}_answers", no_warning=True)
        if self.answers is None:
            raise UserError(f"The dpt model needs one dataset of mmf-dpt, such as dpt_gqa, and not '{dataset}'.")
        backbone = self._load_backbone(dataset)
        reads_blank, head_class = options.task != "baseline", registry.get_transformer_head_class
        if reads_blank and options.prompt == "dynamic":
            backbone.add_tokens(DYNAMIC_TOKENS)
        inputs: Inputs = ["summary"] if not reads_blank else ["summary", "blank"] if options.with_cls else ["blank"]
        mlm_head = head_class(options.mlm_head)(backbone, self.answers, inputs, options.head_dropout)
        reranks = options.task == "mlm_itm" and options.candidates > 0
        self.dpt = Dpt(
            backbone,
            self.answers,
            mlm_head,
            head_class(options.itm_head)(backbone, options.head_dropout) if reranks else None,
            reads_blank=reads_blank,
            candidates=options.candidates,
            training_candidates=options.training_candidates,
            calibration=options.calibration,
        )

    def _load_backbone(self, dataset: str) -> Backbone:
        backbone_class, options = parse_backbone(self.options.backbone, f"{SECTION}.backbone")
        backbone = backbone_class.load(options, registry.get(f"{dataset}_feature_size"))
        if backbone.detector not in (None, detector := registry.get(f"{dataset}_detector", no_warning=True)):
            notice(
                f"Warning: the weights were pre-trained on features of the detector '{backbone.detector}', but these "
                f"are of '{detector}'. Their width fits, but expect less accuracy. If one detector made both, "
                f"set dataset_config.{dataset}.detector={backbone.detector}."
            )
        return backbone

    @property
    def needs_training(self) -> bool:
        return isinstance(self.dpt.mlm_head, MlmHead) or isinstance(self.dpt.itm_head, ItmHead)

    def init_losses(self) -> None:
        unused = [] if self.dpt.itm_head else ["dpt_itm", {"type": "dpt_itm"}]
        self.losses = Losses([loss for loss in self.options.losses if loss not in unused])

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        output = self.dpt(*model_inputs(batch), draw=batch.get("draw"))
        fields = {"answer": output.answers, "scores": output.scores, "mlm_logits": output.mlm_logits}
        if output.candidates is None:
            return {**fields, "mlm_answer": output.answers}
        reranking = {"candidates": output.candidates, "itm_logits": output.itm_logits}
        return {**fields, "mlm_answer": output.mlm_logits.argmax(1), **reranking}

    def get_optimizer_parameters(self, config: DictConfig) -> list[dict[str, Any]]:
        """Biases and norms get no weight decay, and the heads get their own learning rate."""
        groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
        for name, parameter in self.dpt.named_parameters():
            if parameter.requires_grad:
                groups.setdefault((not name.startswith("backbone."), parameter.ndim < 2), []).append(parameter)
        head_rate = {"lr": config.optimizer.params.lr * self.options.head_lr_factor}
        return [
            {"params": parameters, **(head_rate if in_head else {}), **({"weight_decay": 0.0} if is_vector else {})}
            for (in_head, is_vector), parameters in groups.items()
        ]

    def get_extra_state(self) -> dict[str, Any]:
        return checkpoints.extra_state(self.answers)

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        checkpoints.require_same_answers(self.answers, {checkpoints.EXTRA_STATE: state})

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Any:
        """Strict whatever `strict` says, because MMF always passes False."""
        checkpoints.require_same_answers(self.answers, state)
        checkpoints.require_same_weights(self.state_dict(), state)
        return nn.Module.load_state_dict(self, state)
