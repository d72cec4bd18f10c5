"""A decoder-only vision-language model, through `AutoModelForImageTextToText`, its own processor and its chat template.

The template puts the image first, so all texts share its work. Shape letters as in `batches`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from mmf_dpt.backbones.attention import Refine
from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, RegionBatch, TextBatch
from mmf_dpt.backbones.chat.loading import load_chat_model
from mmf_dpt.backbones.chat.options import VlmOptions
from mmf_dpt.backbones.chat.prefixes import CachedPrefix, PhotoPrefix
from mmf_dpt.backbones.chat.processor import SEPARATOR, ChatPhotos, ChatProcessor
from mmf_dpt.backbones.chat.trees import Reader, Text, Tree
from mmf_dpt.backbones.chat.trials import TriedModel
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.decoder import AnswerDecoder, Hypotheses
from mmf_dpt.backbones.interface import Backbone, PretrainedHeads
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.modules.frozen import prepare_linears
from mmf_dpt.modules.lora import add_lora, upper_linears
from mmf_dpt.modules.packing import Packing
from mmf_dpt.modules.reuse import kept_outputs
from mmf_dpt.modules.tensors import NO_INDEX, masked_mean
from mmf_dpt.shipped import default_config_path


@dataclass(frozen=True)
class ChatImages(ImageStates):
    """Images as their trees. They show no states, and so no attention."""

    trees: Sequence[Tree] = ()


@dataclass(frozen=True)
class ChatOutput(BackboneOutput):
    """The output for `texts`, with the trees that hold them."""

    trees: Sequence[Tree]
    texts: Sequence[Text]


@dataclass(frozen=True)
class ChatHypotheses(Hypotheses):
    """Unfinished answers, each as a whole text from its question on."""

    trees: Sequence[Tree]
    texts: Sequence[Text]


class ChatDecoder(AnswerDecoder[ChatOutput, ChatHypotheses]):
    """An answer is the model's reply. The weights are the backbone's."""

    def __init__(self, tried: TriedModel, end_ids: Sequence[int], answer_floor: float) -> None:
        super().__init__()
        self.tried = tried
        self.end_id, *self.other_end_ids = end_ids
        self.answer_floor = answer_floor

    def start(self, output: ChatOutput) -> ChatHypotheses:
        text_index = torch.arange(len(output.texts), device=output.pooled.device)
        return ChatHypotheses(output.pooled, text_index, output.trees, output.texts)

    def extend(self, hypotheses: ChatHypotheses, parents: Tensor, tokens: Tensor) -> ChatHypotheses:
        earlier = [hypotheses.texts[parent] for parent in parents.tolist()]
        texts = [(image, (*ids, token)) for (image, ids), token in zip(earlier, tokens.tolist(), strict=True)]
        trees, states = self.tried.reader.read(hypotheses.trees, texts)
        return ChatHypotheses(states, hypotheses.text_index[parents], trees, texts)

    def teacher_forced(self, output: ChatOutput, text_index: Tensor, tokens: Tensor, packing: Packing) -> Tensor:
        texts = []
        for index, reply, length in zip(
            text_index.tolist(), tokens.tolist(), packing.mask.sum(1).tolist(), strict=True
        ):
            image, question = output.texts[index]
            texts += [(image, (*question, *reply[:position])) for position in range(length)]
        return self.tried.reader.read(output.trees, texts)[1]

    def token_logits(self, states: Tensor) -> Tensor:
        return self.tried.token_logits(states)


@register_backbone("vlm", default_config_path("backbones/vlm"))
class Vlm(Backbone[VlmOptions, RegionBatch | ChatPhotos]):
    """A chat model. p1 is the likelihood of its reply, and p2 its "yes" against its "no" to a filled-in declaration."""

    options_class = VlmOptions
    source_options = ("weights",)
    frozen_are_pretrained = True
    export_has_weights = True
    comes_with_decoder = True
    reads_blank = False
    zero_shot_options: ClassVar[Mapping[str, object]] = {"lora_rank": 0, "answer_floor": 0.01}
    sites = ()
    processor: ChatProcessor

    def __init__(self, options: VlmOptions, processor: ChatProcessor, model: PreTrainedModel) -> None:
        decoder = model.get_decoder()
        super().__init__(options, processor, decoder.config.hidden_size)
        self.model = model.requires_grad_(False)
        self.tried = TriedModel(self.model, options.share_prefixes)
        stops = model.generation_config.eos_token_id
        self.end_ids = processor.end_ids(stops if isinstance(stops, list) else [stops])
        self.answer_decoder = ChatDecoder(self.tried, self.end_ids, options.answer_floor)
        if processor.tower:
            processor.tower.share(model)
        if options.lora_rank:
            add_lora(decoder, options.lora_rank, upper_linears(decoder, options.tuned_layers))
        if options.gradient_checkpointing:
            enable = getattr(decoder, "activation_checkpointing_enable", decoder.gradient_checkpointing_enable)
            enable({"use_reentrant": False})
        prepare_linears(model)

    @property
    def reader(self) -> Reader:
        return self.tried.reader

    def try_out(self) -> None:
        _ = self.tried.reader, self.tried.head_is_last, self.processor.photo_tokens

    def train(self, mode: bool = True) -> "Vlm":
        """The image tower is frozen, and never drops anything out."""
        super().train(mode)
        if (tower := self.model.get_encoder(modality="image")) is not self.model:
            tower.eval()
        return self

    def plain_settings(self) -> dict[str, Any]:
        """What it takes to ask the model as this backbone does, with transformers alone."""
        return {
            "instruction": self.options.instruction,
            "max_pixels": self.options.max_pixels,
            "template": self.processor.frame.settings,
            "processor": self.processor.call_settings,
            "generate": {"eos_token_id": self.end_ids, "do_sample": False, "repetition_penalty": 1.0},
        }

    @classmethod
    def needs_photos(cls, options: VlmOptions) -> bool:
        return True

    @classmethod
    def recognize(cls, checkpoint: PretrainedCheckpoint) -> int | None:
        return 0 if checkpoint.config.get("model_type") in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES else None

    @classmethod
    def load_tower(cls, options: VlmOptions) -> None:
        """Its tower's states have no boxes, so no grounder can read them."""

    @classmethod
    def load_processor(cls, options: VlmOptions) -> ChatProcessor:
        return ChatProcessor(options)

    @classmethod
    def load(cls, options: VlmOptions, processor: Any, feature_size: int) -> "Vlm":
        return cls(options, processor, load_chat_model(options, processor.dtype))

    @property
    def word_embeddings(self) -> Any:
        return self.model.get_input_embeddings()

    def pretrained_heads(self) -> PretrainedHeads:
        [yes, *_], [no, *_] = self.processor.encode_replies(["yes", "no"])
        rows = self.model.get_output_embeddings().weight
        head = nn.Linear(self.hidden_size, 1)
        head.load_state_dict({"weight": (rows[yes].float() - rows[no].float())[None], "bias": torch.zeros(1)})
        return PretrainedHeads(itm=nn.Sequential(head, nn.Flatten(-2)))

    def encode_images(self, images: RegionBatch | ChatPhotos) -> ChatImages:
        if isinstance(images, ChatPhotos):
            prefixes = (PhotoPrefix(each, kept_outputs(self, partial(_bytes_of, each))) for each in images.inputs)
            trees = [self.reader.start(prefix) for prefix in prefixes]
        else:
            cached = zip(images.features, images.mask, strict=True)
            trees = [self.reader.start(CachedPrefix(states[mask])) for states, mask in cached]
        states = images.sizes.new_zeros(len(trees), 0, self.hidden_size)
        return ChatImages(states, states[..., 0].bool(), states[..., :4], images.sizes, trees=trees)

    def forward(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> ChatOutput:
        """Read each prompt's question."""
        if not isinstance(images, ChatImages):
            raise TypeError("A chat model reads the images that its own encode_images gives.")
        return self._read(texts, images.trees, texts.mask & ((texts.ids == SEPARATOR).cumsum(1) == 0))

    def forward_filled(
        self, texts: TextBatch, images: ImageStates, prompts: BackboneOutput, refine: Refine | None = None
    ) -> ChatOutput:
        """Read each prompt's verification. What it shares with the question, or with another, is not read again."""
        if not isinstance(prompts, ChatOutput):
            raise TypeError("A chat model verifies on the output that it gave.")
        is_separator = texts.ids == SEPARATOR
        return self._read(texts, prompts.trees, texts.mask & (is_separator.cumsum(1) > 0) & ~is_separator)

    def _read(self, texts: TextBatch, trees: Sequence[Tree], is_read: Tensor) -> ChatOutput:
        rows = zip(texts.image_index.tolist(), texts.ids.cpu(), is_read.cpu(), strict=True)
        read = [(image, tuple(ids[kept].tolist())) for image, ids, kept in rows]
        trees, states = self.reader.read(trees, read)
        words = self.word_embeddings(texts.ids.clamp(min=0)).float()
        outputs = texts.output_positions.shape[1]
        return ChatOutput(
            pooled=states,
            states=states[:, None].expand(-1, outputs, -1),
            question=masked_mean(words, texts.word_index != NO_INDEX),
            image=torch.stack([trees[image].mean for image, _ in read]),
            attention=states.new_zeros(len(read), 1 + outputs, 0),
            trees=trees,
            texts=read,
        )


def _bytes_of(inputs: Mapping[str, Any]) -> bytes:
    return b"".join(value.numpy().tobytes() for value in inputs.values() if isinstance(value, Tensor))
