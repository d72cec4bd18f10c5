"""Any registered MMF model as a backbone. Shape letters as in `backbones.batches`."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from mmf.common.registry import registry
from mmf.common.sample import SampleList
from mmf.utils.build import build_model
from mmf.utils.general import get_optimizer_parameters
from omegaconf import DictConfig, OmegaConf
from PIL import Image
from torch import Tensor, nn

from mmf_dpt.backbones.attention import Refine
from mmf_dpt.backbones.batches import BackboneOutput, ImageBatch, ImageStates, PhotoBatch, RegionBatch, TextBatch
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint, require_fit
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.processor import PhotoProcessor, Processor, RegionProcessor
from mmf_dpt.backbones.prompts import batch_prompts
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.console import notice
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.mmf_compat.checks import require_registered
from mmf_dpt.model.batch import Batch
from mmf_dpt.model.module import BACKBONE
from mmf_dpt.model.options import MMF_BACKBONE
from mmf_dpt.modules.tensors import NO_INDEX, masked_mean
from mmf_dpt.options import require_range
from mmf_dpt.plugins.datasets.mmf_fields import BOX_FORMS, FieldOptions, model_fields
from mmf_dpt.plugins.datasets.plain import follow_the_model
from mmf_dpt.plugins.datasets.upstream import UpstreamImages, first_batch, map_floats, model_inputs
from mmf_dpt.plugins.mmf_models.hooks import ForwardHook, capture_outputs, find_module
from mmf_dpt.shipped import default_config_path

SECTION = "model_config.dpt.backbone"


@dataclass
class MmfBackboneOptions(FieldOptions):
    """configs/backbones/mmf.yaml describes them."""

    model: str | None
    weights: str | None
    changes: dict[str, Any]
    tokenizer: str
    max_text_length: int
    states: str | None
    summary: str | None
    text_start: int
    words: str | None
    photo_size: int | None

    def __post_init__(self) -> None:
        require_registered("model", self.model, "model")
        require_range("max_text_length", self.max_text_length, 8)
        require_range("text_start", self.text_start, -1)
        require_range("photo_size", self.photo_size, 1)
        require_choice("boxes", self.boxes, BOX_FORMS)


@dataclass(frozen=True, kw_only=True)
class UnencodedImages(ImageStates):
    """No states: the model encodes the `inputs` itself, again for each text."""

    inputs: ImageBatch


@register_backbone(MMF_BACKBONE, default_config_path("backbones/mmf"))
class MmfBackbone(Backbone[MmfBackboneOptions, ImageBatch]):
    """Runs an MMF model on the prompt, and takes its tokens' states from a forward hook."""

    options_class = MmfBackboneOptions
    sites = ()

    def __init__(self, options: MmfBackboneOptions, processor: Processor, model: nn.Module, dataset: str) -> None:
        super().__init__(options, processor, hidden_size=0)  # `_probe` finds it.
        self.model = model
        self._names = {"dataset_name": dataset, "dataset_type": "train"}
        specs = {"states": options.states, "summary": options.summary}
        self.hooks = [ForwardHook(f"{SECTION}.{option}", spec) for option, spec in specs.items() if spec]
        self._embedding_path = options.words or _find_word_embeddings(model, processor.tokenizer.size)
        self.to_hidden: nn.Module = nn.Identity()

    @classmethod
    def add_defaults(cls, config: DictConfig) -> None:
        """Complete the backbone's section. The model's head gets no gradient, which several processes must be told."""
        follow_the_model(config.model_config.dpt.backbone, config)
        config.training.find_unused_parameters = True
        mapping = config.checkpoint.pretrained_state_mapping
        if OmegaConf.is_dict(mapping):  # One that was written for the model alone must lead into it.
            keys = {key: key if key.split(".")[0] in ("dpt", "rubi") else f"{BACKBONE}model.{key}" for key in mapping}
            config.checkpoint.pretrained_state_mapping = {keys[key]: value for key, value in mapping.items()}

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        section = config.model_config.dpt.backbone
        if section.model == "dpt" or not section.states:
            raise UserError(
                f"{SECTION} must name another `model`, and in `states` the module that gives its tokens' states."
            )

    @classmethod
    def needs_photos(cls, options: MmfBackboneOptions) -> bool:
        return bool(options.photo_size)

    @classmethod
    def load_processor(cls, options: MmfBackboneOptions) -> Processor:
        tokenizer = Tokenizer.from_pretrained(PretrainedCheckpoint(options.tokenizer).source, options.max_text_length)
        return PhotoProcessor(tokenizer, options.photo_size) if options.photo_size else RegionProcessor(tokenizer)

    @classmethod
    def load(cls, options: MmfBackboneOptions, processor: Processor, feature_size: int) -> "MmfBackbone":
        run = registry.get("config")
        device = registry.get("current_device", torch.device("cpu"), no_warning=True)
        sections: Any = OmegaConf.to_container(run.model_config, resolve=True)
        model = build_model(OmegaConf.merge(sections.get(options.model, {}), options.changes, {"model": options.model}))
        backbone = cls(options, processor, model, run.datasets).to(device)
        batch = first_batch(run.datasets)
        if batch is None:  # `from_pretrained` loads no data.
            backbone._probe(_made_up_batch(processor, feature_size).to(device))
        else:
            backbone._probe(model_inputs(batch.to(device), needs_regions=False))
        return backbone

    def parameter_groups(self, config: DictConfig) -> list[dict[str, Any]]:
        """The model's weights in the groups that it trains in without DPT, each with its own rate and decay."""
        alone = OmegaConf.create({**config, "model": self.options.model})
        groups = list(get_optimizer_parameters(self.model, alone))
        if not isinstance(groups[0], dict):
            return [{"params": groups}]
        return [{**group, "params": list(group["params"])} for group in groups]

    @property
    def word_embeddings(self) -> nn.Embedding:
        return cast(nn.Embedding, find_module(self.model, self._embedding_path, f"{SECTION}.words"))

    def encode_images(self, images: ImageBatch) -> ImageStates:
        nothing = images.sizes.new_zeros(len(images.sizes), 0, 4)
        tags = images.tags if isinstance(images, RegionBatch) else None
        return UnencodedImages(nothing, nothing[..., 0].bool(), nothing, images.sizes, tags, inputs=images)

    def forward(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BackboneOutput:
        tokens, pooled = self._run(texts, cast(UnencodedImages, images).inputs)
        words = masked_mean(self.embed_tokens(texts.ids), texts.word_index != NO_INDEX)
        question = nn.functional.pad(words, (0, self.hidden_size - words.shape[1]))
        states = tokens.take_along_dim(texts.output_positions[..., None], dim=1)
        no_attention = tokens[:, :1, :0]
        return BackboneOutput(self.to_hidden(pooled), states, question, torch.zeros_like(question), no_attention)

    def _run(self, texts: TextBatch, images: ImageBatch) -> tuple[Tensor, Tensor]:
        """The model's states of the tokens [N, T, H], and its pooled vector [N, any]."""
        options = self.options
        ids = texts.ids.clamp(max=self.processor.tokenizer.size - 1) * texts.mask
        batch = SampleList(self._names | model_fields(ids, texts, images, options))
        with ExitStack() as stack:
            if self.learned_tokens is not None:
                vectors = self.embed_tokens(texts.ids)

                def with_learned_tokens(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
                    return vectors if inputs[0].equal(ids) else output

                stack.enter_context(self.word_embeddings.register_forward_hook(with_learned_tokens))
            sequence, *summary = capture_outputs(self.model, self.hooks, lambda: self.model.forward(batch))
        tokens = self._text_states(sequence, *ids.shape)
        if not summary:
            return tokens, tokens[:, 0]
        pooled = summary[0].squeeze(1)
        if pooled.shape[:-1] != (len(ids),):
            raise UserError(f"{SECTION}.summary gives a tensor {list(summary[0].shape)}, and not a vector for a text.")
        return tokens, pooled

    def _text_states(self, sequence: Tensor, count: int, width: int) -> Tensor:
        """The part of the model's `sequence` that is `count` texts of `width` tokens."""
        text_start = self.options.text_start
        start = text_start if text_start >= 0 else sequence.shape[1] - width
        if sequence.ndim != 3 or len(sequence) != count or not 0 <= start <= sequence.shape[1] - width:
            raise UserError(
                f"{SECTION}.states gives a tensor {list(sequence.shape)}, which does not hold the states of "
                f"{count} x {width} tokens from text_start={text_start} on."
            )
        return sequence[:, start : start + width]

    def _probe(self, batch: Batch) -> None:
        """Run one question, to learn the model's widths, which weights count, and whether the blank sees the image."""
        self.eval()
        with torch.backends.cudnn.flags(enabled=False):  # Its recurrent layers have no gradient outside training.
            tokens, pooled = self._run(batch.prompts, batch.images)
        self.hidden_size = tokens.shape[-1]
        if pooled.shape[-1] != self.hidden_size:
            self.to_hidden = nn.Linear(pooled.shape[-1], self.hidden_size)
        if self.options.weights:
            self._load_weights(PretrainedCheckpoint(self.options.weights), tokens.sum() + pooled.sum())
        blank = batch.prompts.output_positions[0]
        with torch.no_grad():
            with_image, _ = self._run(batch.prompts, batch.images)
            with_other, _ = self._run(batch.prompts, _perturbed(batch.images))
        if torch.allclose(with_image[0, blank], with_other[0, blank], rtol=0, atol=1e-7):
            notice(
                f"Warning: the state of [MASK] at '{self.options.states}' does not change with the image. "
                f"Name a module in {SECTION}.states that comes after {self.options.model} has joined text and image."
            )
        self.train()

    def _load_weights(self, checkpoint: PretrainedCheckpoint, output: Tensor) -> None:
        """Load strictly the weights that `output` depends on. The model's own head may be another, or absent."""
        model: Any = self.model
        tensors = {model.format_state_key(key): value for key, value in checkpoint.tensors.items()}
        trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        gradients = torch.autograd.grad(output, list(trainable.values()), allow_unused=True) if output.grad_fn else []
        unused = {name for name, gradient in zip(trainable, gradients, strict=False) if gradient is None}
        needed = {name: weight for name, weight in model.named_parameters() if name not in unused}
        require_fit(needed, tensors, checkpoint.source)
        shapes = {key: value.shape for key, value in model.state_dict().items()}
        fitting = {key: value for key, value in tensors.items() if shapes.get(key) == value.shape}
        nn.Module.load_state_dict(model, fitting, strict=False)


def _find_word_embeddings(model: nn.Module, size: int) -> str:
    """The path of the model's first embedding of `size` tokens."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding) and module.num_embeddings == size:
            return name
    raise UserError(
        f"The model has no embedding of the tokenizer's {size:,} tokens. "
        f"Name its own tokenizer in {SECTION}.tokenizer, or the embedding's path in {SECTION}.words."
    )


def _made_up_batch(processor: Processor, feature_size: int) -> Batch:
    """One question on an empty image."""
    prompts = batch_prompts(processor.encode_prompts(["What is it?"], [MASK], "mask", 1))
    regions = Regions("", np.zeros((1, feature_size), np.float16), np.array([[0, 0, 1, 1]], np.float32), 1, 1)
    return Batch(prompts, processor.batch_images([Image.new("RGB", (1, 1)) if processor.reads_photos else regions]))


def _perturbed(images: ImageBatch) -> ImageBatch:
    """Other images, made without a random draw."""

    def perturb(values: Tensor) -> Tensor:
        return values + torch.arange(values.numel(), device=values.device).view_as(values).sin()

    if isinstance(images, PhotoBatch):
        return replace(images, pixels=perturb(images.pixels))
    if isinstance(images, UpstreamImages):
        images = replace(images, fields=map_floats(images.fields, perturb))
    regions = cast(RegionBatch, images)
    return replace(regions, features=perturb(regions.features))
