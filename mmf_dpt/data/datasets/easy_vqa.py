"""easy-VQA (Victor Zhou, MIT licence): one coloured shape in each picture, shipped in a PyPI package."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import easy_vqa
import numpy as np
from PIL import Image

from mmf_dpt.console import track
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.images.regions import Regions, RegionStore, region_store
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.errors import require_choice
from mmf_dpt.files.tables import MappedTable, Row

SPLITS = ("train", "test")
QUESTION_READERS = {"train": easy_vqa.get_train_questions, "test": easy_vqa.get_test_questions}
IMAGE_PATH_READERS = {"train": easy_vqa.get_train_image_paths, "test": easy_vqa.get_test_image_paths}

CROP_SIDE = 8
PIXELS = "pixels"  # The name that its features record as their detector.


class EasyVqa(DataSource):
    """The `DataSource` of easy-VQA. The package holds all of its files."""

    def __str__(self) -> str:
        return "easy-VQA"

    def require(self, splits: Sequence[str], images: str | None) -> None:
        """Raise an error for an unknown split. No file can be missing."""
        for split in splits:
            require_choice("A split of easy-VQA", split, SPLITS)

    def questions(self, splits: Sequence[str]) -> MappedTable:
        """The splits' questions, one split after the other."""

        def read() -> Iterator[Row]:
            for split in splits:
                questions, answers, image_numbers = QUESTION_READERS[split]()
                examples = zip(questions, answers, image_numbers, strict=True)
                for index, (question, answer, image_number) in enumerate(examples):
                    yield {
                        "id": f"{split}-{index}",
                        "image_id": f"{split}-{image_number}",
                        "question": question,
                        "answer": answer,
                    }

        return question_table(["easy-vqa", version("easy-vqa"), list(splits)], read)

    def regions(self) -> RegionStore:
        """The store of every picture's `pixel_regions`."""

        def read() -> Iterator[Regions]:
            photos = self.photos()
            for image_id in track(sorted(photos.paths), "Cropping the pictures", len(photos.paths)):
                with photos.open(image_id) as picture:
                    yield pixel_regions(image_id, picture.convert("RGB"))

        return region_store(["easy-vqa", version("easy-vqa"), CROP_SIDE], read)

    def photos(self) -> Photos:
        """The pictures of both splits, with ids such as "train-7"."""
        paths = {}
        for split, read_paths in IMAGE_PATH_READERS.items():
            for image_number, path in read_paths().items():
                paths[f"{split}-{image_number}"] = Path(path)
        return Photos(paths)


def pixel_regions(image_id: str, picture: Image.Image) -> Regions:
    """Two regions, with no detector: the whole picture, and the box around all that is not its most common colour.

    The features [2, 192] are each region's pixels, shrunk to 8 x 8 and scaled to [-1, 1].
    """
    width, height = picture.size
    colour_counts = picture.getcolors(width * height) or []
    _, background = max(colour_counts)
    is_foreground = (np.asarray(picture) != background).any(axis=-1)

    whole_box = (0, 0, width, height)
    shape_box = Image.fromarray(is_foreground).getbbox() or whole_box
    boxes = [whole_box, shape_box]

    crops = [picture.crop(box).resize((CROP_SIDE, CROP_SIDE), Image.Resampling.BOX) for box in boxes]
    features = np.array(crops).reshape(len(boxes), -1) / 127.5 - 1
    return Regions(image_id, features, np.array(boxes, np.float32), width, height, detector=PIXELS)
