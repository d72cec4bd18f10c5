"""A DICOM file as a viewer first shows it."""

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mmf_dpt import limits
from mmf_dpt.errors import UserError, damaged_file

if TYPE_CHECKING:
    from pydicom import Dataset

SUFFIXES = (".dcm", ".dicom")
PREAMBLE_BYTES = 128
MAGIC = b"DICM"


def is_dicom(file: Path | BinaryIO) -> bool:
    if isinstance(file, Path):
        with file.open("rb") as stream:
            return is_dicom(stream) or file.suffix.lower() in SUFFIXES
    if not file.seekable():
        return False
    start = file.tell()
    head = file.read(PREAMBLE_BYTES + len(MAGIC))
    file.seek(start)
    return head[PREAMBLE_BYTES:] == MAGIC


def read_dicom(file: Path | BinaryIO, name: object) -> Image.Image:
    """Its one frame: rescaled, in its first window or else from darkest to brightest, and with white as bright."""
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    with damaged_file(name, "DICOM"):
        scan = pydicom.dcmread(file)
        frames = int(scan.get("NumberOfFrames") or 1)
        if frames > 1:
            raise UserError(f"{name} has {frames} frames. Save the one that is asked about as a file of its own.")
        limits.require_within(limits.IMAGE_PIXELS, scan.Rows * scan.Columns, "pixels", name)
        pixels = scan.pixel_array
        if scan.PhotometricInterpretation == "PALETTE COLOR":
            colours = apply_color_lut(pixels, scan)
            shares = colours / np.iinfo(colours.dtype).max
        elif pixels.ndim == 3:
            shares = pixels / (2**scan.BitsStored - 1)
        else:
            shares = _windowed(apply_modality_lut(pixels, scan), scan)
        if scan.PhotometricInterpretation == "MONOCHROME1":
            shares = 1 - shares
        return Image.fromarray((255 * shares).round().astype(np.uint8))


def _windowed(values: NDArray[np.number], scan: "Dataset") -> NDArray[np.float64]:
    """Grey values from 0 to 1. A window is the standard's linear one (PS3.3, C.11.2.1.2)."""
    from pydicom.pixels import apply_voi_lut

    if scan.get("WindowCenter") is not None and scan.get("WindowWidth"):
        centre, width = (float(np.ravel(value)[0]) for value in (scan.WindowCenter, scan.WindowWidth))
        return np.clip((values - (centre - 0.5)) / max(width - 1, 1e-9) + 0.5, 0, 1)
    grey = (apply_voi_lut(values, scan) if "VOILUTSequence" in scan else values).astype(np.float64)
    return (grey - grey.min()) / (np.ptp(grey) or 1)
