"""Photos of any shape as rows of patches, as ViLT reads them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from mmf_dpt.backbones.batches import RegionBatch
from mmf_dpt.backbones.processor import Processor, batch_regions
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.data.images.photos import LONGER_SIDE
from mmf_dpt.data.images.regions import Regions


@dataclass(frozen=True)
class PatchGrid:
    """Scales a photo to `shorter_side` pixels, and cuts it into squares of `patch_size`."""

    shorter_side: int
    patch_size: int

    def shape(self, width: int, height: int) -> tuple[int, int]:
        """The columns and rows of a photo that is scaled to ViLT's limits, in whole patches."""
        longest = int(LONGER_SIDE * self.shorter_side)
        scale = min(self.shorter_side / min(width, height), longest / max(width, height))
        columns, rows = (max(int(side * scale + 0.5) // self.patch_size, 1) for side in (width, height))
        return columns, rows

    def cut(self, photo: Image.Image) -> Regions:
        """An RGB photo's patches as regions, row by row: their pixels [R, 3 x side x side], and their boxes."""
        columns, rows = self.shape(*photo.size)
        side = self.patch_size
        pixels = np.asarray(photo.resize((columns * side, rows * side), Image.Resampling.BICUBIC))
        patches = pixels.reshape(rows, side, columns, side, 3).transpose(0, 2, 4, 1, 3)
        row, column = np.divmod(np.arange(rows * columns), columns)
        cells = np.stack([column, row, column + 1, row + 1], axis=1)
        cell_size = np.divide(photo.size, (columns, rows))
        return Regions("", patches.reshape(rows * columns, -1), cells * np.tile(cell_size, 2), *photo.size)


class PatchProcessor(Processor):
    """For a backbone that reads each photo's own number of patches."""

    reads_photos = True

    def __init__(self, tokenizer: Tokenizer, grid: PatchGrid) -> None:
        super().__init__(tokenizer)
        self.grid = grid

    def batch_images(self, images: Sequence[Image.Image]) -> RegionBatch:
        return batch_regions([self.grid.cut(photo) for photo in images])
