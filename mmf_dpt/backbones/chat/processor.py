"""Questions, answers and photos in a chat model's template, and the image tower that reads those photos."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import Any, NoReturn

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from mmf_dpt.backbones.batches import ImageBatch, ImageStates
from mmf_dpt.backbones.chat.loading import load_chat_model, load_hub_processor, weights_dtype
from mmf_dpt.backbones.chat.options import VlmOptions
from mmf_dpt.backbones.chat.prefixes import PhotoPrefix, embeddings_in, token_positions
from mmf_dpt.backbones.chat.template import ChatFrame
from mmf_dpt.backbones.processor import Processor, batch_regions
from mmf_dpt.backbones.prompts import Prompt, split_at_mask
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.errors import UserError, first_line, join_names, require_choice
from mmf_dpt.modules.tensors import NO_INDEX, length_mask

SEPARATOR = NO_INDEX  # In a prompt's ids: between the question and its verification, and in the blank.
LONGEST_TEXT = 16_384  # No question within the limit on characters is cut.


@dataclass(frozen=True)
class ChatPhotos(ImageBatch):
    """Photos as the model's own processor gives them, each with the chat's tokens up to the question.

    The tensors of one name are `joined`, as each tensor that a data worker sends takes a file descriptor.
    """

    joined: Mapping[str, Tensor]
    layouts: Sequence[Mapping[str, Any]]  # For each photo: the shape of each tensor, and any other value.

    @classmethod
    def of(cls, photos: Sequence[Image.Image], inputs: Sequence[Mapping[str, Any]]) -> "ChatPhotos":
        names = [name for name, value in inputs[0].items() if isinstance(value, Tensor)]
        joined = {name: torch.cat([each[name].flatten() for each in inputs]) for name in names}
        layouts = [{**each, **{name: each[name].shape for name in names}} for each in inputs]
        return cls(torch.tensor([photo.size for photo in photos], dtype=torch.float32), joined, layouts)

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """Each photo's, as the processor gave them."""
        inputs = [dict(layout) for layout in self.layouts]
        for name, tensor in self.joined.items():
            for own, part in zip(inputs, tensor.split([own[name].numel() for own in inputs]), strict=True):
                own[name] = part.view(own[name])
        return inputs

    def blank(self) -> NoReturn:
        raise TypeError("A backbone with a decoder is not calibrated on a blank image.")


class ChatProcessor(Processor):
    """A prompt is two user's turns that follow the image: the question, SEPARATOR, and the question's verification."""

    reads_photos = True

    def __init__(self, options: VlmOptions) -> None:
        self.options = options
        self.pretrained, image_settings = load_hub_processor(options)
        super().__init__(Tokenizer(self.pretrained.tokenizer, LONGEST_TEXT))
        self.frame = ChatFrame.of(self.pretrained, options.weights)
        self._prefix = self.frame.before_question.rstrip(" ")  # A space is part of the token after it.
        self._question_lead = self.frame.before_question[len(self._prefix) :]
        self._turn_end = self.frame.after_question
        first_token = self.pretrained.tokenizer.bos_token
        has_first_token = bool(first_token and self._prefix.startswith(first_token))
        self.call_settings = {"add_special_tokens": not has_first_token, **image_settings}
        added = self.pretrained.tokenizer.added_tokens_decoder
        self._special_ids = {number for number, token in added.items() if token.special}
        self._special_token = re.compile("|".join(re.escape(added[number].content) for number in self._special_ids))
        self.tower = ChatTower(self) if options.tower == "cached" else None

    @property
    def key(self) -> list[str]:
        return [*super().key, self._prefix, self._turn_end, self.options.instruction, self.options.verification]

    @property
    def image_key(self) -> list[object]:
        """Stands for `chat_photos` in the tower's cache."""
        images = self.pretrained.image_processor
        return [self._prefix, type(images).__name__, images.to_json_string(), self.options.max_pixels]

    @cached_property
    def photo_tokens(self) -> int:
        """The most that a square or an oblong photo has, with the chat's tokens before it."""
        pixels = self.options.max_pixels
        largest = [Image.new("RGB", (isqrt(pixels * ratio), isqrt(pixels // ratio))) for ratio in (1, 2)]
        return max(layout["input_ids"][1] for layout in self.chat_photos(largest).layouts)

    def end_ids(self, stops_of_generate: Sequence[int]) -> list[int]:
        """All tokens that end a reply, led by the one with which the template does."""
        stops = [token for token in (*stops_of_generate, self.pretrained.tokenizer.eos_token_id) if token is not None]
        in_template = [t for t in self._after_word(self.frame.after_reply) if t in stops or t in self._special_ids]
        if not (in_template or stops):
            raise UserError(f"'{self.options.weights}' names no token that ends a reply.")
        return list(dict.fromkeys([*in_template[:1], *stops]))

    def encode_after(self, context: str, text: str) -> list[int]:
        """The ids of `text` where it follows `context`. On its own it may be tokenized in another way."""
        alone, together = self.pretrained.tokenizer([context, context + text], add_special_tokens=False)["input_ids"]
        return together[len(alone) :] if together[: len(alone)] == alone else self._after_word(text)

    def _as_plain_text(self, text: str) -> str:
        """A user's text, in which no "<image>" is taken for the special token."""
        return self._special_token.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text.strip())

    def _after_image(self, text: str) -> list[int]:
        return self.encode_after(self._prefix, self._question_lead + text)

    def _after_word(self, text: str) -> list[int]:
        """After a digit, which no token joins to what follows it."""
        alone, together = self.pretrained.tokenizer(["1", f"1{text}"], add_special_tokens=False)["input_ids"]
        return together[len(alone) :]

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
        replies = []
        for answer in map(self._as_plain_text, answers):
            reply = answer[:1].upper() + answer[1:] if self.options.capitalize else answer
            if self.options.full_stop and not reply.endswith("."):
                reply += "."
            replies.append(self.encode_after(self._turn_end, self.frame.reply_lead + reply))
        return replies

    def reply_as_answer(self, tokens: list[int]) -> list[int]:
        return self.encode_answers([self.tokenizer.decode(tokens).removesuffix(".")])[0]

    def batch_images(self, images: Sequence[Any]) -> ImageBatch:
        return batch_regions(images) if self.tower else self.chat_photos(images)

    def chat_photos(self, photos: Sequence[Image.Image]) -> ChatPhotos:
        return ChatPhotos.of(photos, [self._process(self._within_limit(photo)) for photo in photos])

    def _within_limit(self, photo: Image.Image) -> Image.Image:
        scale = (self.options.max_pixels / (photo.width * photo.height)) ** 0.5
        size = (max(int(photo.width * scale), 1), max(int(photo.height * scale), 1))
        return photo.resize(size) if scale < 1 else photo

    def _process(self, photo: Image.Image) -> Mapping[str, Any]:
        try:
            return self.pretrained(text=[self._prefix], images=[[photo]], return_tensors="pt", **self.call_settings)
        except (ValueError, TypeError) as error:
            subject = f"The processor of '{self.options.weights}' refuses a photo of {photo.width} x {photo.height}"
            raise UserError(f"{subject}: {first_line(error)}") from error


class ChatTower(ImageTower):
    """All of the model that comes before its language model. Its states are a `CachedPrefix`'s."""

    dtype = torch.float32  # Positions must stay exact.

    def __init__(self, processor: ChatProcessor) -> None:
        super().__init__(processor.options.weights, size=512)  # Only for the estimate of the cache's size.
        self.processor = processor

    @cached_property
    def key(self) -> list[object]:
        return [*super().key, weights_dtype(self.processor.options, self.processor.dtype), self.processor.image_key]

    def load(self) -> nn.Module:
        model = load_chat_model(self.processor.options, self.processor.dtype)
        model.get_decoder().layers = nn.ModuleList()
        return model

    def batch(self, photos: Sequence[Image.Image]) -> ChatPhotos:
        return self.processor.chat_photos(photos)

    def forward(self, network: PreTrainedModel, photos: ChatPhotos) -> ImageStates:
        prefixes = []
        for inputs in photos.inputs:
            arguments = PhotoPrefix(inputs).decoder_inputs(network)
            self._require_plain(arguments)
            embedded = embeddings_in(arguments, network)
            prefixes.append(torch.cat([embedded.float(), token_positions(arguments, embedded).T], dim=1))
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
