"""Answering and fine-tuning with transformers' own classes. It shares no code with the package."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from PIL import Image
from torch import nn
from transformers import AutoModelForImageTextToText, AutoProcessor, BlipForQuestionAnswering

LONGEST_ANSWER = 20


@dataclass(frozen=True)
class Asked:
    """One photo's questions, with their true answers."""

    photo: Path
    questions: Sequence[str]
    answers: Sequence[str]


class Peer(ABC):
    """A hub model with its weights in one precision."""

    model: Any
    processor: Any
    tower: nn.Module

    @abstractmethod
    def answer_one(self, photo: Path, question: str) -> str:
        """The model card's call."""

    @abstractmethod
    def tuned(self, asked: Asked) -> list[str]:
        """The photo is encoded once, and its questions are one batch."""

    def usual(self, asked: Asked) -> list[str]:
        return [self.answer_one(asked.photo, question) for question in asked.questions]

    def usual_answers(self, asked: Asked) -> list[str]:
        """What `usual` gives, but sooner: the tower's first output stands for its later ones."""
        outputs: list[object] = []
        forward = self.tower.forward

        def once(*arguments: object, **named: object) -> object:
            if not outputs:
                outputs.append(forward(*arguments, **named))
            return outputs[0]

        with patch.object(self.tower, "forward", once):
            return self.usual(asked)

    def _on_device(self, inputs: Any) -> Any:
        return inputs.to(device=self.model.device, dtype=self.model.dtype)


class BlipPeer(Peer):
    def __init__(self, weights: str, dtype: torch.dtype, device: torch.device) -> None:
        self.processor = AutoProcessor.from_pretrained(weights)
        self.model = BlipForQuestionAnswering.from_pretrained(weights, dtype=dtype)
        self.model.to(device)
        self.tower = self.model.vision_model

    def answer_one(self, photo: Path, question: str) -> str:
        inputs = self._on_device(self.processor(_open(photo), question, return_tensors="pt"))
        written = self.model.generate(**inputs, max_new_tokens=LONGEST_ANSWER)
        return self.processor.decode(written[0], skip_special_tokens=True)

    @torch.inference_mode()
    def tuned(self, asked: Asked) -> list[str]:
        questions = list(asked.questions)
        inputs = self._on_device(self.processor(_open(asked.photo), questions, padding=True, return_tensors="pt"))
        image = self.tower(inputs["pixel_values"]).last_hidden_state.expand(len(questions), -1, -1)
        mask = inputs["attention_mask"]
        encoded = self.model.text_encoder(inputs["input_ids"], mask, encoder_hidden_states=image)
        config = self.model.config.text_config
        written = self.model.text_decoder.generate(
            input_ids=torch.full_like(mask[:, :1], config.bos_token_id),
            encoder_hidden_states=encoded.last_hidden_state,
            encoder_attention_mask=mask,
            eos_token_id=config.sep_token_id,
            pad_token_id=config.pad_token_id,
            max_new_tokens=LONGEST_ANSWER,
        )
        return self.processor.batch_decode(written, skip_special_tokens=True)


class BlipFineTuning(BlipPeer):
    """The usual loop, in which the upper `tuned_layers` of the encoder and the decoder train."""

    def __init__(self, weights: str, tuned_layers: int, device: torch.device) -> None:
        super().__init__(weights, torch.float32, device)
        self.model.requires_grad_(False).train()
        for bert in (self.model.text_encoder, self.model.text_decoder.bert):
            bert.encoder.layer[-tuned_layers:].requires_grad_(True)
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, lr=3e-5, fused=True)

    def update(self, examples: Sequence[tuple[Path, str, str]], dtype: torch.dtype) -> None:
        """One step on photos, questions and answers, under autocast to `dtype`."""
        photos, questions, answers = map(list, zip(*examples, strict=True))
        inputs = self.processor([_open(photo) for photo in photos], questions, padding=True, return_tensors="pt")
        labels = self.processor(text=answers, padding=True, return_tensors="pt")["input_ids"].to(self.model.device)
        with torch.autocast(self.model.device.type, dtype, enabled=dtype != torch.float32):
            loss = self.model(**self._on_device(inputs), labels=labels).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


class SmolVlmPeer(Peer):
    """With one tile for a photo, and each question inside the `instruction`."""

    def __init__(self, weights: str, instruction: str, dtype: torch.dtype, device: torch.device) -> None:
        self.instruction = instruction
        self.processor = AutoProcessor.from_pretrained(weights, do_image_splitting=False)
        self.model = AutoModelForImageTextToText.from_pretrained(weights, dtype=dtype)
        self.model.to(device)
        self.tower = self.model.model.vision_model

    def answer_one(self, photo: Path, question: str) -> str:
        inputs = self.processor(text=self._chat(question), images=[_open(photo)], return_tensors="pt")
        return self._replies(self._on_device(inputs))[0]

    @torch.inference_mode()
    def tuned(self, asked: Asked) -> list[str]:
        token = self.processor.image_token
        image = self._on_device(self.processor(text=token, images=[_open(asked.photo)], return_tensors="pt"))
        encoded = self.model.get_image_features(image["pixel_values"], image["pixel_attention_mask"])
        features = list(encoded.pooler_output) * len(asked.questions)
        encoded.pooler_output = features
        given: dict[str, Any] = {"mm_encoder_outputs": {"image": encoded}}
        if "mm_encoder_outputs" not in signature(self.model.forward).parameters:  # As in transformers 5.17.
            given = {"image_hidden_states": torch.stack(features)}
        placeholders = self.processor.decode(image["input_ids"][0])
        chats = [self._chat(question).replace(token, placeholders) for question in asked.questions]
        inputs = self.processor.tokenizer(chats, padding=True, padding_side="left", return_tensors="pt")
        return self._replies({**inputs.to(self.model.device), **given})

    def _chat(self, question: str) -> str:
        content = [{"type": "image"}, {"type": "text", "text": self.instruction.format(question=question)}]
        return self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def _replies(self, inputs: Any) -> list[str]:
        written = self.model.generate(**inputs, max_new_tokens=LONGEST_ANSWER, do_sample=False)
        return self.processor.batch_decode(written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def _open(photo: Path) -> Image.Image:
    return Image.open(photo).convert("RGB")
