"""BLIP: a ViT, a text encoder that attends to its states, and a decoder that attends to the encoder's.

The modules are transformers'. The passes are written here, so that texts share an image's keys and values.
Shape letters as in `batches`, with h heads, K tokens without padding, and M answers that are being written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isqrt
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BlipForQuestionAnswering, BlipVisionModel
from transformers.models.blip.modeling_blip import BlipEncoderLayer
from transformers.models.blip.modeling_blip_text import (
    BlipTextAttention,
    BlipTextLayer,
    BlipTextLMHeadModel,
    BlipTextModel,
)
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from mmf_dpt.backbones.attention import Refine, RefineContext, refined_softmax
from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, PhotoBatch, RegionBatch, TextBatch
from mmf_dpt.backbones.checkpoints.blip import (
    export_blip,
    load_blip,
    read_blip_config,
    read_vision_config,
    text_config,
)
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.decoder import AnswerDecoder, Hypotheses
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.processor import PhotoProcessor, Processor, TowerProcessor
from mmf_dpt.backbones.prompts import Prompt, PromptBuilder
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.errors import require_choice
from mmf_dpt.files.hub import read_pixel_statistics
from mmf_dpt.modules.frozen import prepare_linears
from mmf_dpt.modules.lora import add_lora
from mmf_dpt.modules.packing import Packing
from mmf_dpt.modules.shared_attention import KeysValues, SharedSources, SourceSlots, attend, split_heads
from mmf_dpt.modules.tensors import grid_boxes, masked_mean
from mmf_dpt.options import require_range
from mmf_dpt.shipped import default_config_path


@dataclass
class BlipOptions:
    """configs/backbones/blip.yaml describes them."""

    weights: str
    image_size: int | None
    tower: str
    tuned_layers: int | None
    lora_rank: int
    lora_targets: list[str]
    lora_alpha: int | None
    freeze_words: bool
    decoder: bool
    attention_layer: int | None
    max_text_length: int
    dropout: float

    def __post_init__(self) -> None:
        require_choice("tower", self.tower, ("cached", "frozen", "tuned"))
        require_range("tuned_layers", self.tuned_layers, 0)
        require_range("lora_rank", self.lora_rank, 0)
        require_range("lora_alpha", self.lora_alpha, 1)
        for target in self.lora_targets:
            require_choice("lora_targets", target, ("query", "key", "value", "dense"))
        require_range("max_text_length", self.max_text_length, 8)
        require_range("dropout", self.dropout, 0, 1)


class BlipTower(ImageTower):
    """The ViT. Its first state stands for the whole photo, and has an empty box."""

    def __init__(self, source: str, size: int) -> None:
        super().__init__(source, size)
        self.mean, self.std = read_pixel_statistics(source, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)

    def load(self) -> nn.Module:
        return load_blip(self.source).vision_model

    def shape(self) -> tuple[int, int]:
        vision = read_vision_config(self.source)
        return 1 + (self.size // cast(int, vision.patch_size)) ** 2, vision.hidden_size

    def export(self, folder: Path) -> Path:
        export_blip(self.source, folder, with_tower=True)
        return folder

    def forward(self, network: BlipVisionModel, photos: PhotoBatch) -> ImageStates:
        pixels = photos.normalized(self.mean, self.std)
        states = network.embeddings(pixels, interpolate_pos_encoding=True)
        for layer in network.encoder.layers:
            states = _vit_layer(cast(BlipEncoderLayer, layer), states)
        states = network.post_layernorm(states)
        side = isqrt(states.shape[1] - 1)
        boxes = F.pad(grid_boxes(side, side, photos.sizes), (0, 0, 1, 0))
        return ImageStates(states, torch.ones_like(states[..., 0], dtype=torch.bool), boxes, photos.sizes)


def _vit_layer(layer: BlipEncoderLayer, states: Tensor) -> Tensor:
    """What `layer` computes, without keeping its attention."""
    attention = layer.self_attn
    projections = attention.qkv(layer.layer_norm1(states)).chunk(3, dim=-1)
    queries, keys, values = (split_heads(projection, attention.num_heads) for projection in projections)
    states = states + attention.projection(attend(queries, KeysValues(keys, values)))
    return states + layer.mlp(layer.layer_norm2(states))


class _QuestionApart(Processor):
    """Prompts `[CLS] question [SEP] Answer: declaration [SEP]`, which start as the text that BLIP was trained on."""

    patches = 0

    @property
    def photo_tokens(self) -> int:
        return self.patches

    def encode_prompts(
        self, questions: Sequence[str], declarations: Sequence[str], form: str, answer_length: int
    ) -> list[Prompt]:
        return PromptBuilder(self.tokenizer, answer_length, form, ends_question=True).declared(questions, declarations)


class BlipTowerProcessor(_QuestionApart, TowerProcessor):
    """For the cached tower's states."""


class BlipPhotoProcessor(_QuestionApart, PhotoProcessor):
    """For a tower that runs on every batch."""


@dataclass(frozen=True)
class BlipImages(ImageStates):
    """Encoded images, with what each layer of the encoder reads of them."""

    memory: Sequence[KeysValues] = ()


@dataclass(frozen=True)
class BlipOutput(BackboneOutput):
    """The encoder's output, with what the decoder and a filled-in declaration read of the question."""

    question_states: Tensor  # [N, T, H]
    question_mask: Tensor  # [N, T]
    memory: Sequence[KeysValues]  # Of each layer's self-attention, with all texts' tokens as one source.
    places: Tensor  # [N, T]: each token's place in that


class _Tokens(Packing):
    """The K tokens that the encoder computes, and their attention to the `images` of their texts."""

    def __init__(self, mask: Tensor, image_index: Tensor) -> None:
        super().__init__(mask)
        self.images = SharedSources(self.pack(image_index[:, None].expand_as(mask)))


@dataclass(frozen=True)
class BlipHypotheses(Hypotheses):
    """Unfinished answers, with each layer's keys and values."""

    past: Sequence[KeysValues]  # Of the M answers' tokens so far.
    questions: Sequence[KeysValues]  # Of the N questions.
    question_mask: Tensor  # [N, T]


class BlipDecoder(AnswerDecoder[BlipOutput, BlipHypotheses]):
    """Reads a question's states, and none of its padding."""

    def __init__(self, decoder: BlipTextLMHeadModel) -> None:
        super().__init__()
        self.bert = decoder.bert
        self.head = decoder.cls.predictions
        self.start_id = cast(int, decoder.config.bos_token_id)
        self.end_id = cast(int, decoder.config.sep_token_id)

    def _read_questions(self, output: BlipOutput) -> list[KeysValues]:
        """Each layer's keys and values of the N questions."""
        packing = Packing(output.question_mask)
        states = packing.pack(output.question_states)
        return [_unpacked_keys_values(layer.crossattention, states, packing) for layer in _layers(self.bert)]

    def start(self, output: BlipOutput) -> BlipHypotheses:
        questions = self._read_questions(output)
        no_tokens = [KeysValues(layer.keys[:, :, :0], layer.values[:, :, :0]) for layer in questions]
        texts = torch.arange(len(output.pooled), device=output.pooled.device)
        empty = BlipHypotheses(output.pooled, texts, no_tokens, questions, output.question_mask)
        return self.extend(empty, texts, torch.full_like(texts, self.start_id))

    def extend(self, hypotheses: BlipHypotheses, parents: Tensor, tokens: Tensor) -> BlipHypotheses:
        texts = hypotheses.text_index[parents]
        slots = SourceSlots(texts, len(hypotheses.question_mask))
        position = torch.full_like(tokens[:, None], hypotheses.past[0].keys.shape[2])
        states = self.bert.embeddings(tokens[:, None], position)
        past = []
        for layer, earlier, questions in zip(_layers(self.bert), hypotheses.past, hypotheses.questions, strict=True):
            past.append(earlier.select(parents).followed_by(_keys_values(layer.attention, states)))
            states = layer.attention.output(attend(_queries(layer.attention, states), past[-1]), states)
            context = slots.attend(layer.crossattention.self.query(states[:, 0]), questions, hypotheses.question_mask)
            states = _feed_forward(layer, layer.crossattention.output(context[:, None], states))
        return BlipHypotheses(states[:, 0], texts, past, hypotheses.questions, hypotheses.question_mask)

    def teacher_forced(self, output: BlipOutput, text_index: Tensor, tokens: Tensor, packing: Packing) -> Tensor:
        states = packing.pack(self.bert.embeddings(F.pad(tokens, (1, -1), value=self.start_id)))
        length = tokens.shape[1]
        is_earlier = torch.ones(length, length, dtype=torch.bool, device=tokens.device).tril()
        question_mask = output.question_mask[text_index][:, None, None]
        for layer, questions in zip(_layers(self.bert), self._read_questions(output), strict=True):
            queries = _unpacked_queries(layer.attention, states, packing)
            memory = _unpacked_keys_values(layer.attention, states, packing)
            states = layer.attention.output(packing.pack(attend(queries, memory, is_earlier)), states)
            cross = layer.crossattention
            context = attend(_unpacked_queries(cross, states, packing), questions.select(text_index), question_mask)
            states = _feed_forward(layer, cross.output(packing.pack(context), states))
        return states

    def token_logits(self, states: Tensor) -> Tensor:
        return self.head(states)


@register_backbone("blip", default_config_path("backbones/blip"))
class Blip(Backbone[BlipOptions, RegionBatch | PhotoBatch]):
    """BLIP (Li et al., 2022), which reads photos and needs no detector.

    A question's tokens do not attend to its declaration, and the decoder reads only them. So with any prompt, the
    untrained model answers as it does to the question alone.
    """

    options_class = BlipOptions
    source_options = ("weights",)
    frozen_are_pretrained = True
    comes_with_decoder = True
    is_pictured_by_grad_cam = True
    saw_benchmark_photos = True

    def __init__(self, options: BlipOptions, processor: Processor, blip: BlipForQuestionAnswering) -> None:
        config = text_config(blip.config)
        super().__init__(options, processor, config.hidden_size)
        require_range("attention_layer", options.attention_layer, 1, config.num_hidden_layers + 1)
        lowest_tuned = config.num_hidden_layers - options.tuned_layers + 1 if options.tuned_layers else 1
        default_layer = max(round(config.num_hidden_layers * 2 / 3), lowest_tuned)
        self.attention_layer = (options.attention_layer or default_layer) - 1
        self.encoder = blip.text_encoder
        self._choose_what_trains(blip.text_encoder)
        if options.decoder:
            self.answer_decoder = BlipDecoder(blip.text_decoder).requires_grad_(False)
            self._choose_what_trains(blip.text_decoder.bert)
        self.tower = _tower(options)
        self.vit = None if options.tower == "cached" else blip.vision_model.requires_grad_(options.tower == "tuned")
        prepare_linears(self)

    @classmethod
    def needs_photos(cls, options: BlipOptions) -> bool:
        return True

    @classmethod
    def recognize(cls, checkpoint: PretrainedCheckpoint) -> int | None:
        return 0 if checkpoint.config.get("model_type") == "blip" else None

    @classmethod
    def load_tower(cls, options: BlipOptions) -> BlipTower:
        return _tower(options)

    @classmethod
    def load_processor(cls, options: BlipOptions) -> Processor:
        positions = text_config(read_blip_config(options.weights)).max_position_embeddings
        tokenizer = Tokenizer.from_pretrained(options.weights, min(options.max_text_length, positions))
        tower = _tower(options)
        is_cached = options.tower == "cached"
        processor = BlipTowerProcessor(tokenizer, tower) if is_cached else BlipPhotoProcessor(tokenizer, tower.size)
        processor.patches = tower.shape()[0]
        return processor

    @classmethod
    def load(cls, options: BlipOptions, processor: Processor, feature_size: int) -> "Blip":
        return cls(options, processor, load_blip(options.weights, options.dropout))

    def export(self, folder: Path) -> dict[str, Path | None]:
        export_blip(self.options.weights, folder, with_tower=self.vit is None)
        return {"weights": self.processor.tokenizer.save(folder)}

    def _choose_what_trains(self, bert: BlipTextModel) -> None:
        options = self.options
        layers = _layers(bert)
        tuned = layers[::-1][: options.tuned_layers]  # From the top.
        bert.requires_grad_(options.tuned_layers is None and not options.lora_rank)
        for layer in tuned:
            if options.lora_rank:
                add_lora(layer, options.lora_rank, options.lora_targets, options.lora_alpha)
            else:
                layer.requires_grad_(True)
        bert.embeddings.word_embeddings.requires_grad_(not options.freeze_words)

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.encoder.embeddings.word_embeddings

    def encode_images(self, images: RegionBatch | PhotoBatch) -> BlipImages:
        if isinstance(images, RegionBatch):
            encoded = ImageStates.of_regions(images.features.float(), images)
        else:
            encoded = self.tower.forward(cast(BlipVisionModel, self.vit), images)
        memory = [_keys_values(layer.crossattention, encoded.states) for layer in _layers(self.encoder)]
        return BlipImages(encoded.states, encoded.mask, encoded.boxes, encoded.sizes, memory=memory)

    def forward(self, texts: TextBatch, images: ImageStates, refine: Refine | None = None) -> BlipOutput:
        return self._encode(texts, images, refine, None)

    def forward_filled(
        self, texts: TextBatch, images: ImageStates, prompts: BackboneOutput, refine: Refine | None = None
    ) -> BlipOutput:
        """Only the declarations are computed, as no answer changes a question's states."""
        has_no_question = self._question_mask(texts).gather(1, texts.output_positions).any()
        if has_no_question or not isinstance(prompts, BlipOutput):
            return self(texts, images, refine)
        return self._encode(texts, images, refine, prompts)

    def _encode(
        self, texts: TextBatch, images: ImageStates, refine: Refine | None, known: BlipOutput | None
    ) -> BlipOutput:
        """The encoder's pass over the K tokens that are neither padding nor in a question that is `known`."""
        if not isinstance(images, BlipImages):
            raise TypeError("BLIP reads the images that its own encode_images gives.")
        in_question = self._question_mask(texts)
        if not texts.output_positions.shape[1]:  # Nothing would read a declaration.
            texts = replace(texts, mask=in_question)
        visible = torch.where(in_question[..., None], in_question[:, None], texts.mask[:, None])[:, None]
        embedded = self.encoder.embeddings(inputs_embeds=self.embed_tokens(texts.ids).clone())  # It adds in place.
        question = masked_mean(embedded, in_question)
        image = images.states.mean(1).index_select(0, texts.image_index)
        tokens = _Tokens(texts.mask & ~in_question if known else texts.mask, texts.image_index)
        is_output = in_question.scatter(1, texts.output_positions, True)  # What heads and the decoder read.
        output_tokens = _Tokens(tokens.mask & is_output, texts.image_index)
        longest_question = int(in_question.sum(1).max())
        places = tokens.places()
        if known:
            known_places = F.pad(known.places[texts.question_index], (0, places.shape[1] - known.places.shape[1]))
            places = torch.where(in_question, known_places, places + known.memory[0].keys.shape[2])
        states = tokens.pack(embedded)  # [K, H]
        text_memory = []

        layers = _layers(self.encoder)
        for number, (layer, image_memory) in enumerate(zip(layers, images.memory, strict=True)):
            memory = _keys_values(layer.attention, states[None])
            text_memory.append(known.memory[number].followed_by(memory) if known else memory)
            is_last = number == len(layers) - 1
            if is_last and number != self.attention_layer:
                states = output_tokens.pack(tokens.unpack(states))
                tokens = output_tokens
            queries = _unpacked_queries(layer.attention, states, tokens)
            context = attend(queries, text_memory[-1].gather(places), visible)
            states = layer.attention.output(tokens.pack(context), states)

            queries = _queries(layer.crossattention, states[:, None])  # Each token attends to its image on its own.
            if number == self.attention_layer:
                refine_context = RefineContext(question, image, texts, images, query_mask=tokens.mask)
                attention = self._softmax(tokens.images.logits(queries, image_memory), tokens, refine_context, refine)
                context = tokens.images.context(attention, image_memory)
                mean_attention = tokens.unpack(attention.detach().mean((1, 2)))
            else:
                context = tokens.images.attend(queries, image_memory)
            states = _feed_forward(layer, layer.crossattention.output(context[:, 0], states))

        states = tokens.unpack(states)
        question_states = states[:, :longest_question]
        to_patches = _attention_to_patches(mean_attention, in_question, texts.output_positions)
        if known:
            question_states = known.question_states[:, :longest_question].index_select(0, texts.question_index)
            to_patches[:, 0] = known.attention[texts.question_index, 0]
        return BlipOutput(
            pooled=question_states[:, 0],
            states=states.take_along_dim(texts.output_positions[..., None], dim=1),
            question=question,
            image=image,
            attention=to_patches,
            question_states=question_states,
            question_mask=in_question[:, :longest_question],
            memory=text_memory,
            places=places,
        )

    def _softmax(self, logits: Tensor, packing: Packing, context: RefineContext, refine: Refine | None) -> Tensor:
        """The attention [K, h, 1, R] of packed tokens. Only a refinement needs them text by text."""
        if refine is None:
            return logits.softmax(-1, torch.float32)
        mask = context.images.mask[context.texts.image_index]
        return packing.pack(refined_softmax(packing.unpack(logits), mask, self.sites[0], context, refine))

    def map_box_prior(self, prior: Tensor, boxes: Tensor, texts: TextBatch, images: ImageStates) -> Tensor:
        """A prior on its own patches needs no overlaps, which would cost more than the layer."""
        if torch.equal(boxes, images.boxes[texts.image_index, 1:]):
            return F.pad(prior, (1, 0))
        return super().map_box_prior(prior, boxes, texts, images)

    def _question_mask(self, texts: TextBatch) -> Tensor:
        """[N, T]: true up to the first [SEP], which is included."""
        is_separator = (texts.ids == self.processor.tokenizer.sep_id).long()
        return is_separator.cumsum(1) == is_separator


def _tower(options: BlipOptions) -> BlipTower:
    vision = read_vision_config(options.weights)
    patch_size = cast(int, vision.patch_size)
    require_range("image_size", options.image_size, patch_size)
    size = options.image_size or cast(int, vision.image_size)
    return BlipTower(options.weights, size - size % patch_size)


def _layers(bert: BlipTextModel) -> list[BlipTextLayer]:
    return list(bert.encoder.layer)


def _queries(attention: BlipTextAttention, states: Tensor) -> Tensor:
    return split_heads(attention.self.query(states), attention.self.num_attention_heads)


def _keys_values(attention: BlipTextAttention, states: Tensor) -> KeysValues:
    return KeysValues.of(attention.self.key, attention.self.value, states, attention.self.num_attention_heads)


def _unpacked_queries(attention: BlipTextAttention, states: Tensor, packing: Packing) -> Tensor:
    """The queries [N, h, T, d] of packed `states` [K, H]."""
    return split_heads(packing.unpack(attention.self.query(states)), attention.self.num_attention_heads)


def _unpacked_keys_values(attention: BlipTextAttention, states: Tensor, packing: Packing) -> KeysValues:
    keys = split_heads(packing.unpack(attention.self.key(states)), attention.self.num_attention_heads)
    values = split_heads(packing.unpack(attention.self.value(states)), attention.self.num_attention_heads)
    return KeysValues(keys, values)


def _feed_forward(layer: BlipTextLayer, states: Tensor) -> Tensor:
    hidden = layer.intermediate(states)
    return layer.output(hidden, states)


def _attention_to_patches(attention: Tensor, in_question: Tensor, output_positions: Tensor) -> Tensor:
    """From each token's [N, T, R] to [N, 1 + A, R]: the mean over the question, then each output position's.

    State 0 is no place in the photo, so it gets none.
    """
    by_token = F.pad(attention[..., 1:], (1, 0))
    at_outputs = by_token.take_along_dim(output_positions[..., None], dim=1)
    return torch.cat([masked_mean(by_token, in_question)[:, None], at_outputs], dim=1)
