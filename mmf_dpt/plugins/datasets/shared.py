"""What all splits of a run have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from mmf_dpt.data.images.identity import Identity
from mmf_dpt.data.images.photos import PhotoStore
from mmf_dpt.data.images.regions import RegionStore
from mmf_dpt.data.questions.record import TrainingRecord
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.dpt.fitted_head import HeadInputs
from mmf_dpt.evaluation.fitting import Labelled
from mmf_dpt.model.caches import question_vectors, table_as_read
from mmf_dpt.model.head_encoders import photo_vectors
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.tower_cache import GrounderStore, TowerCache
from mmf_dpt.scoring.seen import Mask
from mmf_dpt.sequences import distinct

ImageStore = RegionStore | PhotoStore | TowerCache
Identify = Callable[[Sequence[str]], dict[str, Identity]]


@dataclass(frozen=True)
class SharedInputs:
    """A run's pipeline and its stores of images."""

    pipeline: InputPipeline
    images: ImageStore
    prior_images: GrounderStore | PhotoStore | None  # What GAP's prior is made from.
    plain_images: RegionStore | PhotoStore  # What a user's parts see.
    identities: Identify
    own_record: TrainingRecord  # Of this run's training questions alone.
    photo_encoders: Sequence[TowerCache]  # The fitted head's.

    def trained_on(self, questions: Selection, record: TrainingRecord) -> tuple[Mask, Mask]:
        """Which of the `questions` are on a photo that is in the `record`, and which are in it themselves."""
        photos = self.identities(questions.image_ids) if record.photos else {}
        seen = {image: photo for image, photo in photos.items() if record.has_photo(photo)}
        on_photos = pc.is_in(questions.column("image_id"), pa.array(list(seen), pa.string())).to_numpy()
        repeated = np.zeros_like(on_photos)
        if record.questions and seen:
            rows = questions.read(np.flatnonzero(on_photos).tolist())
            repeated[on_photos] = [record.has_question(seen[row["image_id"]], row["question"]) for row in rows]
        return on_photos, repeated

    def head_inputs(self, questions: Selection, swapped: Mapping[str, str]) -> HeadInputs | None:
        """What any fitted head reads of `questions`, each on its own photo or on the one that `swapped` gives."""
        if not (self.pipeline.options.has_fitted_head and len(questions.rows)):
            return None
        table = table_as_read(self.pipeline, questions.table)
        of_the_table = question_vectors(self.pipeline.question_encoder, table, questions.name)
        asked = replace(of_the_table, index=of_the_table.index[torch.from_numpy(questions.rows)])
        photos = self.identities(questions.image_ids)
        image_ids = (swapped.get(image, image) for image in questions.column("image_id").to_pylist())
        distinct_ids, index = distinct(image_ids, lambda image: photos[image].pixels)
        for encoder in self.photo_encoders:
            encoder.require(distinct_ids, questions.name)
        return HeadInputs(asked, [photo_vectors(encoder.read(distinct_ids), index) for encoder in self.photo_encoders])

    def labelled(self, questions: Selection) -> Labelled:
        """The `questions`, for a fit or a baseline."""
        rows = questions.table.arrow.take(questions.rows).to_pylist()
        photos = self.identities(questions.image_ids)
        return Labelled(rows, [photos[row["image_id"]].pixels for row in rows], self.head_inputs(questions, {}))
