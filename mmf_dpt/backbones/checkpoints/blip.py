"""BLIP's weights, through transformers."""

import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

from safetensors.torch import save_file
from torch import nn
from torch.overrides import TorchFunctionMode
from transformers import BlipConfig, BlipForQuestionAnswering, BlipTextConfig, BlipVisionConfig
from transformers.utils import logging as transformers_logging

from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.hub import (
    NO_HUB_CODE,
    PREPROCESSOR,
    WEIGHT_FILES,
    find_file,
    read_config,
    require_file,
    split_revision,
)

# In an export's config: the prefixes of the weights that the export's own tensors will replace.
LEFT_OUT = "mmf_dpt_left_out"
TEXT_PARTS = ["text_encoder.", "text_decoder."]


def read_blip_config(source: str) -> BlipConfig:
    config = read_config(source)
    if config.get("model_type") != "blip":
        raise UserError(f"'{source}' is a model of the type {config.get('model_type')}, and not a BLIP.")
    return BlipConfig.from_dict(config)


def text_config(config: BlipConfig) -> BlipTextConfig:
    return cast(BlipTextConfig, config.text_config)


def read_vision_config(source: str) -> BlipVisionConfig:
    return cast(BlipVisionConfig, read_blip_config(source).vision_config)


class _WithoutRandomWeights(TorchFunctionMode):
    """Leaves missing weights unset, where an export's will replace them. Drawing them takes seconds.

    Other tensors are drawn: `trunc_normal_` redraws values that are out of bounds, and would never end otherwise.
    """

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if getattr(function, "__name__", None) == "normal_":
            tensor = arguments[0] if arguments else named["tensor"]
            if isinstance(tensor, nn.Parameter):
                return tensor
        return function(*arguments, **(named or {}))


def load_blip(source: str, dropout: float = 0.0) -> BlipForQuestionAnswering:
    """The whole model in fp32, or an error that names the weights that `source` lacks, as a captioning model does."""
    config = read_blip_config(source)
    text_config(config).hidden_dropout_prob = dropout
    require_file(source, *WEIGHT_FILES)
    transformers_logging.disable_progress_bar()
    name, revision = split_revision(source)
    left_out = tuple(getattr(config, LEFT_OUT, ()))
    settings = {"revision": revision or "main", "config": config, "dtype": "float32", **NO_HUB_CODE}
    with _WithoutRandomWeights() if left_out else nullcontext():
        loaded: Any = BlipForQuestionAnswering.from_pretrained(name, output_loading_info=True, **settings)
    model, loading = loaded
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith(left_out)):
        raise UserError(f"'{source}' is not a BLIP for question answering. It lacks {join_names(missing)}.")
    return model


def export_blip(source: str, folder: Path, with_tower: bool) -> None:
    """Write a folder for `load_blip` that holds no weights but, `with_tower`, the image tower's."""
    config = read_blip_config(source)
    setattr(config, LEFT_OUT, TEXT_PARTS if with_tower else [*TEXT_PARTS, "vision_model."])
    config.save_pretrained(folder)
    if preprocessor := find_file(source, PREPROCESSOR):
        shutil.copyfile(preprocessor, folder / PREPROCESSOR)
    tower = load_blip(source).vision_model.state_dict(prefix="vision_model.") if with_tower else {}
    save_file(tower, folder / WEIGHT_FILES[0], metadata={"format": "pt"})
