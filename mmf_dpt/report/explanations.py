"""Where a model looked for one question. Shape letters: R regions, T tokens."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.backbones.attention import Refine, RefineContext, Site
from mmf_dpt.gap.phrases import find_phrases
from mmf_dpt.model.answers import Answer
from mmf_dpt.model.batch import AnyImage
from mmf_dpt.model.pipeline import load_photo

SIDE = 360
DARKEST = 0.25
OUTLINES = ("#ff3b30", "#ffcc00", "#34c759")  # Of the three regions with the most weight.
LEGEND = (
    "A picture is bright where the weight is. Its three strongest regions are red, yellow and green, in that order."
)


@dataclass(frozen=True)
class Explanation:
    """An answer, with pictures of the attention and GAP's phrases."""

    answer: Answer
    pictures: dict[str, Image.Image]  # By caption.
    phrases: list[str]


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


def explain(answerer: Answerer, image: AnyImage, question: str, top_k: int = 5) -> Explanation:
    """Answer `question`, and draw on `image` where the model looked."""
    model = answerer.model
    batch = answerer.batch([image], [question])
    refiner = model.refiner(batch)
    recorder = AttentionRecorder(refiner) if refiner else None
    with answerer.precision.autocast():
        output = model.infer(batch, recorder)
    size = output.images.sizes[0]
    boxes = output.images.boxes[0]
    canvas = _canvas(answerer, image, size)

    def draw(weights: Tensor, boxes: Tensor) -> Image.Image:
        shares = boxes / size.repeat(2)
        return highlight(canvas, shares.cpu().numpy(), weights.float().cpu().numpy())

    pictures = {"Image": canvas}
    if len(boxes):
        for token, weights in zip(("[CLS]", "[MASK]"), output.backbone.attention[0], strict=False):
            pictures[f"{token} attention"] = draw(weights, boxes)
    phrases = []
    if batch.priors:
        pictures["GAP's prior"] = draw(batch.priors.regions[0], batch.priors.boxes[0])
        words = question.split()
        phrases = [" ".join(words[phrase.start : phrase.end]).rstrip("?") for phrase in find_phrases(question)]
    if recorder and recorder.before is not None and recorder.after is not None:
        pictures["Before GAP"] = draw(recorder.before, boxes)
        pictures["After GAP"] = draw(recorder.after, boxes)
    with answerer.precision.autocast():
        [answer] = model.answer(batch, top_k) if model.fits else model.decode(batch, output, top_k)
    return Explanation(answer, pictures, phrases)


def _canvas(answerer: Answerer, image: AnyImage, size: Tensor) -> Image.Image:
    """The photo in small, or a grey picture of its `size` if there is none."""
    photo = answerer.images.find_photo(image)
    if photo is not None:
        return ImageOps.contain(load_photo(photo), (SIDE, SIDE))
    height = max(round(SIDE * float(size[1] / size[0])), 1)
    return ImageOps.contain(Image.new("RGB", (SIDE, height), "#bbb"), (SIDE, SIDE))


def highlight(canvas: Image.Image, shares: NDArray[np.floating], weights: NDArray[np.floating]) -> Image.Image:
    """The canvas with each pixel as bright as the summed `weights` [R] of the boxes `shares` [R, 4] over it."""
    boxes = (shares.clip(0, 1) * np.tile(canvas.size, 2)).round().astype(int)
    heat = np.zeros((canvas.height, canvas.width))
    for (left, top, right, bottom), weight in zip(boxes, weights, strict=True):
        heat[top:bottom, left:right] += weight
    brightness = DARKEST + (1 - DARKEST) * heat / max(heat.max(), np.finfo(float).tiny)
    picture = Image.fromarray((np.asarray(canvas) * brightness[..., None]).astype(np.uint8))
    strongest = [index for index in np.argsort(-weights, kind="stable") if weights[index] > 0]
    for index, colour in reversed(list(zip(strongest, OUTLINES, strict=False))):
        left, top, right, bottom = boxes[index].tolist()
        corners = (left, top, max(left, right - 1), max(top, bottom - 1))
        ImageDraw.Draw(picture).rectangle(corners, outline=colour, width=2)
    return picture
