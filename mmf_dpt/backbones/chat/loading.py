"""A chat model and its processor, through transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
from transformers.utils import logging as transformers_logging

from mmf_dpt.backbones.chat.options import VlmOptions
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.hub import NO_HUB_CODE, read_config, split_revision
from mmf_dpt.options import reject_unknown_keys

# What image processors call the cutting of a photo into tiles.
TILE_SETTINGS = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")


@contextmanager
def _loading(source: str) -> Iterator[dict[str, Any]]:
    """The arguments of `from_pretrained`, whose errors become a line that names `source`."""
    kind = read_config(source).get("model_type")
    if kind not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        raise UserError(f"'{source}' is a model of the type {kind}, which transformers has for no chat about images.")
    transformers_logging.disable_progress_bar()
    name, revision = split_revision(source)
    try:
        yield {"pretrained_model_name_or_path": name, "revision": revision or "main"}
    except ImportError as error:
        cause = str(error).strip().partition(". ")[0]
        raise UserError(f"'{source}' needs the extra `vlm`: pip install \".[vlm]\". {cause}.") from error
    except (OSError, ValueError) as error:
        raise UserError(f"'{source}' cannot be loaded. {str(error).splitlines()[0]}") from error


def load_hub_processor(options: VlmOptions) -> Any:
    with _loading(options.weights) as arguments:
        processor = AutoProcessor.from_pretrained(**arguments, trust_remote_code=False)
    if not getattr(processor, "chat_template", None):
        raise UserError(f"'{options.weights}' has no chat template. Take the model's instruction-tuned version.")
    images = processor.image_processor
    known = images.to_dict()
    settings = {} if options.tiles else {name: False for name in TILE_SETTINGS if name in known}
    reject_unknown_keys(options.image_options or {}, list(known), "image_options")
    processor.image_processor = type(images).from_dict({**known, **settings, **(options.image_options or {})})
    return processor


def load_chat_model(options: VlmOptions) -> PreTrainedModel:
    dtype = options.dtype or ("auto" if torch.cuda.is_available() else "float32")
    with _loading(options.weights) as arguments:
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            **arguments, dtype=dtype, output_loading_info=True, **NO_HUB_CODE
        )
    model, loading = loaded
    if missing := sorted(loading["missing_keys"]):
        raise UserError(f"The weights in '{options.weights}' lack {join_names(missing)}.")
    if model.config.is_encoder_decoder:
        raise UserError(f"'{options.weights}' has a text encoder, and the backbone vlm takes decoder-only models.")
    return model
