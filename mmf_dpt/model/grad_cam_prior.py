"""The prior `grad_cam`, which needs no training. Shape letters: N questions, T tokens, W words, P patches."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from mmf_dpt.backbones.attention import Refine
from mmf_dpt.backbones.batches import ImageStates, PhotoBatch, TextBatch
from mmf_dpt.backbones.blip import Blip, BlipDecoder
from mmf_dpt.backbones.prompts import batch_prompts
from mmf_dpt.backbones.registry import load_backbone
from mmf_dpt.data.questions.asked import Question
from mmf_dpt.gap.grad_cam import grad_cam
from mmf_dpt.gap.priors import GRAD_CAM, BoxPrior, Prior, register_prior
from mmf_dpt.modules.tensors import NO_INDEX
from mmf_dpt.sequences import batched, distinct
from mmf_dpt.shipped import default_config_path

QUESTIONS_IN_A_PASS = 32


@register_prior(GRAD_CAM, default_config_path("priors/grad_cam"))
class GradCamPrior(Prior, nn.Module):
    """Where a pretrained BLIP finds the evidence for its own answer, word by word."""

    def __init__(self, weights: str, image_size: int | None, attention_layer: int | None) -> None:
        super().__init__()
        section = {"weights": weights, "image_size": image_size, "attention_layer": attention_layer}
        with torch.random.fork_rng([]):  # Whether the cache was full must not change what is drawn later.
            blip = load_backbone({"type": "blip", "tower": "frozen", **section}, feature_size=0)
        self.blip = cast(Blip, blip.eval().requires_grad_(False))

    def __call__(self, questions: Sequence[Question]) -> list[BoxPrior]:
        photos, photo_index = distinct((question.image for question in questions), id)
        priors: dict[int, BoxPrior] = {}
        for index, photo in enumerate(photos):
            numbers = [number for number, own in enumerate(photo_index) if own == index]
            texts = [questions[number].text for number in numbers]
            priors.update(zip(numbers, self._on_photo(cast(Image.Image, photo), texts), strict=True))
        return [priors[number] for number in range(len(questions))]

    def _on_photo(self, photo: Image.Image, questions: Sequence[str]) -> Iterator[BoxPrior]:
        device = self.blip.word_embeddings.weight.device
        images = self.blip.encode_images(PhotoBatch.of([photo], self.blip.tower.size).to(device))
        patch_boxes = images.boxes[0, 1:].cpu().numpy()
        for asked in batched(questions, QUESTIONS_IN_A_PASS):
            texts = batch_prompts(self.blip.processor.encode_questions(asked), [0] * len(asked))
            by_token = grad_cam(self.blip, partial(self._best_first_logits, texts.to(device), images))[..., 1:]
            for question, weights, word_index in zip(asked, by_token.cpu(), texts.word_index, strict=True):
                yield BoxPrior(_by_word(weights, word_index, len(question.split())).numpy(), patch_boxes)

    def _best_first_logits(self, texts: TextBatch, images: ImageStates, refine: Refine) -> Tensor:
        decoder = cast(BlipDecoder, self.blip.answer_decoder)
        start = decoder.start(self.blip(texts, images, refine))
        return decoder.token_logits(start.states).amax(1)


def _by_word(by_token: Tensor, word_index: Tensor, words: int) -> Tensor:
    """From [T, P] to [W, P]. All words share the weight of [CLS] and [SEP]."""
    is_word = word_index != NO_INDEX
    belongs = F.one_hot(word_index[is_word], words).float()
    return belongs.T @ by_token[is_word] + by_token[~is_word].sum(0) / words
