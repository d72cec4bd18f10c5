"""A table that asks the same two questions of photos of three colours."""

from itertools import cycle

import numpy as np
from PIL import Image

from tests.support.own_data import write_table

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
HEADER = ("image", "question", "answer", "split")


def checklist(numbers, split):
    """Photo n has one of three colours."""
    rows = []
    for number in numbers:
        colour = list(COLOURS)[number % 3]
        rows.append([f"p{number}.png", "What color is it?", colour, split])
        rows.append([f"p{number}.png", "Is it red?", "yes" if colour == "red" else "no", split])
    return rows


def write_checklist(folder):
    (folder / "images").mkdir(parents=True)
    for number, colour in zip(range(120), cycle(COLOURS.values())):
        pixels = np.array(colour) + np.random.default_rng(number).integers(-25, 25, (16, 16, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/p{number}.png")
    write_table(folder / "questions.csv", checklist(range(60), "train") + checklist(range(90, 120), "test"), HEADER)
    return folder
