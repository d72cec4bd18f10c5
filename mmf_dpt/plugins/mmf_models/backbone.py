"""Any registered MMF model as a backbone. Shape letters as in `backbones.interface`."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from mmf.common.registry import registry
from mmf.common.sample import SampleList
from mmf.utils.build import build_model
from omegaconf import MISSING, DictConfig, OmegaConf
from torch import Tensor, nn

from mmf_dpt.backbones import BACKBONES
from mmf_dpt.backbones.checkpoints.bert import read_tokenizer
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint, require_fit
from mmf_dpt.backbones.interface import (
    NO_INDEX,
    Backbone,
    BackboneOutput,
    ImageStates,
    Refine,
    RegionBatch,
    TextBatch,
    masked_mean,
)
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.console import notice
from mmf_dpt.data.images.photos import PatchGrid, WholePhoto
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.mmf_compat.checks import require_registered
from mmf_dpt.mmf_compat.configuration import load_yaml
from mmf_dpt.options import require_range
from mmf_dpt.plugins.datasets.fields import model_inputs
from mmf_dpt.plugins.datasets.upstream import UpstreamImages, first_batch, map_floats
from mmf_dpt.plugins.mmf_models.hooks import ForwardHook, capture_outputs, find_module
from mmf_dpt.plugins.mmf_models.inputs import BOX_FORMS, image_fields, repeat

SECTION = "model_config.dpt.backbone"


@dataclass
class MmfBackboneOptions:
    """configs/backbones/mmf.yaml describes them."""

    model: str | None = MISSING
    weights: str | None = MISSING
    tokenizer: str = MISSING
    max_text_length: int = MISSING
    ids_field: str = MISSING
    mask_field: str | None = MISSING
    segments_field: str | None = MISSING
    constants: dict[str, Any] = MISSING
    states: str | None = MISSING
    summary: str | None = MISSING
    text_start: int = MISSING
    words: str | None = MISSING
    boxes: str = MISSING
    photo_size: int | None = MISSING

    def __post_init__(self) -> None:
        require_registered("model", self.model, "model")
        if self.model == "dpt" or not self.states:
            raise UserError("model and states must name another model, and the module that gives its tokens' states.")
        require_range("max_text_length", self.max_text_length, 8)
        require_range("text_start", self.text_start, -1)
        require_range("photo_size", self.photo_size, 1)
        require_choice("boxes", self.boxes, BOX_FORMS)


class MmfBackbone(Backbone):
    options_class = MmfBackboneOptions
    sites = ()

    def __init__(self, options: MmfBackboneOptions, model: nn.Module) -> None:
        super().__init__()
        self.options, self.model, self.tokenizer = options, model, self.load_tokenizer(options)
        self.taps = [
            ForwardHook(f"{SECTION}.{key}", text) for key in ("states", "summary") if (text := getattr(options, key))
        ]
        self._words = options.words or _word_table(model, self.tokenizer.size)
        self.to_hidden: nn.Module = nn.Identity()

    @classmethod
    def add_defaults(cls, config: DictConfig) -> None:
        """The model's own. Its head gets no gradient, which several processes must be told."""
        model = registry.get_model_class(str(config.model_config.dpt.backbone.model))
        if model and model.config_path() and config.model_config.dpt.backbone.model != "dpt":
            config.merge_with(OmegaConf.merge(load_yaml(model.config_path()), config))
        config.training.find_unused_parameters = True

    @classmethod
    def load(cls, options: MmfBackboneOptions, feature_size: int) -> "MmfBackbone":
        run = registry.get("config")
        section: Any = OmegaConf.to_container(run.model_config, resolve=True)
        model = build_model(OmegaConf.create({**section.get(options.model, {}), "model": options.model}))
        adapter = cls(options, model).to(device := registry.get("current_device"))
        adapter._fit(*model_inputs(first_batch(run.datasets).to(device), needs_regions=False))
        return adapter

    @classmethod
    def load_tokenizer(cls, options: MmfBackboneOptions) -> Tokenizer:
        return read_tokenizer(PretrainedCheckpoint(options.tokenizer).source, options.max_text_length)

    @classmethod
    def reads_photos(cls, options: MmfBackboneOptions) -> bool:
        return bool(options.photo_size)

    @classmethod
    def patch_grid(cls, options: MmfBackboneOptions) -> PatchGrid | None:
        return WholePhoto(options.photo_size, options.photo_size) if options.photo_size else None

    @property
    def words(self) -> nn.Embedding:
        return cast(nn.Embedding, find_module(self.model, self._words, f"{SECTION}.words"))

    def encode_images(self, images: RegionBatch) -> ImageStates:
        """The model does its own, for each text."""
        return ImageStates(images.features[:, :0], images.mask[:, :0], images)

    def read(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        states, summary = self._states(texts, images.source)
        words = masked_mean(self.word_vectors(texts.ids), texts.word_index != NO_INDEX)
        question = nn.functional.pad(words, (0, self.hidden_size - words.shape[1]))
        asked, attention = states.take_along_dim(texts.asked[..., None], dim=1), states[:, :1, :0]
        return BackboneOutput(self.to_hidden(summary), asked, question, torch.zeros_like(question), attention)

    def _states(self, texts: TextBatch, images: RegionBatch) -> tuple[Tensor, Tensor]:
        """The tokens' [N, T, H], and the summary [N, any]."""
        options, width = self.options, texts.ids.shape[1]
        fields = repeat(image_fields(images, options.boxes, options.photo_size), texts.image_index, len(images.mask))
        ids = texts.ids.clamp(max=self.tokenizer.size - 1) * texts.mask
        prompt = {options.ids_field: ids, options.mask_field: texts.mask.long(), options.segments_field: 0 * ids}
        batch = SampleList({**fields, **{name: value for name, value in prompt.items() if name}, **options.constants})
        with ExitStack() as stack:
            if self.learned_tokens is not None:
                vectors = self.word_vectors(texts.ids)
                hook = self.words.register_forward_hook(lambda _, given, own: vectors if given[0].equal(ids) else own)
                stack.enter_context(hook)
            sequence, *summary = capture_outputs(self.model, self.taps, lambda: self.model.forward(batch))
        start = options.text_start if options.text_start >= 0 else sequence.shape[1] - width
        if sequence.ndim != 3 or len(sequence) != len(ids) or not 0 <= start <= sequence.shape[1] - width:
            raise UserError(
                f"{SECTION}.states gives a tensor {list(sequence.shape)}, which does not hold the states of "
                f"{len(ids)} x {width} tokens from text_start={options.text_start} on."
            )
        if summary and summary[0].squeeze(1).shape[:-1] != (len(ids),):
            raise UserError(f"{SECTION}.summary gives a tensor {list(summary[0].shape)}, and not a vector for a text.")
        states = sequence[:, start : start + width]
        return states, summary[0].squeeze(1) if summary else states[:, 0]

    def _fit(self, texts: TextBatch, images: RegionBatch) -> None:
        """One question shows the model's widths, which of its weights count, and whether the blank sees the image."""
        self.eval()
        with torch.backends.cudnn.flags(enabled=False):  # Its recurrent layers have no gradient outside training.
            states, summary = self._states(texts, images)
        self.hidden_size = states.shape[-1]
        if summary.shape[-1] != self.hidden_size:
            self.to_hidden = nn.Linear(summary.shape[-1], self.hidden_size)
        if self.options.weights:
            self._load_weights(PretrainedCheckpoint(self.options.weights), states.sum() + summary.sum())
        with torch.no_grad():
            seen, other = (self._states(texts, shown)[0][0, texts.asked[0]] for shown in (images, _scrambled(images)))
        if torch.allclose(seen, other, rtol=0, atol=1e-7):
            notice(
                f"Warning: the state of [MASK] at '{self.options.states}' does not change with the image. "
                f"Name a module in {SECTION}.states that comes after {self.options.model} has joined text and image."
            )
        self.train()

    def _load_weights(self, checkpoint: PretrainedCheckpoint, output: Tensor) -> None:
        """Strict about the weights that `output` depends on. The model's own head may be another, or absent."""
        model: Any = self.model
        found = {model.format_state_key(key): value for key, value in checkpoint.tensors.items()}
        trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        gradients = torch.autograd.grad(output, list(trained.values()), allow_unused=True) if output.grad_fn else []
        unused = {name for name, gradient in zip(trained, gradients, strict=False) if gradient is None}
        require_fit({k: v for k, v in model.named_parameters() if k not in unused}, found, checkpoint.source)
        shapes = {key: value.shape for key, value in model.state_dict().items()}
        nn.Module.load_state_dict(model, {k: v for k, v in found.items() if shapes.get(k) == v.shape}, strict=False)


def _word_table(model: nn.Module, size: int) -> str:
    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding) and module.num_embeddings == size:
            return name
    raise UserError(
        f"The model has no embedding of the tokenizer's {size:,} tokens. "
        f"Name its own tokenizer in {SECTION}.tokenizer, or the embedding's path in {SECTION}.words."
    )


def _scrambled(images: RegionBatch) -> RegionBatch:
    def scramble(values: Tensor) -> Tensor:
        return values + torch.arange(values.numel(), device=values.device).view_as(values).sin()

    if isinstance(images, UpstreamImages):
        images = replace(images, fields=map_floats(images.fields, scramble))
    return replace(images, features=scramble(images.features))


BACKBONES["mmf"] = MmfBackbone
