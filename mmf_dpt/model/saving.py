"""From a model to its saved form, and back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike, fspath
from pathlib import Path

import torch
from torch import Tensor
from transformers.utils import logging as transformers_logging

from mmf_dpt import console
from mmf_dpt.backbones.checkpoints.bert import export_shapes
from mmf_dpt.backbones.checkpoints.pretrained import require_fit
from mmf_dpt.data.questions.record import NOTHING
from mmf_dpt.declarations.registry import RULES, is_t5
from mmf_dpt.errors import UserError, join_names, require_choice
from mmf_dpt.extraction.extractors import Extractor
from mmf_dpt.files.atomic import new_folder
from mmf_dpt.files.pins import Pin, weights_checksum
from mmf_dpt.model.build import assemble
from mmf_dpt.model.card import LIBRARY, answerer_lines, write_card
from mmf_dpt.model.confidence import Confidence
from mmf_dpt.model.module import BACKBONE, MEMORY, VqaModel
from mmf_dpt.model.options import MMF_BACKBONE, SECTION, parse_model_options
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.saved import EXTRACTOR_FOLDER, GROUNDER_FOLDER, HEADER, SavedModel, fetch_export, place_of
from mmf_dpt.model.saved_grounder import SavedGrounder
from mmf_dpt.model.user_code import find_user_code
from mmf_dpt.modules.precision import Precision, choose_device

WEIGHTS = "backbone.weights"
# By their keys in a dataset's `processors`. A model can do without MMF only if it has these, and no subclass of one.
TEXT_PROCESSORS = {"declarer": "dpt_declarer", "prompt": "dpt_prompt", "text_processor": "dpt_text"}


def load_model(path: str | PathLike[str], device: str | torch.device = "cpu", *, trust_code: bool = False) -> VqaModel:
    """The model in an export, here or on the hub, in a finished run's folder or in a checkpoint, in evaluation mode.

    One with parts of its own needs `trust_code`, which lets their code run.
    """
    device = choose_device(device)
    saved = SavedModel.read(fetch_export(fspath(path)) or Path(path).expanduser())
    dtype = Precision(saved.precision, device).dtype if device.type == "cuda" else torch.float32
    return restore(saved, trust_code, dtype=dtype).to(device)


def restore(
    saved: SavedModel, trust_code: bool, maps_weights: bool = False, dtype: torch.dtype = torch.float32
) -> VqaModel:
    """The model that was `saved`, on the CPU and in evaluation mode, to be run in `dtype`.

    With `maps_weights` it takes the file's mapped tensors and copies none. That unties tied ones, so it must not train.
    """
    if part := part_that_needs_mmf(saved):
        raise UserError(f"The model has {part} that only MMF builds. mmf_predict answers with it.")
    return rebuild(saved, trust_code, maps_weights, dtype)


def rebuild(
    saved: SavedModel, trust_code: bool, maps_weights: bool = False, dtype: torch.dtype = torch.float32
) -> VqaModel:
    """As `restore`, for a caller that can supply what only MMF builds."""
    for code in saved.code:
        code.register(saved.folder, trust_code)
    transformers_logging.set_verbosity_error()
    with console.silenced(), torch.random.fork_rng([]):  # Its notices are about starting to train.
        model = assemble(InputPipeline(parse_model_options(saved.pinned_options()), saved.info, dtype=dtype))
    model.load_state_dict(complete_tensors(saved, model), assign=maps_weights)
    take_fitted_parts(model, saved)
    return model.eval()


def take_fitted_parts(model: VqaModel, saved: SavedModel) -> None:
    """Give `model` what is `saved` beside its weights."""
    model.confidence = saved.confidence
    model.fits = list(saved.fits) if model.options.is_fitted else []
    if model.untrained:
        model.is_tuned = saved.is_tuned
        model.untrained.take(saved.untrained_weights)


def part_that_needs_mmf(saved: SavedModel) -> str | None:
    """What keeps the model from being built without MMF, if anything does."""
    if saved.options["backbone"]["type"] == MMF_BACKBONE:
        return "a backbone"
    if saved.run_config:
        processors = saved.run_config["dataset_config"][saved.run_config["datasets"]].get("processors", {})
        types = {processors[key]["type"] for key in TEXT_PROCESSORS if key in processors}
        if types - set(TEXT_PROCESSORS.values()):
            return "processors"
    return None


def complete_tensors(saved: SavedModel, model: VqaModel) -> dict[str, Tensor]:
    """The whole state dict for `model`: the saved tensors, and its own for those that were left out.

    It is strict, as MMF loads checkpoints loosely, and a missing head would go unnoticed.
    """
    if model.dpt.memory:
        model.dpt.memory.make_room(saved.tensors, MEMORY)
    state = model.state_dict()
    left_out = {key: state[key] for key in saved.pretrained_tensors if key in state}
    tensors = {**left_out, **saved.tensors}
    require_fit(state, tensors, "the checkpoint")
    if unused := [key for key in tensors if key not in state]:
        raise UserError(f"The checkpoint has weights that this config's model lacks: {join_names(unused)}.")
    return tensors


def frozen_pretrained_tensors(model: VqaModel) -> set[str]:
    """The keys that a checkpoint of a newly built `model` need not hold."""
    if not model.backbone.frozen_are_pretrained:
        return set()
    parameters = model.backbone.named_parameters(remove_duplicate=False)
    return {BACKBONE + name for name, parameter in parameters if not parameter.requires_grad}


def pin_sources(model: VqaModel, pretrained_tensors: Collection[str]) -> dict[str, Pin]:
    """What the model's source options name right now. Weights that a checkpoint will not hold get a checksum."""
    relies_on_weights = bool(pretrained_tensors or model.backbone.processor.tower)
    sources = {f"backbone.{name}": source for name, source in model.backbone.sources().items()}
    pins = {option: Pin.of(source, option == WEIGHTS and relies_on_weights) for option, source in sources.items()}
    return pins | {source.option: source.pin for source in model.pipeline.sources}


def require_same_pretrained_weights(saved: SavedModel, model: VqaModel) -> None:
    """Refuse a `model` that was built from other weights than those that the checkpoint relies on and does not hold."""
    pin = saved.sources.get(WEIGHTS)
    if pin and (saved.pretrained_tensors or model.backbone.processor.tower):
        pin.require_unchanged(model.backbone.sources()["weights"], f"{SECTION}.{WEIGHTS}")
    for source in model.pipeline.sources:
        pin = saved.sources.get(source.option)
        is_replaced = source.is_replaceable and source.location != saved.options[source.option]
        if pin and pin.version and not is_replaced:
            pin.require_unchanged(source.location, f"{SECTION}.{source.option}")


def save_model(
    model: VqaModel, folder: str | PathLike[str], precision: str = "fp32", *, results: Sequence[str] = ()
) -> None:
    """Write `model` as an export: a folder that `Answerer` and `load_model` open with no other file.

    It answers in `precision`: fp32, bf16, fp16 or auto. Its card states the `results`.
    The folder appears whole, and replaces nothing.
    """
    require_choice("precision", precision, ("auto", "fp32", "bf16", "fp16"))
    with new_folder(Path(folder).expanduser(), last=HEADER) as unfinished:
        saved = _gather(model, unfinished, precision)
        saved.write_export(unfinished)
        takes_photos = model.pipeline.processor.reads_photos or (unfinished / EXTRACTOR_FOLDER).is_dir()
        # After the checksums, as its owner may edit it.
        write_card(unfinished, model, LIBRARY, answerer_lines(takes_photos, bool(saved.code)), results)
        if saved.code:
            _require_loadable(unfinished)


def _require_loadable(export: Path) -> None:
    """A part of the user's may read a file that the export has left behind."""
    try:
        model = restore(SavedModel.read(export), trust_code=False)
        if tower := model.pipeline.processor.tower:
            tower.load()
    except (UserError, OSError) as error:
        raise UserError(
            f"The export would not load: {error}\nIt takes only a model's usual files from a folder of weights. "
            "For others, override your part's `export`."
        ) from error


def _gather(model: VqaModel, folder: Path, precision: str) -> SavedModel:
    """Copy all that the model is built from into `folder`. Returns the model, with options that name the copies."""
    options = asdict(model.options)
    options["gap"]["grounder"] = GROUNDER_FOLDER
    options["init_from"] = None
    sources = {}
    left_out = frozen_pretrained_tensors(model) if model.backbone.export_has_weights else set()
    for name, path in model.backbone.export(folder / "backbone").items():
        options["backbone"][name] = path.relative_to(folder).as_posix() if path else None
        if path:
            checksum = weights_checksum(path) if left_out else None
            sources[f"backbone.{name}"] = Pin(path=options["backbone"][name], sha256=checksum)
    # A T5 that the prompt does not use is left out. One that it uses is a source, which the loop below puts back.
    if is_t5(model.options.declarer):
        options["declarer"] = RULES
    for source in model.pipeline.sources:
        copy = source.export(folder / (source.place or f"parts/{source.option}"))
        section, key = place_of(source.option, options)
        section[key] = copy.relative_to(folder).as_posix()
        sources[source.option] = Pin(path=section[key], sha256=weights_checksum(copy))
    info = model.pipeline.info
    if extractor := Extractor.from_name(info.detector, info.extractor_copy):
        try:
            extractor.export(folder / EXTRACTOR_FOLDER)
        except UserError as error:
            console.notice(f"The export lacks its extractor, and needs that to answer on photos. {error}")
    elif info.grounder and model.backbone.processor.reads_photos and not model.pipeline.grounder_tower:
        console.notice(
            "`ask` and `Answerer` cannot use this export: the backbone reads a photo, and the grounder features that "
            "cannot be made from one here. Give both to `load_model`'s model, as an Example's image and "
            "grounder_regions, or train with a grounder on patches."
        )
    if info.grounder:
        if not info.scales_boxes:
            console.notice(
                "The export lists the words of the grounder's training questions. A new run's lists no rare one."
            )
        info = replace(info, grounder=_whole_grounder(model.pipeline, folder, options["backbone"].get("weights")))
    code = [entry.export(folder, "code") for entry in find_user_code(model.options)]
    tensors = {key: value for key, value in without_memory(model.state_dict()).items() if key not in left_out}
    confidence = model.confidence
    if options.pop("memory"):
        confidence = Confidence()
        console.notice(
            "The export leaves out the model's memory, from which its training questions could be read. "
            "So its answers may differ from the run's, and its confidence is uncalibrated."
        )
    info = replace(info, inherited=NOTHING)  # Only resuming needs it.
    saved = SavedModel(options, info, tensors, precision, sources, sorted(left_out), code, confidence)
    untrained_weights = model.untrained.weights if model.untrained else {}
    return replace(saved, fits=model.fits, is_tuned=model.is_tuned, untrained_weights=untrained_weights)


def without_memory(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in tensors.items() if not key.startswith(MEMORY)}


def _whole_grounder(pipeline: InputPipeline, export: Path, backbone_weights: str) -> SavedGrounder:
    """The grounder with its BERT's tensors. Their tokenizer and config, and any tower of its own, go into `export`."""
    folder = export / GROUNDER_FOLDER
    grounder = pipeline.grounder
    export_shapes(grounder.options.weights, grounder.tokenizer, folder)
    options = replace(grounder.options, weights=folder.name)
    whole = replace(SavedGrounder.of(grounder), options=options, tensors=grounder.state_dict())
    tower = pipeline.grounder_tower
    if tower is None:
        return whole
    if tower is pipeline.processor.tower:
        return whole.with_tower_weights(backbone_weights)
    return whole.with_tower_weights(tower.export(folder / "tower").relative_to(export).as_posix())
