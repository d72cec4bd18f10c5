"""The splits that we draw for a table that names none. They never part the copies of a photo."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmf_dpt.data.images.identity import Identity
from mmf_dpt.data.questions.record import TrainingRecord
from mmf_dpt.data.questions.table import sort_by_hash

# Test and val each get this share of the photos.
HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Reading:
    """How a model's run reads its own table. Runs that start from that model draw their splits in the same way.

    `split_by` is "pixels"; for a model of release 2 "name", and of release 1 "rank"; or "none", for all rows in test.
    A run of those releases goes on `as_stored`: with copies where they fell, and with each spelling of an answer.
    """

    split_by: str = "pixels"
    as_stored: bool = False

    @classmethod
    def of_an_old_run(cls, config: Mapping[str, Any]) -> "Reading":
        """From the config of a run of release 1 or 2."""
        section = config["dataset_config"].get("dpt_custom") if config["datasets"] == "dpt_custom" else None
        if section is None:
            return cls()
        return cls("name" if section.get("stable_split") else "rank", as_stored=True)


def draw_splits(photos: Mapping[str, Identity], reading: Reading, trained_on: TrainingRecord) -> dict[str, str]:
    """Each image's split, by its id. One that the starting model has `trained_on` stays in train."""
    if reading.split_by == "pixels":
        unseen = {photo.pixels for photo in photos.values() if not trained_on.has_photo(photo)}
        held_out = _held_out_by_lot(unseen)
        splits = {image: held_out.get(photo.pixels, "train") for image, photo in photos.items()}
    else:
        held_out = _held_out_by_name(set(photos)) if reading.split_by == "name" else _held_out_by_rank(set(photos))
        splits = {image: held_out.get(image, "train") for image in photos}
    if reading.as_stored:
        return splits

    of_copies = defaultdict(set)
    for image, photo in photos.items():
        of_copies[photo.pixels].add("train" if trained_on.has_photo(photo) else splits[image])
    return {image: min(of_copies[photo.pixels], key=["train", "val", "test"].index) for image, photo in photos.items()}


def _held_out_by_lot(photos: set[str]) -> dict[str, str]:
    """Val and test. Each photo draws its own lot, so new photos move no trained one there. The lowest is in test."""
    lots = {photo: _lot(photo) for photo in photos}
    held_out = {
        photo: "test" if lot < HELD_OUT_SHARE else "val" for photo, lot in lots.items() if lot < 2 * HELD_OUT_SHARE
    }
    return held_out | {min(lots, key=lots.__getitem__): "test"} if lots else {}


def _lot(name: str) -> float:
    """A number from 0 to 1 that looks random, and depends on `name` alone."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6], "big") / 2**48


def _held_out_by_name(image_ids: set[str]) -> dict[str, str]:
    """Release 2 drew by the ids, and always trained on the highest lot of several."""
    highest = {max(image_ids, key=_lot)} if len(image_ids) > 1 else set()
    return _held_out_by_lot(image_ids - highest)


def _held_out_by_rank(image_ids: set[str]) -> dict[str, str]:
    """Release 1 held out exact shares."""
    images = sort_by_hash(image_ids)
    val_count = round(HELD_OUT_SHARE * len(images))
    test_count = max(val_count, 1)
    test_images = images[:test_count]
    val_images = images[test_count : test_count + val_count]
    return dict.fromkeys(test_images, "test") | dict.fromkeys(val_images, "val")
