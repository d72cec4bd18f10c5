"""Which training questions are set aside, where the data has no val split to calibrate on and to weigh scores by."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from omegaconf import DictConfig

from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.source import DataSource
from mmf_dpt.data.questions.record import question_mark
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.data.questions.table import on_share_of_images
from mmf_dpt.errors import UserError
from mmf_dpt.mmf_compat.checks import splits_in_use
from mmf_dpt.model.confidence import FEWEST_QUESTIONS
from mmf_dpt.plugins.datasets.options import DatasetOptions
from mmf_dpt.plugins.datasets.shared import SharedInputs
from mmf_dpt.scoring.seen import Mask

# For a fitted combiner, a small table sets more aside than `calibration_share`: up to so many, and up to this share.
WANTED_QUESTIONS = 100
LARGEST_SHARE = 0.25


def val_is_a_test(run: DictConfig) -> bool:
    """Whether the run scores val, and lets it pick nothing."""
    return splits_in_use(run.run_type).get("val", False) and not run.training.validate


def holds_out_questions(options: DatasetOptions, source: DataSource, training: Selection, shared: SharedInputs) -> bool:
    """Whether a user's own split holds out questions, and not photos: most of its test photos are in train too.

    Of the test split it reads only which photos that has.
    """
    test = None
    if isinstance(source, Custom) and shared.pipeline.options.is_fitted:
        with suppress(UserError):  # Data that is only trained on may have no test.
            test = options.plan.select(source, "test")
    if test is None or not len(test.rows):
        return False
    in_train = {photo.pixels for photo in shared.identities(training.image_ids).values()}
    return bool(np.mean([photo.pixels in in_train for photo in shared.identities(test.image_ids).values()]) > 0.5)


def set_aside(
    run: DictConfig,
    options: DatasetOptions,
    source: DataSource,
    training: Selection,
    shared: SharedInputs,
    by_question: bool,
) -> Mask | None:
    """A mask of the `training` questions that no weight trains on. None where val serves, or where too few would."""
    is_fitted = shared.pipeline.options.is_fitted
    share = options.calibration_share
    if not share or not len(training.rows) or run.training.trainer != "dpt":
        return None
    if options.shots is not None and not is_fitted:
        return None
    if options.plan.select(source, "val") and not (is_fitted and val_is_a_test(run)):
        return None
    if is_fitted:
        share = max(share, min(WANTED_QUESTIONS / len(training.rows), LARGEST_SHARE))

    photos = shared.identities(training.image_ids)
    inherited = shared.pipeline.info.inherited
    if by_question:
        asked = zip(*(training.column(name).to_pylist() for name in ("image_id", "question")), strict=True)
        units = pa.chunked_array([[question_mark(photos[image], question) for image, question in asked]])
        unseen = {mark: mark for mark in pc.unique(units).to_pylist() if mark not in inherited.questions}
    else:
        units = training.column("image_id")
        unseen = source.originals([image for image, photo in photos.items() if not inherited.has_photo(photo)])
    is_aside = on_share_of_images(units, lambda count: round(share * count), unseen)
    return is_aside if FEWEST_QUESTIONS <= is_aside.sum() < len(is_aside) else None
