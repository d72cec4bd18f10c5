"""Where a model looked for one question. Shape letters: B questions, R regions or patches, T tokens."""

import io
from base64 import b64encode
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from torch import Tensor

from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.answering.choices import GivenChoices, choices_for_each
from mmf_dpt.backbones.attention import Refine, RefineContext, Site
from mmf_dpt.dpt.choices import Choices
from mmf_dpt.dpt.scores import HEAD
from mmf_dpt.gap.grad_cam import grad_cam
from mmf_dpt.gap.phrases import find_phrases
from mmf_dpt.model.answers import Answer
from mmf_dpt.model.batch import AnyImage, Batch
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.pipeline import load_photo, own_choices

SIDE = 360
DARKEST = 0.25
MOST_SHARP_BOXES = 100  # More are patches, whose edges mean nothing.
BLUR = 0.8  # In patches.
ALL_CANDIDATES = 64  # A `top_k` that holds every one that was scored.
OUTLINES = ("#ff3b30", "#ffcc00", "#34c759")  # Of the three regions with the most weight.
LEGEND = (
    "A picture is bright where the weight is. Of a detector's regions, the three strongest are red, yellow and green."
)
IMAGE = "Image"
WHERE_IT_LOOKED = "Where it looked (Grad-CAM)"

NO_PICTURE = "This model cannot show where it looked."
HEAD_DECIDED = (
    "The fitted head decided this answer, and the picture is not the head's: that reads the photo as a whole. "
    "The picture is of the backbone, which would have answered '{}'."
)
HEAD_AGREES = "The picture is of the backbone alone. The fitted head has a say too, and reads the photo as a whole."


@dataclass(frozen=True)
class Explanation:
    """An answer, with pictures of where the model looked, GAP's phrases, and a `note` on what the pictures lack."""

    answer: Answer
    pictures: dict[str, Image.Image]  # By caption.
    phrases: list[str]
    note: str | None


@dataclass
class AttentionRecorder:
    """A `Refine` that keeps the weights [R] on the regions before and after the first refinement of them."""

    refine: Refine
    before: Tensor | None = None
    after: Tensor | None = None

    def __call__(self, site: Site, log_attention: Tensor, mask: Tensor, context: RefineContext) -> Tensor:
        refined = self.refine(site, log_attention, mask, context)
        if site.over != "words" and self.before is None:
            regions = context.images.mask.shape[1]
            self.before = _on_regions(log_attention[0], regions)
            self.after = _on_regions(refined[0], regions)
        return refined


def _on_regions(log_attention: Tensor, regions: int) -> Tensor:
    """The mean weight [R] over heads and queries. A joint attention, over R x T, is summed over the tokens."""
    mean = log_attention.exp().reshape(-1, log_attention.shape[-1]).mean(0)
    return mean.view(regions, -1).sum(1)


def explain(
    answerer: Answerer, image: AnyImage, question: str, top_k: int = 5, choices: GivenChoices = None, side: int = SIDE
) -> Explanation:
    """Answer `question`, and draw on `image` where the model looked, within a square of `side` pixels."""
    model = answerer.model
    batch = answerer.batch([image], [question])
    batch = replace(batch, choices=own_choices(choices_for_each(choices, 1, is_list=False)))
    refiner = model.refiner(batch)
    recorder = AttentionRecorder(refiner) if refiner else None
    with answerer.precision.autocast():
        output = model.infer(batch, recorder)
        count = max(top_k, ALL_CANDIDATES)
        [answer] = model.answer(batch, count) if model.fits else model.decode(batch, output, count)
        if model.backbone.is_pictured_by_grad_cam:
            maps = {WHERE_IT_LOOKED: evidence_for(model, batch, [answer.answer])[0]}
        else:
            maps = dict(zip(("[CLS] attention", "[MASK] attention"), output.backbone.attention[0], strict=False))
    size = output.images.sizes[0]
    boxes = output.images.boxes[0]
    canvas = _canvas(answerer, image, size, side)

    def draw(weights: Tensor, boxes: Tensor) -> Image.Image:
        shares = boxes / size.repeat(2)
        return highlight(canvas, shares.cpu().numpy(), weights.float().cpu().numpy())

    pictures = {IMAGE: canvas} | {caption: draw(weights, boxes) for caption, weights in maps.items() if len(boxes)}
    phrases = []
    if batch.priors:
        pictures["GAP's prior"] = draw(batch.priors.regions[0], batch.priors.boxes[0])
        words = question.split()
        phrases = [" ".join(words[phrase.start : phrase.end]).rstrip("?") for phrase in find_phrases(question)]
    if recorder and recorder.before is not None and recorder.after is not None:
        pictures["Attention before GAP"] = draw(recorder.before, boxes)
        pictures["Attention after GAP"] = draw(recorder.after, boxes)
    note = _note_on_the_head(model, answer) if len(boxes) else NO_PICTURE
    return Explanation(replace(answer, candidates=answer.candidates[:top_k]), pictures, phrases, note)


@torch.no_grad()
def evidence_for(model: VqaModel, batch: Batch, answers: Sequence[str]) -> Tensor:
    """Grad-CAM's weights [B, R] for one of the `answers` to each question.

    They are the untrained backbone's where the fits give the tuned one no say.
    """
    has_no_say = model.fits and not any(fit.needs_tuned_scores for fit in model.fits)
    untrained = model.untrained if has_no_say else None
    prompts = untrained.prompts(batch) if untrained else batch.prompts
    wanted = Choices.of([[answer] for answer in answers], model.dpt.label_by_key, model.device)
    with untrained.in_place() if untrained else nullcontext():
        questions = model.dpt.prepare(prompts, batch.images)

        def answer_logits(refine: Refine) -> Tensor:
            return model.dpt.scorer.answer_logits(replace(questions, refine=refine), wanted)

        by_token = grad_cam(model, answer_logits, None if untrained else model.refiner(batch))
    boxes = questions.images.boxes[prompts.image_index]
    is_a_place = (boxes[..., 2:] > boxes[..., :2]).all(-1)
    return by_token.sum(1) * is_a_place


def _note_on_the_head(model: VqaModel, answer: Answer) -> str | None:
    if not any(fit.combiner.weights.get(HEAD) for fit in model.fits):
        return None
    backbones_best = max(answer.candidates, key=lambda candidate: candidate.mlm).answer
    return HEAD_AGREES if backbones_best == answer.answer else HEAD_DECIDED.format(backbones_best)


def _canvas(answerer: Answerer, image: AnyImage, size: Tensor, side: int) -> Image.Image:
    """The photo in small, or a grey picture of its `size` if there is none."""
    photo = answerer.images.find_photo(image)
    shape = [max(round(side * float(length / size.max())), 1) for length in size]
    if photo is None:
        return Image.new("RGB", (shape[0], shape[1]), "#bbb")
    return load_photo(photo).resize((shape[0], shape[1]))


def highlight(canvas: Image.Image, shares: NDArray[np.floating], weights: NDArray[np.floating]) -> Image.Image:
    """The canvas with each pixel as bright as the summed `weights` [R] of the boxes `shares` [R, 4] over it."""
    boxes = (shares.clip(0, 1) * np.tile(canvas.size, 2)).round().astype(int)
    heat = np.zeros((canvas.height, canvas.width))
    for (left, top, right, bottom), weight in zip(boxes, weights, strict=True):
        heat[top:bottom, left:right] += weight
    are_patches = len(boxes) > MOST_SHARP_BOXES
    if are_patches:
        heat = gaussian_filter(heat, sigma=float(np.median(boxes[:, 2] - boxes[:, 0])) * BLUR)
    brightness = DARKEST + (1 - DARKEST) * heat / max(heat.max(), np.finfo(float).tiny)
    picture = Image.fromarray((np.asarray(canvas) * brightness[..., None]).astype(np.uint8))
    strongest = [index for index in np.argsort(-weights, kind="stable") if weights[index] > 0 and not are_patches]
    for index, colour in reversed(list(zip(strongest, OUTLINES, strict=False))):
        left, top, right, bottom = boxes[index].tolist()
        corners = (left, top, max(left, right - 1), max(top, bottom - 1))
        ImageDraw.Draw(picture).rectangle(corners, outline=colour, width=2)
    return picture


def jpeg_url(picture: Image.Image) -> str:
    """The picture as a page holds it."""
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"
