"""The defaults that a run's model brings. An MMF model has the same ones with DPT as without."""

from typing import Any

from mmf.common.registry import registry
from omegaconf import DictConfig, OmegaConf

from mmf_dpt.mmf_compat.yaml_files import load_yaml
from mmf_dpt.model.options import MMF_BACKBONE, SECTION
from mmf_dpt.shipped import with_defaults

OUR_MODELS = ("dpt", "dpt_t5", "dpt_grounder")
# On these datasets of MMF's, as on ours, any model gets our trainer unless its config names another.
QUESTION_DATASETS = ("vqa2", "vqa2_train_val", "vizwiz", "gqa")
# The sections of configs/models/dpt.yaml that say what DPT is. The others say how the paper trains it.
METHOD_SECTIONS = ("model_config", "sweep")
OUR_TRAINER = {"training": {"trainer": "dpt", "precision": "fp32"}}
VQA_LOSSES = [{"type": "logit_bce"}]


def is_our_dataset(name: str) -> bool:
    """Whether `name` is one of the datasets dpt_* of questions on images, or a user's subclass of one."""
    return getattr(registry.get_builder_class(name), "feeds_any_model", False)


def default_configs(model: str, datasets: str, given: DictConfig) -> tuple[DictConfig, DictConfig]:
    """The two layers under the user's config, `given`: our defaults, and then those of a model that is not ours."""
    other_model = _wrapped_model(given) if model == "dpt" else model
    if other_model is None or other_model in OUR_MODELS:
        return _defaults_of(model), OmegaConf.create()
    theirs = _defaults_of(other_model)
    on_our_dataset = is_our_dataset(datasets)
    if model != "dpt" and not on_our_dataset and datasets not in QUESTION_DATASETS:
        return OmegaConf.create(), theirs

    recipe = _defaults_of("dpt")
    method = {name: recipe.pop(name) for name in METHOD_SECTIONS}
    # MMF cannot train without one, so a config that names an optimizer is whole, and our recipe stays out of it.
    is_whole = any(OmegaConf.select(config, "optimizer.type") for config in (theirs, given))
    ours = OmegaConf.create(OUR_TRAINER) if is_whole else recipe
    if OmegaConf.select(given, SECTION) is not None:
        ours.merge_with(method, _adapter_defaults(other_model))
    if model != "dpt" and on_our_dataset:
        _make_classifier(theirs, model)
    return ours, theirs


def _wrapped_model(given: DictConfig) -> str | None:
    """The registered MMF model that is DPT's backbone, if one is."""
    kind, name = (OmegaConf.select(given, f"{SECTION}.backbone.{key}") for key in ("type", "model"))
    return name if kind == MMF_BACKBONE and registry.get_model_class(str(name)) else None


def _defaults_of(model: str) -> DictConfig:
    path = registry.get_model_class(model).config_path()
    return load_yaml(path) if path else OmegaConf.create()


def _adapter_defaults(model: str) -> dict[str, Any]:
    """The backbone's options, which also describe the plain model's inputs, and a sweep of the two."""
    backbone = with_defaults("backbones/mmf", {"type": MMF_BACKBONE})
    sweep = {"variants": ["without_dpt", "dpt"], "changes": {"without_dpt": {"model": model}}}
    return {"model_config": {"dpt": {"backbone": backbone}}, "sweep": sweep}


def _make_classifier(defaults: DictConfig, model: str) -> None:
    """MMF's BERT models default to their pre-training heads, and most models to no loss."""
    section = OmegaConf.select(defaults, f"model_config.{model}")
    if section is None:
        OmegaConf.update(defaults, f"model_config.{model}", {"losses": VQA_LOSSES})
        return
    if "training_head_type" in section:
        section.training_head_type = "classification"
    if "losses" not in section and not OmegaConf.is_dict(section.get("heads")):
        section.losses = VQA_LOSSES
