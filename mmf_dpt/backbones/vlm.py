"""A decoder-only vision-language model, through `AutoModelForImageTextToText`, its own processor and its chat template.

The template puts the image first. All that is read after one image forms a tree: questions branch from the image, and
answers from their question. A pass packs only the tree's new tokens, and each attends to the tokens on its own path.

Shape letters as in `batches`, with S tokens of an image's prefix, K new tokens, and M answers that are being written.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoModelForImageTextToText,
    AutoProcessor,
    BatchFeature,
    PreTrainedModel,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
from transformers.utils import logging as transformers_logging

from mmf_dpt.backbones.attention import Refine
from mmf_dpt.backbones.batches import BackboneOutput, ImageBatch, ImageStates, RegionBatch, TextBatch
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.decoder import AnswerDecoder, Hypotheses
from mmf_dpt.backbones.interface import Backbone, PretrainedHeads
from mmf_dpt.backbones.processor import Processor, batch_regions
from mmf_dpt.backbones.prompts import Prompt, split_at_mask
from mmf_dpt.backbones.registry import register_backbone
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, join_names, require_choice
from mmf_dpt.files.hub import NO_HUB_KERNELS, read_config, split_revision
from mmf_dpt.modules.packing import Packing
from mmf_dpt.modules.shared_attention import KeysValues
from mmf_dpt.modules.tensors import NO_INDEX, length_mask, masked_mean
from mmf_dpt.options import reject_unknown_keys, require_range
from mmf_dpt.shipped import default_config_path

Tokens = tuple[int, ...]
Text = tuple[int, Tokens]  # An image's index, and the tokens that follow its prefix.

SEPARATOR = NO_INDEX  # In a prompt's ids: between the question and its verification, and in the blank.
TREE_ATTENTION = "mmf_dpt_tree"
# What image processors call the cutting of a photo into tiles.
TILE_SETTINGS = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
LONGEST_TEXT = 16_384  # No question within the limit on characters is cut.


@dataclass
class VlmOptions:
    """configs/backbones/vlm.yaml describes them."""

    weights: str
    dtype: str | None
    tower: str
    tiles: bool
    image_options: dict[str, Any] | None
    instruction: str
    verification: str
    capitalize: bool
    full_stop: bool
    lora_rank: int
    tuned_layers: int | None
    gradient_checkpointing: bool
    share_prefixes: bool

    def __post_init__(self) -> None:
        require_choice("dtype", self.dtype or "auto", ("auto", "float32", "bfloat16", "float16"))
        require_choice("tower", self.tower, ("cached", "frozen"))
        require_range("lora_rank", self.lora_rank, 0)
        require_range("tuned_layers", self.tuned_layers, 1)
        if "{question}" not in self.instruction:
            raise UserError("instruction must have {question} in it.")
        if self.verification.count("{declaration}") != 1:
            raise UserError("verification must have {declaration} in it, once.")


# Text and photos


@dataclass(frozen=True)
class ChatPhotos(ImageBatch):
    """Photos as the model's own processor gives them, each with the chat's tokens up to the question."""

    inputs: Sequence[BatchFeature]

    def blank(self) -> NoReturn:
        raise TypeError("A backbone with a decoder is not calibrated on a blank image.")


class ChatProcessor(Processor):
    """A prompt is two user's turns that follow the image: the question, SEPARATOR, and the question's verification."""

    reads_photos = True

    def __init__(self, options: VlmOptions) -> None:
        self.options = options
        self.pretrained = _load_hub_processor(options)
        super().__init__(Tokenizer(self.pretrained.tokenizer, LONGEST_TEXT))
        before_question, self._before_reply, self.after_reply = self._chat_frame({"type": "image"})
        if before_question == self._chat_frame()[0]:
            raise UserError(f"The chat template of '{options.weights}' does not put the image before the question.")
        self._prefix = before_question.rstrip(" ")  # A space is part of the token after it.
        self._question_lead = before_question[len(self._prefix) :]
        self._turn_end = self._before_reply.rstrip(" ")
        special = (token.content for token in self.pretrained.tokenizer.added_tokens_decoder.values() if token.special)
        self._special_token = re.compile("|".join(map(re.escape, special)))
        self.tower = ChatTower(self) if options.tower == "cached" else None

    def _chat_frame(self, *images: dict[str, str]) -> list[str]:
        """The template's text before a question, between that and its reply, and after the reply."""
        slot = {"type": "text", "text": "@TEXT@"}
        chat = [{"role": "user", "content": [*images, slot]}, {"role": "assistant", "content": [slot]}]
        return self.pretrained.apply_chat_template(chat, tokenize=False).split(slot["text"])

    @property
    def key(self) -> list[str]:
        return [*super().key, self._prefix, self._before_reply, self.options.instruction, self.options.verification]

    @property
    def image_key(self) -> list[str]:
        """Stands for `chat_photos` in the tower's cache."""
        images = self.pretrained.image_processor
        return [self._prefix, type(images).__name__, images.to_json_string()]

    def encode_after(self, context: str, text: str) -> list[int]:
        """The ids of `text` where it follows `context`. On its own it may be tokenized in another way."""
        alone, together = self.pretrained.tokenizer([context, context + text], add_special_tokens=False)["input_ids"]
        return together[len(alone) :]

    def _as_plain_text(self, text: str) -> str:
        """A user's text, in which no "<image>" is taken for the special token."""
        return self._special_token.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text.strip())

    def _after_image(self, text: str) -> list[int]:
        return self.encode_after(self._prefix, self._question_lead + text)

    def _after_word(self, text: str) -> list[int]:
        return self.encode_after("1", text)  # No token joins a digit to what follows it.

    def encode_questions(self, questions: Sequence[str]) -> list[Prompt]:
        prompts = []
        lead = self.options.instruction.partition("{question}")[0]
        for question in map(self._as_plain_text, questions):
            ids = self._after_image(self.options.instruction.replace("{question}", question) + self._turn_end)
            span = range(len(self._after_image(lead.rstrip())), len(self._after_image(lead + question)))
            in_question = [0 if position in span else NO_INDEX for position in range(len(ids))]
            prompts.append(Prompt(ids=ids, word_index=in_question, blank=0))
        return prompts

    def encode_prompts(
        self, questions: Sequence[str], declarations: Sequence[str], form: str, answer_length: int
    ) -> list[Prompt]:
        require_choice("On a chat model, prompt", form, ("declaration", "mask"))
        prompts = []
        for asking, question, declaration in zip(
            self.encode_questions(questions), questions, declarations, strict=True
        ):
            halves = self.options.verification.split("{declaration}")
            opening, closing = (half.replace("{question}", self._as_plain_text(question)) for half in halves)
            before, after = split_at_mask(self._as_plain_text(declaration))
            ids = [*asking["ids"], SEPARATOR, *self._after_image((opening + before).rstrip(" "))]
            blank = len(ids)
            ids += [SEPARATOR, *self._after_word(after + closing + self._turn_end)]
            word_index = asking["word_index"] + [NO_INDEX] * (len(ids) - len(asking["ids"]))
            prompts.append(Prompt(ids=ids, word_index=word_index, blank=blank))
        return prompts

    def encode_answers(self, answers: Sequence[str]) -> list[list[int]]:
        return [self._after_word(f" {self._as_plain_text(answer)}") or self._after_word(" ?") for answer in answers]

    def encode_replies(self, answers: Sequence[str]) -> list[list[int]]:
        lead = self._before_reply[len(self._turn_end) :]
        replies = []
        for answer in map(self._as_plain_text, answers):
            reply = answer[:1].upper() + answer[1:] if self.options.capitalize else answer
            if self.options.full_stop and not reply.endswith("."):
                reply += "."
            replies.append(self.encode_after(self._turn_end, lead + reply))
        return replies

    def reply_as_answer(self, tokens: list[int]) -> list[int]:
        return self.encode_answers([self.tokenizer.decode(tokens).removesuffix(".")])[0]

    def batch_images(self, images: Sequence[Any]) -> ImageBatch:
        return batch_regions(images) if self.tower else self.chat_photos(images)

    def chat_photos(self, photos: Sequence[Image.Image]) -> ChatPhotos:
        first_token = self.pretrained.tokenizer.bos_token
        settings = {"add_special_tokens": not (first_token and self._prefix.startswith(first_token))}
        inputs = [
            self.pretrained(text=[self._prefix], images=[[photo]], return_tensors="pt", **settings) for photo in photos
        ]
        return ChatPhotos(torch.tensor([photo.size for photo in photos], dtype=torch.float32), inputs)


# An image's prefix


class _DecoderReached(Exception):
    """Ends a forward pass before the language model, and carries that one's arguments."""


@dataclass(frozen=True)
class PhotoPrefix:
    """A prefix as the processor's `inputs`."""

    inputs: Mapping[str, Any]

    @torch.no_grad()
    def decoder_inputs(self, model: PreTrainedModel, tokens: Tokens = ()) -> dict[str, Any]:
        """What the model gives its language model for this prefix and then `tokens`. This runs its image tower."""
        inputs = BatchFeature(self._followed_by(tokens)).to(device=model.device, dtype=model.dtype)

        def intercept(_module: nn.Module, _positional: object, arguments: dict[str, Any]) -> NoReturn:
            raise _DecoderReached(arguments)

        with model.get_decoder().register_forward_pre_hook(intercept, with_kwargs=True):
            try:
                model(**inputs, use_cache=False)
            except _DecoderReached as reached:
                return reached.args[0]
        raise UserError(f"{type(model).__name__} does not call its language model, so it cannot be a backbone.")

    def _followed_by(self, tokens: Tokens) -> dict[str, Any]:
        ids = self.inputs["input_ids"]
        longer = dict(self.inputs)
        for name, value in self.inputs.items():
            if isinstance(value, Tensor) and value.shape[:2] == ids.shape:
                last = torch.zeros_like(value[:, -1:]) if name.endswith("type_ids") else value[:, -1:]
                longer[name] = torch.cat([value, *[last] * len(tokens)], dim=1)
        return {**longer, "input_ids": torch.cat([ids, ids.new_tensor([tokens])], dim=1)}


@dataclass(frozen=True)
class CachedPrefix:
    """A prefix as `ChatTower`'s `states` [S, H + axes]: each token's embedding, and then its position on each axis."""

    states: Tensor

    def decoder_inputs(self, model: PreTrainedModel, tokens: Tokens = ()) -> dict[str, Any]:
        """As for a `PhotoPrefix`."""
        words = model.get_input_embeddings()(self.states.new_tensor(tokens, dtype=torch.long))
        embedded = torch.cat([self.states[:, : words.shape[1]].to(words.dtype), words])
        positions = self.states[:, words.shape[1] :].T.long()
        following = positions.max() + 1 + torch.arange(len(tokens), device=positions.device)
        positions = torch.cat([positions, following.expand(len(positions), -1)], dim=1)
        positions = positions[:, None] if len(positions) > 1 else positions
        mask = torch.ones_like(embedded[None, :, 0], dtype=torch.long)
        return {"inputs_embeds": embedded[None], "position_ids": positions, "attention_mask": mask, "use_cache": False}


def _positions(decoder_inputs: Mapping[str, Any]) -> Tensor:
    """Each token's position [axes, S]. Some models place an image's tokens by row and column."""
    embedded = decoder_inputs["inputs_embeds"]
    given = decoder_inputs.get("position_ids")
    positions = torch.arange(embedded.shape[1], device=embedded.device) if given is None else given
    return positions.reshape(-1, embedded.shape[1])


class ChatTower(ImageTower):
    """All of the model that comes before its language model. Its states are a `CachedPrefix`'s."""

    dtype = torch.float32  # Positions must stay exact.

    def __init__(self, processor: ChatProcessor) -> None:
        super().__init__(processor.options.weights, size=512)  # Only for the estimate of the cache's size.
        self.processor = processor

    @cached_property
    def key(self) -> list[object]:
        return [*super().key, self.processor.options.dtype, self.processor.image_key]

    def load(self) -> nn.Module:
        model = _load_model(self.processor.options)
        model.get_decoder().layers = nn.ModuleList()
        return model

    def batch(self, photos: Sequence[Image.Image]) -> ChatPhotos:
        return self.processor.chat_photos(photos)

    def forward(self, network: PreTrainedModel, photos: ChatPhotos) -> ImageStates:
        prefixes = []
        for inputs in photos.inputs:
            arguments = PhotoPrefix(inputs).decoder_inputs(network)
            self._require_plain(arguments)
            prefixes.append(torch.cat([arguments["inputs_embeds"][0].float(), _positions(arguments).T], dim=1))
        states = pad_sequence(prefixes, batch_first=True)
        mask = length_mask(torch.tensor([len(prefix) for prefix in prefixes], device=states.device), states.shape[1])
        return ImageStates(states, mask, states.new_zeros(*mask.shape, 4), photos.sizes)

    def _require_plain(self, arguments: Mapping[str, Any]) -> None:
        others = {name for name, value in arguments.items() if isinstance(value, Tensor | list | tuple | dict)}
        others -= {"inputs_embeds", "position_ids", "cache_position"}
        if getattr(arguments.get("attention_mask"), "ndim", None) == 2:
            others.remove("attention_mask")
        if others:
            raise UserError(
                f"The language model of '{self.source}' reads {join_names(sorted(others))}, which the cache cannot "
                "hold. Set model_config.dpt.backbone.tower=frozen."
            )


# Reading text after a prefix


@dataclass(frozen=True)
class Tree:
    """One image's prefix, and the language model's last state [H] after each text that was read and its beginnings."""

    prefix: PhotoPrefix | CachedPrefix
    mean: Tensor  # [H]: of the prefix's embeddings
    length: int  # S
    next_position: int
    states: Mapping[Tokens, Tensor] = field(default_factory=dict)
    memory: Mapping[int, KeysValues] = field(default_factory=dict)  # By layer: the prefix's, and then as in `states`.

    def unread(self, texts: Sequence[Tokens]) -> list[Tokens]:
        """The beginnings of `texts` that have no state yet, each after its own beginnings."""
        beginnings = (text[:length] for text in texts for length in range(1, len(text) + 1))
        return [beginning for beginning in dict.fromkeys(beginnings) if beginning not in self.states]


class Reader:
    """The plain path: each text is a forward pass of its own, from its image on."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    def start(self, prefix: PhotoPrefix | CachedPrefix) -> Tree:
        inputs = prefix.decoder_inputs(self.model)
        embedded = inputs["inputs_embeds"][0]
        next_position = int(_positions(inputs).max()) + 1
        return Tree(prefix, embedded.float().mean(0), len(embedded), next_position, memory=self._memory(inputs))

    def read(self, trees: Sequence[Tree], texts: Sequence[Text]) -> tuple[list[Tree], Tensor]:
        """The trees with `texts` in them, and the state [N, H] after each text."""
        by_image: list[list[Tokens]] = [[] for _ in trees]
        for image, tokens in texts:
            by_image[image].append(tokens)
        unread = {image: tree.unread(by_image[image]) for image, tree in enumerate(trees)}
        growing = [image for image, new in unread.items() if new]
        grown = list(trees)
        if growing:
            new_trees = self._grow([trees[image] for image in growing], [unread[image] for image in growing])
            for image, tree in zip(growing, new_trees, strict=True):
                grown[image] = tree
        return grown, torch.stack([grown[image].states[tokens] for image, tokens in texts])

    def _memory(self, decoder_inputs: Mapping[str, Any]) -> dict[int, KeysValues]:
        return {}

    def _grow(self, trees: Sequence[Tree], unread: Sequence[Sequence[Tokens]]) -> Iterator[Tree]:
        for tree, texts in zip(trees, unread, strict=True):
            states = dict(tree.states)
            for text in sorted(texts, key=len, reverse=True):
                if text not in states:
                    output = self.model.get_decoder()(**tree.prefix.decoder_inputs(self.model, text))
                    own = output.last_hidden_state[0, -len(text) :]
                    states |= {text[:length]: state for length, state in enumerate(own, 1)}
            yield replace(tree, states=states)


class Growth:
    """The new tokens that one pass adds to a `tree`: the last one of each of the `texts`."""

    def __init__(self, tree: Tree, texts: Sequence[Tokens]) -> None:
        self.tree = tree
        self.texts = texts
        self.memory: dict[int, KeysValues] = {}
        places = {text: place for place, text in enumerate([*tree.states, *texts], tree.length)}
        visible = np.zeros((len(texts), tree.length + len(places)), bool)
        visible[:, : tree.length] = True
        for row, text in zip(visible, texts, strict=True):
            row[[places[text[:length]] for length in range(1, len(text) + 1)]] = True
        depths = [*range(tree.length), *(tree.length + len(text) - 1 for text in places)]
        self._visible = torch.from_numpy(visible).to(tree.mean.device)
        self._depths = torch.tensor(depths, device=tree.mean.device)

    def mask(self, sliding_window: int | None) -> Tensor:
        """[1, 1, K, all tokens]: what each new token attends to."""
        if sliding_window is None:
            return self._visible[None, None]
        distances = self._depths[-len(self.texts) :, None] - self._depths
        return (self._visible & (distances < sliding_window))[None, None]


def _tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    prefix_memory: dict[int, KeysValues] | None = None,
    growths: Sequence[Growth] = (),
    **settings: Any,
) -> tuple[Tensor, None]:
    """transformers' own attention, which fills a `prefix_memory`, or else runs once for each of the `growths`.

    A memory keeps its first entry, as gradient checkpointing runs a layer again.
    """
    attend = AttentionInterface()["sdpa"]
    layer: Any = module.layer_idx
    if prefix_memory is not None:
        prefix_memory.setdefault(layer, KeysValues(key, value))
    if not growths:
        return attend(module, query, key, value, attention_mask, **settings)
    sizes = [len(growth.texts) for growth in growths]
    parts = (tensor.split(sizes, dim=2) for tensor in (query, key, value))
    contexts = []
    for growth, queries, keys, values in zip(growths, *parts, strict=True):
        memory = growth.tree.memory[layer].followed_by(KeysValues(keys, values))
        growth.memory.setdefault(layer, memory)
        mask = growth.mask(settings.get("sliding_window"))
        contexts.append(attend(module, queries, memory.keys, memory.values, mask, **settings)[0])
    return torch.cat(contexts, dim=1), None


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
AttentionMaskInterface.register(TREE_ATTENTION, AttentionMaskInterface()["sdpa"])


class SharingReader(Reader):
    """Computes each token of a tree once. The language model's attention must be TREE_ATTENTION."""

    def _memory(self, decoder_inputs: Mapping[str, Any]) -> dict[int, KeysValues]:
        memory: dict[int, KeysValues] = {}
        self.model.get_decoder()(**decoder_inputs, prefix_memory=memory)
        return memory

    def _grow(self, trees: Sequence[Tree], unread: Sequence[Sequence[Tokens]]) -> Iterator[Tree]:
        growths = [Growth(tree, texts) for tree, texts in zip(trees, unread, strict=True)]
        ids = [text[-1] for texts in unread for text in texts]
        positions = [growth.tree.next_position + len(text) - 1 for growth in growths for text in growth.texts]
        device = self.model.device
        output = self.model.get_decoder()(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),  # So that it builds none.
            use_cache=False,
            growths=growths,
        )
        by_tree = output.last_hidden_state[0].split([len(texts) for texts in unread])
        for growth, states in zip(growths, by_tree, strict=True):
            new_states = dict(zip(growth.texts, states, strict=True))
            yield replace(growth.tree, states={**growth.tree.states, **new_states}, memory=growth.memory)


TRIAL_PREFIX = (20, 21, 22)
TRIAL_TEXTS = [(0, (23, 24, 25)), (0, (23, 26))]


def _trial(reader: Reader) -> tuple[Tree, Tensor]:
    """The tree and the states of two texts that share a beginning, after a prefix without an image."""
    ids = torch.tensor([TRIAL_PREFIX])
    tree = reader.start(PhotoPrefix({"input_ids": ids, "attention_mask": torch.ones_like(ids)}))
    return tree, reader.read([tree], TRIAL_TEXTS)[1]


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    tolerance = 1e-4 if theirs.dtype == torch.float32 else 0.05
    return bool((ours - theirs).float().norm() <= tolerance * theirs.float().norm())


@torch.no_grad()
def choose_reader(model: PreTrainedModel) -> Reader:
    """One that shares prefixes, if all layers are self-attention and a trial gives the plain path's states."""
    decoder = model.get_decoder()
    _, expected = _trial(Reader(model))
    usual_attention = decoder.get_correct_attn_implementation(None)
    decoder.set_attn_implementation(TREE_ATTENTION)
    with suppress(TypeError, ValueError, AttributeError, KeyError):  # Layers that do not take what sharing passes.
        tree, states = _trial(SharingReader(model))
        if len(tree.memory) == decoder.config.num_hidden_layers and _agree(states, expected):
            return SharingReader(model)
    decoder.set_attn_implementation(usual_attention)
    notice("This model's layers cannot share an image's work exactly, so each text takes a whole pass.")
    return Reader(model)


# The backbone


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

    def __init__(self, reader: Reader, end_id: int) -> None:
        super().__init__()
        self.reader = reader
        self.end_id = end_id
        with torch.no_grad():
            states = torch.linspace(-4, 4, reader.model.get_output_embeddings().in_features)[None]
            self.head_is_last = _agree(self._head_logits(states), self._model_logits(states))

    def start(self, output: ChatOutput) -> ChatHypotheses:
        text_index = torch.arange(len(output.texts), device=output.pooled.device)
        return ChatHypotheses(output.pooled, text_index, output.trees, output.texts)

    def extend(self, hypotheses: ChatHypotheses, parents: Tensor, tokens: Tensor) -> ChatHypotheses:
        earlier = [hypotheses.texts[parent] for parent in parents.tolist()]
        texts = [(image, (*ids, token)) for (image, ids), token in zip(earlier, tokens.tolist(), strict=True)]
        trees, states = self.reader.read(hypotheses.trees, texts)
        return ChatHypotheses(states, hypotheses.text_index[parents], trees, texts)

    def teacher_forced(self, output: ChatOutput, text_index: Tensor, tokens: Tensor, packing: Packing) -> Tensor:
        texts = []
        for index, reply, length in zip(
            text_index.tolist(), tokens.tolist(), packing.mask.sum(1).tolist(), strict=True
        ):
            image, question = output.texts[index]
            texts += [(image, (*question, *reply[:position])) for position in range(length)]
        return self.reader.read(output.trees, texts)[1]

    def token_logits(self, states: Tensor) -> Tensor:
        return (self._head_logits(states) if self.head_is_last else self._model_logits(states)).float()

    def _head_logits(self, states: Tensor) -> Tensor:
        head = self.reader.model.get_output_embeddings()
        return head(states.to(head.weight))

    def _model_logits(self, states: Tensor) -> Tensor:
        """For a model that scales or caps its logits: a pass over one token, whose head is given `states` instead."""
        model = self.reader.model
        head = model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda *_: states.to(head.weight)[None]):
            return model(input_ids=torch.tensor([TRIAL_PREFIX[:1]], device=model.device), use_cache=False).logits[0]


@register_backbone("vlm", default_config_path("backbones/vlm"))
class Vlm(Backbone[VlmOptions, RegionBatch | ChatPhotos]):
    """A chat model. p1 is the likelihood of its reply, and p2 its "yes" against its "no" to a filled-in declaration."""

    options_class = VlmOptions
    source_options = ("weights",)
    frozen_are_pretrained = True
    export_has_weights = True
    comes_with_decoder = True
    reads_blank = False
    zero_shot_options: ClassVar[Mapping[str, object]] = {"lora_rank": 0}
    sites = ()
    processor: ChatProcessor

    def __init__(self, options: VlmOptions, processor: ChatProcessor, model: PreTrainedModel) -> None:
        decoder = model.get_decoder()
        super().__init__(options, processor, decoder.config.hidden_size)
        self.model = model.requires_grad_(False)
        self.reader = choose_reader(model) if options.share_prefixes else Reader(model)
        self.answer_decoder = ChatDecoder(self.reader, _end_of_reply(model, processor))
        if options.lora_rank:
            _add_lora(decoder, options.lora_rank, options.tuned_layers)
        if options.gradient_checkpointing:
            enable = getattr(decoder, "activation_checkpointing_enable", decoder.gradient_checkpointing_enable)
            enable({"use_reentrant": False})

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
        return cls(options, processor, _load_model(options))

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
            trees = [self.reader.start(PhotoPrefix(inputs)) for inputs in images.inputs]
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


# Loading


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
    except OSError as error:
        raise UserError(f"'{source}' cannot be loaded. {str(error).splitlines()[0]}") from error


def _load_hub_processor(options: VlmOptions) -> Any:
    with _loading(options.weights) as arguments:
        processor = AutoProcessor.from_pretrained(**arguments)
    if not getattr(processor, "chat_template", None):
        raise UserError(f"'{options.weights}' has no chat template. Take the model's instruction-tuned version.")
    images = processor.image_processor
    known = images.to_dict()
    settings = {} if options.tiles else {name: False for name in TILE_SETTINGS if name in known}
    reject_unknown_keys(options.image_options or {}, list(known), "image_options")
    processor.image_processor = type(images).from_dict({**known, **settings, **(options.image_options or {})})
    return processor


def _load_model(options: VlmOptions) -> PreTrainedModel:
    dtype = options.dtype or ("auto" if torch.cuda.is_available() else "float32")
    with _loading(options.weights) as arguments:
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            **arguments, dtype=dtype, output_loading_info=True, **NO_HUB_KERNELS
        )
    model, loading = loaded
    if missing := sorted(loading["missing_keys"]):
        raise UserError(f"The weights in '{options.weights}' lack {join_names(missing)}.")
    if model.config.is_encoder_decoder:
        raise UserError(f"'{options.weights}' has a text encoder, and the backbone vlm takes decoder-only models.")
    return model


def _end_of_reply(model: PreTrainedModel, processor: ChatProcessor) -> int:
    """Of the tokens at which `generate` stops, the one with which the template ends a reply, or else the first."""
    stop = model.generation_config.eos_token_id
    stops = stop if isinstance(stop, list) else [processor.pretrained.tokenizer.eos_token_id if stop is None else stop]
    return next((token for token in processor.encode_after("1", processor.after_reply) if token in stops), stops[0])


def _add_lora(decoder: nn.Module, rank: int, tuned_layers: int | None) -> None:
    """On every linear layer in the upper `tuned_layers`. Its weights are in fp32, whatever the model's are."""
    from peft import LoraConfig, inject_adapter_in_model

    linear = [name for name, module in decoder.named_modules() if isinstance(module, nn.Linear)]
    layer_of = {name: int(match[1]) for name in linear if (match := re.search(r"\.(\d+)\.", name))}
    lowest = max(layer_of.values()) + 1 - tuned_layers if tuned_layers else 0
    targets = [name for name, layer in layer_of.items() if layer >= lowest]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets), decoder)
    for parameter in decoder.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
