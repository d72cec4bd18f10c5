"""The model's options: the section `model_config.dpt`. configs/models/dpt.yaml describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf

from mmf_dpt.backbones.prompts import FORMS
from mmf_dpt.backbones.registry import complete_backbone, parse_backbone
from mmf_dpt.declarations.registry import DECLARERS, is_registered
from mmf_dpt.dpt.decoder_scorer import ANSWER_SOURCES
from mmf_dpt.dpt.heads import HEADS
from mmf_dpt.dpt.scores import SCORES
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.gap import refinement
from mmf_dpt.gap.priors import BUILT_IN_PRIORS, GRAD_CAM, PRIORS
from mmf_dpt.model.parts import Part
from mmf_dpt.options import parse_options, require_range, require_section
from mmf_dpt.registry import Choice, Registry, type_of
from mmf_dpt.shipped import default_config_path

TASKS = ("mlm_itm", "mlm", "baseline")
SECTION = "model_config.dpt"
MMF_BACKBONE = "mmf"
COMBINERS = ("sum", "fitted")
QUESTION_ENCODER = "fitted_head.question"
WEIGHT = "weight"  # In a score's section, beside its own options.
MEMORY_IS_GONE = (
    "The memory is gone, as it kept training questions in the model and answered unrelated ones from them. "
    "Remove the option `memory` and any call of `remember`. The fitted head replaces it: see CHANGELOG.md."
)


@dataclass
class GapOptions:
    """The section `gap`."""

    prior: str | dict[str, Any]
    grounder: str
    form: str
    gate: str
    steps: int
    attention_epochs: int
    only_attention: bool

    def __post_init__(self) -> None:
        require_choice("prior", type_of(self.prior), (*BUILT_IN_PRIORS, *PRIORS))
        require_choice("form", self.form, refinement.FORMS)
        require_choice("gate", self.gate, ("auto", "single", "step"))
        require_range("steps", self.steps, 1)
        require_range("attention_epochs", self.attention_epochs, 0)
        if self.only_attention:
            require_choice("prior, with only_attention,", type_of(self.prior), ("uniform", "grounder", *PRIORS))


@dataclass
class HeadOptions:
    """The section `fitted_head`."""

    question: str | None
    photos: dict[str, str | None]

    @property
    def sources(self) -> dict[str, str]:
        """Its encoders, by their paths in the model's options. Without any there is no head."""
        named = {QUESTION_ENCODER: self.question} | {
            f"fitted_head.photos.{name}": self.photos[name] for name in sorted(self.photos)
        }
        return {option: source for option, source in named.items() if source}


@dataclass
class ModelOptions:
    """All options of a model. A head or a declarer is a name, or a section with a `type` and options of its own."""

    task: str
    prompt: str
    declarer: str | dict[str, Any]
    calibration: float
    with_cls: bool
    candidates: int
    training_candidates: int | None
    backbone: dict[str, Any]
    gap: GapOptions
    rubi: bool
    mlm_head: str | dict[str, Any]
    itm_head: str | dict[str, Any]
    head_dropout: float
    head_lr_factor: float
    losses: list[Any]
    answer_from: str
    candidate_floor: float
    scores: dict[str, dict[str, Any]]
    init_from: str | None
    combiner: str
    fitted_head: HeadOptions
    memory: float = 0.0  # Only a model that release 2 stored has one.
    model: str = "dpt"  # MMF's trainer adds this key.

    def __post_init__(self) -> None:
        require_choice("task", self.task, TASKS)
        require_choice("prompt", self.prompt, FORMS)
        require_choice("answer_from", self.answer_from, ANSWER_SOURCES)
        require_choice("combiner", self.combiner, COMBINERS)
        if self.has_fitted_head and not self.is_fitted:
            raise UserError(
                "fitted_head needs combiner: fitted, which weighs it. For no head, set fitted_head to null."
            )
        require_range("memory", self.memory, 0, 1)
        require_range("candidates", self.candidates, 0)
        require_range("training_candidates", self.training_candidates, 1)
        require_range("candidate_floor", self.candidate_floor, 0, 1)
        require_range("calibration", self.calibration, 0)
        require_range("head_dropout", self.head_dropout, 0, 1)
        require_range("head_lr_factor", self.head_lr_factor, 0)
        for name, section in self.scores.items():
            require_range(f"scores.{name}.{WEIGHT}", section[WEIGHT], 0)
            if self.is_fitted and section[WEIGHT] != 1:
                raise UserError(f"scores.{name}.{WEIGHT} has no effect, as combiner: fitted finds each score's weight.")
            require_range("candidates, with a score of your own,", self.candidates, 1)

    @property
    def parts(self) -> dict[str, Part[Any]]:
        """Its registered parts but the backbone, by their paths in these options."""
        parts: list[Part[Any]] = [Part(HEADS, self.mlm_head, "mlm_head"), Part(HEADS, self.itm_head, "itm_head")]
        if is_registered(self.declarer):
            parts.append(Part(DECLARERS, self.declarer, "declarer"))
        if self.has_own_prior:
            parts.append(Part(PRIORS, self.gap.prior, "gap.prior"))
        for name, section in self.scores.items():
            options = {key: value for key, value in section.items() if key != WEIGHT}
            parts.append(Part(SCORES, {**options, "type": name}, f"scores.{name}"))
        return {part.path: part for part in parts}

    @property
    def uses_mask(self) -> bool:
        return self.task != "baseline"

    @property
    def reranks(self) -> bool:
        return self.task == "mlm_itm" and self.candidates > 0

    @property
    def writes(self) -> bool:
        """Whether an answer may be in a decoder's own words."""
        return self.answer_from != "list"

    @property
    def is_fitted(self) -> bool:
        """Whether a fitted combiner picks the answer."""
        return self.combiner == "fitted"

    @property
    def has_fitted_head(self) -> bool:
        return bool(self.fitted_head.sources)

    @property
    def uses_grounder(self) -> bool:
        return self.gap.prior == "grounder"

    @property
    def has_own_prior(self) -> bool:
        return type_of(self.gap.prior) in PRIORS

    @property
    def needs_photos(self) -> bool:
        """Whether the backbone reads photos, and not regions."""
        backbone_class, options = parse_backbone(self.backbone)
        return backbone_class.needs_photos(options)

    @property
    def active_losses(self) -> list[Any]:
        """Those of `losses` that this task has outputs for, and its parts'. GAP's first stage has only its own."""
        if self.gap.only_attention:
            return ["dpt_prior"]
        losses = [loss for loss in self.losses if self.reranks or type_of(loss) != "dpt_itm"]
        added = {"dpt_scores": self.scores, "dpt_rubi": self.rubi}
        return [*losses, *(name for name, is_used in added.items() if is_used)]


def part_defaults(section: Mapping[str, Any], path: str = SECTION) -> dict[str, Any]:
    """By dotted key, the section's backbone and each other part that has options, with the defaults of its type."""
    require_section(section, path)
    require_section(section["gap"], f"{path}.gap")
    require_section(section["scores"], f"{path}.scores")
    completed: dict[str, Any] = {"backbone": complete_backbone(section["backbone"], f"{path}.backbone")}
    if section["fitted_head"] is None:
        completed["fitted_head"] = {"question": None, "photos": {}}
    choices: dict[str, tuple[Registry, Choice]] = {key: (HEADS, section[key]) for key in ("mlm_head", "itm_head")}
    if is_registered(section["declarer"]):
        choices["declarer"] = (DECLARERS, section["declarer"])
    if section["gap"]["prior"] and type_of(section["gap"]["prior"]) in PRIORS:
        choices["gap.prior"] = (PRIORS, section["gap"]["prior"])
    for key, (registry, choice) in choices.items():
        part = registry.with_defaults(choice, f"{path}.{key}")
        if len(part) > 1:
            completed[key] = part
    for name, options in section["scores"].items():
        require_choice(f"A score in {path}.scores", name, SCORES)
        require_section(options or {}, f"{path}.scores.{name}")
        score = SCORES.with_defaults({WEIGHT: 1.0, **(options or {}), "type": name}, f"{path}.scores.{name}")
        completed[f"scores.{name}"] = {key: value for key, value in score.items() if key != "type"}
    return completed


def parse_model_options(section: Mapping[str, Any], path: str = SECTION) -> ModelOptions:
    """The checked options in a whole config section."""
    parse_options(GapOptions, section["gap"], f"{path}.gap")  # On its own first, so that an error names `gap`.
    parse_options(HeadOptions, section["fitted_head"], f"{path}.fitted_head")
    options = parse_options(ModelOptions, section, path)
    backbone_class, _ = parse_backbone(options.backbone, f"{path}.backbone")
    for part in options.parts.values():
        part.registry.parse(part.choice, f"{path}.{part.path}")
    if options.gap.prior != "none" and not backbone_class.sites:
        raise UserError(f"GAP refines attention, which the backbone type {options.backbone['type']} does not show.")
    on_photos = {"The fitted head": options.has_fitted_head, "Grad-CAM": type_of(options.gap.prior) == GRAD_CAM}
    for name, is_used in on_photos.items():
        if is_used and not options.needs_photos:
            raise UserError(f"{name} reads photos, which the backbone type {options.backbone['type']} does not.")
    return options


def options_over_defaults(changes: Mapping[str, Any]) -> ModelOptions:
    """The options of configs/models/dpt.yaml, with `changes`."""
    require_section(changes, "options")
    if changes.get("memory"):
        raise UserError(MEMORY_IS_GONE)
    defaults: Any = OmegaConf.load(default_config_path("models/dpt"))
    section: Any = OmegaConf.merge(defaults.model_config.dpt, changes)
    for key, part in part_defaults(section, "options").items():
        OmegaConf.update(section, key, part, merge=False)
    return parse_model_options(section, "options")
