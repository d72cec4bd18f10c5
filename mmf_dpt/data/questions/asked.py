"""A question as a score or a prior of the user's sees it."""

from dataclasses import dataclass

from PIL import Image

from mmf_dpt.data.images.regions import Regions


@dataclass(frozen=True)
class Question:
    """Its `image` is the photo if the backbone reads photos, and else the regions. It never has the answer."""

    text: str
    image: Image.Image | Regions
