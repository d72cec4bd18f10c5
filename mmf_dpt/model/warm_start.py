"""`init_from`: a new model that starts from a trained one, and may list more answers."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from torch import Tensor

from mmf_dpt.console import notice
from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.model.module import BACKBONE, VqaModel
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.saving import require_same_pretrained_weights, take_fitted_parts, without_memory
from mmf_dpt.model.untrained import Untrained

# The options that trained weights depend on.
OPTIONS_OF_THE_WEIGHTS = (
    "backbone",
    "task",
    "prompt",
    "declarer",
    "with_cls",
    "mlm_head",
    "itm_head",
    "scores",
    "rubi",
)
GAP_OPTIONS_OF_THE_WEIGHTS = ("prior", "form", "gate", "steps")
# The ends of the keys of a weight-normalized layer's norm and direction.
NORM, DIRECTION = "weight.original0", "weight.original1"


def options_of_the_weights(saved: SavedModel) -> dict[str, Any]:
    """By dotted key, the options that a model needs to take the weights of `saved`."""
    options = saved.pinned_options()
    chosen = {name: options[name] for name in OPTIONS_OF_THE_WEIGHTS}
    chosen |= {f"gap.{name}": options["gap"][name] for name in GAP_OPTIONS_OF_THE_WEIGHTS}
    if saved.fits:
        chosen |= {name: options[name] for name in ("combiner", "fitted_head")}
    if options["gap"]["prior"] not in ("none", "uniform"):
        chosen["gap.attention_epochs"] = 0  # Its attention has had that stage.
    return chosen


def start_from(model: VqaModel, saved: SavedModel) -> None:
    """Load `saved` into a new `model`, whose answers begin with the saved ones. What is new stays untrained."""
    old_count = len(saved.info.answers)
    if list(map(answer_key, model.answers[:old_count])) != list(map(answer_key, saved.info.answers)):
        raise UserError("With init_from, the answer list must begin with the answers of that model, in their order.")
    if not model.backbone.processor.reads_photos:
        regions = model.pipeline.info.regions
        saved.info.regions.require_features(regions.feature_size, regions.detector)
    if saved.pretrained_tensors:
        require_same_pretrained_weights(saved, model)
    if saved.options.get("memory"):
        notice("The memory of init_from is left out.")
        saved = replace(saved, tensors=without_memory(saved.tensors))

    state = model.state_dict()
    _report_other_parts(state, saved)
    for key in state.keys() & saved.tensors.keys():
        state[key] = _grown(key, saved.tensors[key], state[key], (old_count, len(model.answers)))
    for key in state.keys() & saved.tensors.keys():
        if key.endswith(DIRECTION) and state[key].shape != saved.tensors[key].shape:
            norm = key.removesuffix(DIRECTION) + NORM  # New rows must not shrink the old ones.
            state[norm] = state[norm] * state[key].norm() / saved.tensors[key].norm()
    model.load_state_dict(state)
    _inherit_fitted_parts(model, saved)


def _inherit_fitted_parts(model: VqaModel, saved: SavedModel) -> None:
    take_fitted_parts(model, saved)
    model.fits = [replace(fit, is_inherited=True) for fit in model.fits]
    if model.fits and asdict(model.options.fitted_head) != saved.pinned_options()["fitted_head"]:
        notice("The fitted head of init_from is left out, as it reads other encoders.")
        model.fits = []
    is_export = saved.run_config is None
    if model.untrained and is_export and not saved.untrained_weights:  # It has no earlier weights than these.
        model.untrained.take(Untrained(model.dpt).weights)


def _grown(key: str, old: Tensor, new: Tensor, answer_counts: tuple[int, int]) -> Tensor:
    """`new`, with `old` in the places of the old answers."""
    sizes = list(zip(old.shape, new.shape, strict=False))
    if old.ndim != new.ndim or any(pair[0] != pair[1] and pair != answer_counts for pair in sizes):
        raise UserError(f"init_from has {key} of the shape {list(old.shape)}, and this config {list(new.shape)}.")
    grown = new.clone()
    grown[tuple(slice(size) for size in old.shape)] = old
    return grown


def _report_other_parts(state: Mapping[str, Tensor], saved: SavedModel) -> None:
    fresh = [key for key in state if key not in saved.tensors and key not in saved.pretrained_tensors]
    unused = [key for key in saved.tensors if key not in state]
    if of_the_backbone := [key for key in fresh + unused if key.startswith(BACKBONE)]:
        raise UserError(f"init_from and this config differ in their backbones, at {join_names(of_the_backbone, 3)}.")
    if fresh:
        notice(f"init_from lacks these, which start untrained: {join_names(fresh, 3)}.")
    if unused:
        notice(f"This config has no use for these of init_from: {join_names(unused, 3)}.")
