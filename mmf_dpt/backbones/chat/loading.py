"""A chat model and its processor, through transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, AutoProcessor, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
from transformers.utils import logging as transformers_logging

from mmf_dpt.backbones.chat.attention import TOWER_ATTENTION
from mmf_dpt.backbones.chat.options import VlmOptions
from mmf_dpt.errors import UserError, first_line, join_names
from mmf_dpt.files.hub import NO_HUB_CODE, hub_errors, read_config, split_revision
from mmf_dpt.options import reject_unknown_keys

# What image processors call the cutting of a photo into tiles.
TILE_SETTINGS = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
EXTRA_PACKAGES = ("torchvision", "num2words")


@contextmanager
def loading(source: str) -> Iterator[dict[str, Any]]:
    """The arguments of `from_pretrained`, whose errors become a line that names `source`."""
    kind = read_config(source).get("model_type")
    if kind not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        raise UserError(f"'{source}' is a model of the type {kind}, which transformers has for no chat about images.")
    transformers_logging.disable_progress_bar()
    name, revision = split_revision(source)
    try:
        with hub_errors(source):
            yield {"pretrained_model_name_or_path": name, "revision": revision or "main"}
    except ImportError as error:
        cause = first_line(error).partition(". ")[0].rstrip(".")
        is_in_the_extra = any(package in cause.lower() for package in EXTRA_PACKAGES)
        need = 'the extra `vlm`: pip install ".[vlm]"' if is_in_the_extra else "a package that is not installed"
        raise UserError(f"'{source}' needs {need}. {cause}.") from error
    except (OSError, ValueError) as error:
        raise UserError(f"'{source}' cannot be loaded. {first_line(error)}") from error


def load_hub_processor(options: VlmOptions) -> tuple[Any, dict[str, Any]]:
    """The model's processor, and the settings for images to call it with: some override their image processor's."""
    with loading(options.weights) as arguments:
        processor = AutoProcessor.from_pretrained(**arguments, trust_remote_code=False)
    images = getattr(processor, "image_processor", None)
    if images is None:
        raise UserError(f"'{options.weights}' has no processor for images.")
    known = images.to_dict()
    of_a_call = images.valid_kwargs.__annotations__
    reject_unknown_keys(options.image_options or {}, list({**known, **of_a_call}), "image_options")
    settings = {name: options.tiles for name in TILE_SETTINGS if name in known or name in of_a_call}
    settings |= options.image_options or {}
    processor.image_processor = type(images).from_dict({**known, **settings})
    return processor, {name: value for name, value in settings.items() if name in of_a_call}


def weights_dtype(options: VlmOptions, of_the_run: torch.dtype) -> str:
    return options.dtype or str(of_the_run).removeprefix("torch.")


def load_chat_model(options: VlmOptions, dtype: torch.dtype) -> PreTrainedModel:
    """On the CPU, with its weights in `dtype` unless the options name another."""
    with loading(options.weights) as arguments:
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            **arguments, dtype=weights_dtype(options, dtype), output_loading_info=True, **NO_HUB_CODE
        )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"The weights in '{options.weights}' lack {join_names(missing)}.")
    if model.config.is_encoder_decoder:
        raise UserError(f"'{options.weights}' has a text encoder, and the backbone vlm takes decoder-only models.")
    model.get_input_embeddings().register_forward_hook(_in_fp32_under_cpu_autocast)
    tower = model.get_encoder(modality="image")
    if tower is not model and isinstance(tower, PreTrainedModel) and _uses_sdpa(tower):
        tower.set_attn_implementation(TOWER_ATTENTION)
    return model


def _in_fp32_under_cpu_autocast(_module: nn.Module, _ids: object, embedded: Tensor) -> Tensor:
    """The layers then add to a stream in fp32, which keeps more of fp32's answers and costs a CPU next to nothing."""
    return embedded.float() if embedded.is_cpu and torch.is_autocast_enabled("cpu") else embedded


def _uses_sdpa(tower: PreTrainedModel) -> bool:
    return getattr(tower.config, "_attn_implementation", None) == "sdpa"
