"""A few questions, and a chat model that lists their answers."""

import torch

from mmf_dpt import Example, build_model
from tests.support.tiny import random_photo

ANSWERS = ["red", "light", "light blue", "yes", "no"]
INSTRUCTION = "\nAnswer with a single word or phrase."
PHOTOS = [random_photo(48, 32), random_photo(32, 80, seed=1)]
EXAMPLES = [
    Example(PHOTOS[0], "What color is the cube?", "light blue"),
    Example(PHOTOS[1], "What color is the cube?", "red"),
    Example(PHOTOS[0], "Is it red?", "no"),
    Example(PHOTOS[0], "What color is the fire truck?", "red"),
]


def model_of(weights, backbone=None, **options):
    torch.manual_seed(0)
    method = {"candidates": len(ANSWERS), "itm_head": "dpt_itm_pretrained", **options}
    return build_model(ANSWERS, {"backbone": {"type": "vlm", "weights": weights, **(backbone or {})}, **method})
