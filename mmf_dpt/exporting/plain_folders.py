"""A tuned backbone as a folder that transformers loads with no mmf-dpt."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pprint import pformat
from types import ModuleType
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn
from transformers import BlipImageProcessorPil, BlipProcessor

from mmf_dpt.backbones.blip import Blip, BlipDecoder
from mmf_dpt.backbones.checkpoints.blip import LEFT_OUT, load_blip
from mmf_dpt.backbones.vlm import Vlm
from mmf_dpt.errors import UserError
from mmf_dpt.exporting import plain_blip, plain_chat
from mmf_dpt.files.hub import local_path, split_revision
from mmf_dpt.model.card import PLACE, PLACE_COMMENT
from mmf_dpt.model.module import VqaModel
from mmf_dpt.modules.lora import adapted_layers, merge_lora

ORDINARY_EXPORT = "Leave out --format for the ordinary export, which holds the whole model."
UNTUNED = f"No weight of the backbone was trained, so that folder would be the pretrained model. {ORDINARY_EXPORT}"

PlainVqa = plain_blip.Vqa | plain_chat.Vqa


@dataclass(frozen=True)
class PlainFolder:
    """A written folder: the `library` that its card names, the card's `lines`, and what those load, given a device."""

    library: str
    lines: str
    load: Callable[[str], PlainVqa]


def write_plain_folder(model: VqaModel, folder: Path, merges: bool) -> PlainFolder:
    """A chat model on a hub's weights is written as an adapter, unless it `merges`. This uses `model` up."""
    backbone = model.backbone
    if not (isinstance(backbone, Blip | Vlm) and model.has_decoder):
        raise UserError(f"--format transformers is for BLIP with its decoder, and for chat models. {ORDINARY_EXPORT}")
    if not model.is_tuned:
        raise UserError(UNTUNED)
    if isinstance(backbone, Blip):
        return _write_blip(backbone, folder)
    return _write_chat_model(backbone, folder, merges)


@torch.no_grad()
def _write_blip(backbone: Blip, folder: Path) -> PlainFolder:
    decoder = backbone.answer_decoder
    assert isinstance(decoder, BlipDecoder)
    merge_lora(backbone)
    blip = load_blip(backbone.options.weights)
    tuned_parts: list[tuple[nn.Module, nn.Module]] = [
        (blip.text_encoder, backbone.encoder),
        (blip.text_decoder.bert, decoder.bert),
        (blip.text_decoder.cls.predictions, decoder.head),
    ]
    if backbone.vit is not None:
        tuned_parts.append((blip.vision_model, backbone.vit))
    if all(_has_the_same_weights(*pair) for pair in tuned_parts):
        raise UserError(UNTUNED)
    for pretrained, tuned in tuned_parts:
        pretrained.load_state_dict(tuned.state_dict())

    tower = backbone.tower
    _set_image_size(blip, tower.size)
    vars(blip.config).pop(LEFT_OUT, None)
    blip.save_pretrained(folder)
    size = {"height": tower.size, "width": tower.size}
    images = BlipImageProcessorPil(size=size, image_mean=list(tower.mean), image_std=list(tower.std))
    tokenizer = deepcopy(backbone.processor.tokenizer.pretrained)
    tokenizer.model_max_length = backbone.processor.tokenizer.max_length
    _save_processor(BlipProcessor(images, tokenizer), folder)
    return PlainFolder("transformers", _lines(plain_blip), partial(plain_blip.Vqa, str(folder)))


def _has_the_same_weights(first: nn.Module, second: nn.Module) -> bool:
    others = second.state_dict()
    return all(torch.equal(weight, others[name]) for name, weight in first.state_dict().items())


def _set_image_size(blip: Any, size: int) -> None:
    """Store the position embeddings that the tower interpolates for photos of this size."""
    embeddings = blip.vision_model.embeddings
    states = torch.empty(1, 1 + (size // embeddings.patch_size) ** 2, embeddings.embed_dim)
    embeddings.position_embedding = nn.Parameter(embeddings.interpolate_pos_encoding(states, size, size).contiguous())
    blip.config.vision_config.image_size = size


@torch.no_grad()
def _write_chat_model(backbone: Vlm, folder: Path, merges: bool) -> PlainFolder:
    from peft import LoraConfig

    layers = adapted_layers(backbone.model)
    if not any(layer.lora_B["default"].weight.any() for layer in layers.values()):
        raise UserError(UNTUNED)
    settings = backbone.plain_settings()
    source = backbone.options.weights
    if merges or local_path(source):  # An adapter would have to name the path.
        merge_lora(backbone.model)
        backbone.model.config.name_or_path = ""
        backbone.model.save_pretrained(folder)
    else:
        name, revision = split_revision(source)
        settings |= {"base": name, "revision": revision or "main"}
        layer = next(iter(layers.values()))
        LoraConfig(
            r=layer.r["default"],
            lora_alpha=layer.lora_alpha["default"],
            target_modules=list(layers),
            base_model_name_or_path=name,
            revision=revision,
            inference_mode=True,
        ).save_pretrained(str(folder))
        tensors = {
            f"base_model.model.{path}.{half}.weight": getattr(layer, half)["default"].weight.contiguous()
            for path, layer in layers.items()
            for half in ("lora_A", "lora_B")
        }
        save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
    _save_processor(backbone.processor.pretrained, folder)
    library = "peft" if "base" in settings else "transformers"
    return PlainFolder(library, _lines(plain_chat, settings), partial(plain_chat.Vqa, str(folder), settings))


def _save_processor(processor: Any, folder: Path) -> None:
    """Without the paths of the files that its tokenizer was read from."""
    settings = processor.tokenizer.init_kwargs
    for name in [name for name in settings if name.endswith("_file")]:
        del settings[name]
    processor.save_pretrained(folder)


def _lines(module: ModuleType, settings: dict[str, Any] | None = None) -> str:
    """The `module` without its docstring, and a call of it."""
    code = inspect.getsource(module).split('"""', 2)[2].strip()
    constants = "" if settings is None else f"settings = {pformat(settings, width=110, sort_dicts=False)}\n"
    arguments = PLACE if settings is None else f"{PLACE}, settings"
    call = f'vqa = Vqa({arguments})  {PLACE_COMMENT}\nprint(vqa.answer("photo.jpg", "What is this?"))'
    return f"{code}\n\n\n{constants}{call}"
