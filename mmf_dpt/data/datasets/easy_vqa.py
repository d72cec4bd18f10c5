"""easy-VQA (Victor Zhou, MIT licence): one coloured shape in each picture, shipped in a PyPI package."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

import easy_vqa
import numpy as np
from PIL import Image

from mmf_dpt.console import track
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.images.regions import Regions, RegionStore, region_store
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.errors import require_choice
from mmf_dpt.files.tables import MappedTable, Row

SPLITS = {
    "train": (easy_vqa.get_train_questions, easy_vqa.get_train_image_paths),
    "test": (easy_vqa.get_test_questions, easy_vqa.get_test_image_paths),
}
CROP_SIDE = 8
PIXELS = "pixels"  # What its features have as their detector.


class EasyVqa:
    def __str__(self) -> str:
        return "easy-VQA"

    def require(self, splits: Sequence[str], images: str | None) -> None:
        for split in splits:
            require_choice("A split of easy-VQA", split, SPLITS)

    def questions(self, splits: Sequence[str]) -> MappedTable:
        def read() -> Iterator[Row]:
            for split in splits:
                for row, (text, answer, image) in enumerate(zip(*SPLITS[split][0](), strict=True)):
                    yield {"id": f"{split}-{row}", "image_id": f"{split}-{image}", "question": text, "answer": answer}

        return question_table(["easy-vqa", version("easy-vqa"), list(splits)], read)

    def regions(self) -> RegionStore:
        def read() -> Iterator[Regions]:
            photos = self.photos()
            for image_id in track(sorted(photos.paths), "Cropping the pictures", len(photos.paths)):
                with photos.open(image_id) as picture:
                    yield pixel_regions(image_id, picture.convert("RGB"))

        return region_store(["easy-vqa", version("easy-vqa"), CROP_SIDE], read)

    def scene_graph_files(self, splits: Sequence[str]) -> list[Path]:
        return []

    def photos(self) -> Photos:
        return Photos({f"{split}-{n}": Path(p) for split, (_, paths) in SPLITS.items() for n, p in paths().items()})


def pixel_regions(image_id: str, picture: Image.Image) -> Regions:
    """Two regions, with no detector: the whole picture, and the box around all that is not its commonest colour.

    A region's features are its pixels, shrunk to 8 x 8 and scaled to [-1, 1].
    """
    pixels = np.asarray(picture)
    _, background = max(picture.getcolors(picture.width * picture.height) or [])
    whole = (0, 0, *picture.size)
    boxes = [whole, Image.fromarray((pixels != background).any(axis=-1)).getbbox() or whole]
    crops = np.array([picture.crop(box).resize((CROP_SIDE, CROP_SIDE), Image.Resampling.BOX) for box in boxes])
    features = crops.reshape(len(boxes), -1) / 127.5 - 1
    return Regions(image_id, features, np.array(boxes, np.float32), *picture.size, detector=PIXELS)
