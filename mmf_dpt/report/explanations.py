"""Where a model looked for one question. Shape letters: R regions, T tokens."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from mmf_dpt.answering.answerer import Answer, Answerer
from mmf_dpt.answering.images import AnyImage
from mmf_dpt.backbones.interface import Refine, RefineContext, Site
from mmf_dpt.gap.phrases import find_phrases

SIDE = 360
DARKEST = 0.25
OUTLINES = ("#ff3b30", "#ffcc00", "#34c759")  # Of the three regions with the most weight.


@dataclass(frozen=True)
class Explanation:
    answer: Answer
    pictures: dict[str, Image.Image]  # By caption.
    phrases: list[str]


@dataclass
class Watched:
    """Keeps the weights [R] on the regions before and after the first refinement that concerns them."""

    refine: Refine
    seen: list[Tensor] = field(default_factory=list)

    def __call__(self, site: Site, log_attention: Tensor, mask: Tensor, context: RefineContext) -> Tensor:
        refined = self.refine(site, log_attention, mask, context)
        if site.over != "words" and not self.seen:
            regions = context.images.mask.shape[1]  # A joint attention runs over R x T.
            means = (logs[0].exp().reshape(-1, mask.shape[1]).mean(0) for logs in (log_attention, refined))
            self.seen = [mean.view(regions, -1).sum(1) for mean in means]
        return refined


def explain(answerer: Answerer, image: AnyImage, question: str, top_k: int = 5) -> Explanation:
    batch = answerer.batch([image], [question])
    watched = Watched(refiner) if (refiner := answerer.refiner(batch)) else None
    output = answerer.run(batch, watched)
    size, boxes = batch.images.sizes[0], batch.images.boxes[0]
    canvas = answerer.images.photo(image) or Image.new(
        "RGB", (SIDE, max(round(SIDE * float(size[1] / size[0])), 1)), "#bbb"
    )
    canvas = ImageOps.contain(canvas, (SIDE, SIDE))

    def picture(weights: Tensor, boxes: Tensor = boxes) -> Image.Image:
        return highlight(canvas, (boxes / size.repeat(2)).cpu().numpy(), weights.float().cpu().numpy())

    pictures = {"Image": canvas}
    rows = output.reading.attention[0].unbind() if len(boxes) else ()
    pictures |= {f"{token} attention": picture(row) for token, row in zip(("[CLS]", "[MASK]"), rows, strict=False)}
    phrases = []
    if batch.priors:
        pictures["GAP's prior"] = picture(batch.priors.regions[0], batch.priors.boxes[0])
        phrases = [
            " ".join(question.split()[phrase.start : phrase.end]).rstrip("?") for phrase in find_phrases(question)
        ]
    if watched and watched.seen:
        pictures |= dict(zip(("Before GAP", "After GAP"), map(picture, watched.seen), strict=True))
    return Explanation(next(answerer.answers(batch, output, top_k)), pictures, phrases)


def highlight(canvas: Image.Image, shares: NDArray[np.floating], weights: NDArray[np.floating]) -> Image.Image:
    """Each pixel as bright as the summed `weights` [R] of the boxes [R, 4] over it, relative to the brightest."""
    boxes = (shares.clip(0, 1) * np.tile(canvas.size, 2)).round().astype(int)
    heat = np.zeros(canvas.size[::-1])
    for (left, top, right, bottom), weight in zip(boxes, weights, strict=True):
        heat[top:bottom, left:right] += weight
    light = DARKEST + (1 - DARKEST) * heat / max(heat.max(), np.finfo(float).tiny)
    picture = Image.fromarray((np.asarray(canvas) * light[..., None]).astype(np.uint8))
    best = [index for index in np.argsort(-weights, kind="stable") if weights[index] > 0]
    for index, colour in reversed(list(zip(best, OUTLINES, strict=False))):
        left, top, right, bottom = boxes[index].tolist()
        ImageDraw.Draw(picture).rectangle(
            (left, top, max(left, right - 1), max(top, bottom - 1)), outline=colour, width=2
        )
    return picture
