"""An earlier release's run goes on with its recipe, and with any memory."""

from mmf.common.registry import registry
from omegaconf import MISSING, DictConfig, OmegaConf

from mmf_dpt.backbones.registry import complete_backbone
from mmf_dpt.console import notice_once
from mmf_dpt.errors import UserError
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.model.options import MEMORY_IS_GONE, SECTION
from mmf_dpt.plugins.datasets.origin import starting_model

# What the recipes have changed since they had no fitted combiner.
OF_THE_MODEL = (
    *("combiner", "fitted_head", "backbone.image_size", "backbone.tuned_layers"),
    *("backbone.lora_rank", "backbone.lora_targets", "backbone.lora_alpha"),
)
OF_THE_RUN = ("training.early_stop.enabled", "checkpoint.max_to_keep", "dataset_config.dpt_custom.questions_per_image")


def keep_stored_recipe(config: DictConfig) -> None:
    """Where a shipped config asks for a fitted combiner, and the run's checkpoint has none, take that one's values."""
    checkpoint = starting_model(config) if checkpoint_to_load(config) else None
    configuration = registry.get("configuration", no_warning=True)
    if not (checkpoint and checkpoint.run_config and configuration):
        return
    if checkpoint.options["combiner"] == "fitted" or config.model_config.dpt.combiner != "fitted":
        return
    backbone = complete_backbone(checkpoint.options["backbone"], "The checkpoint's backbone")
    stored = OmegaConf.create(
        {**checkpoint.run_config, "model_config": {"dpt": {**checkpoint.options, "backbone": backbone}}}
    )
    for key in (*(f"{SECTION}.{option}" for option in OF_THE_MODEL), *OF_THE_RUN):
        value = OmegaConf.select(stored, key, default=MISSING)
        if value is not MISSING and not configuration.layers.is_set_by_the_user(key):
            OmegaConf.update(config, key, value, merge=False)
    notice_once(
        "The checkpoint has no fitted combiner, and goes on without. For one, start a run from it with init_from."
    )


def keep_stored_memory(config: DictConfig) -> None:
    """Give the model the memory's share in the run's checkpoint. Without such a checkpoint, refuse the option."""
    checkpoint = starting_model(config) if checkpoint_to_load(config) else None
    section = config.model_config.dpt
    if checkpoint and checkpoint.options.get("memory"):
        section.memory = section.get("memory", checkpoint.options["memory"])
    elif section.get("memory"):
        raise UserError(MEMORY_IS_GONE)
