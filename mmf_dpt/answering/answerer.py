"""Questions on images, answered as `mmf_predict` does, but one or a few at a time and with every score."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TypeVar, cast, overload

import torch

from mmf_dpt.answering.batching import batches_by_image, read_ahead, within_budget
from mmf_dpt.answering.choices import GivenChoices, choices_for_each, limit_to_choices
from mmf_dpt.answering.images import GivenImage, ImageReader, as_image, as_list_if_a_column
from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.hub import is_hub_name, local_path
from mmf_dpt.files.runs import final_weights
from mmf_dpt.model.answers import Answer
from mmf_dpt.model.batch import AnyImage, Batch, Example, OwnChoices, image_key
from mmf_dpt.model.budget import Budget, Halving
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.pipeline import load_photo
from mmf_dpt.model.saved import SavedModel, fetch_export, is_checkpoint, is_export
from mmf_dpt.model.saving import restore
from mmf_dpt.modules.frozen import MOST_PREPARED_WEIGHTS, prepared_linears
from mmf_dpt.modules.int8 import has_fast_int8
from mmf_dpt.modules.precision import Precision, choose_device
from mmf_dpt.options import require_range
from mmf_dpt.sequences import distinct

Item = TypeVar("Item")

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")


class Answerer:
    """A trained or pretrained model that answers questions on images: `Answerer.load(path)(image, question)`.

    Make one with `load` or `zero_shot`. It runs on a GPU if there is one, unless they are given a `device`.
    """

    def __init__(self, model: VqaModel, images: ImageReader, precision: Precision) -> None:
        self.device = precision.device
        self.model = model.to(self.device)
        self.images = images
        self.precision = precision
        model.pipeline.tower_precision = self.precision.autocast
        model.backbone.try_out()
        self._budget = Budget.of(model.pipeline.processor.photo_tokens, self.device)
        self._halving = Halving("Answer in bf16, or with smaller weights.")
        self._prepare()

    @classmethod
    def of_saved(
        cls,
        saved: SavedModel,
        images: ImageReader,
        trust_code: bool,
        precision: str | None = None,
        device: str | torch.device | None = None,
        choices: Sequence[str] | None = None,
    ) -> "Answerer":
        """By default it answers in the precision that it was `saved` with."""
        chosen = _precision_on(device, precision or saved.precision)
        model = restore(saved, trust_code, maps_weights=True, dtype=chosen.dtype)
        if choices is not None:
            limit_to_choices(model, choices)
        return cls(model, images, chosen)

    @torch.no_grad()
    def _prepare(self) -> None:
        """Load any image tower, and convert the linear layers' weights, so that no question waits for that."""
        layers = prepared_linears(self.model)
        if self.precision.name == "int8" and not layers:
            raise UserError(f"int8 is for BLIP, and for chat models of up to {MOST_PREPARED_WEIGHTS:,} weights.")
        pipeline = self.model.pipeline
        for tower in filter(None, [pipeline.processor.tower, *pipeline.photo_encoders.values()]):
            layers += prepared_linears(tower.network_on(self.device))
        with self.precision.autocast():
            for layer in layers:
                layer.is_final = True
                layer.prepare()

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        device: str | torch.device | None = None,
        choices: Sequence[str] | None = None,
        *,
        precision: str | None = None,
        candidate_floor: float | None = None,
        trust_code: bool = False,
    ) -> "Answerer":
        """The model in a run's folder, one of its checkpoints or an export; or a pretrained one.

        An export or a pretrained model may also be named by its name on the hub.
        With `choices` it picks one of those. `precision` and `candidate_floor` replace the model's own.
        A model with parts of its own needs `trust_code`, which lets their code run.
        """
        require_choice("precision", precision or "auto", PRECISIONS)
        require_range("candidate_floor", candidate_floor, 0, 1)
        fetched = fetch_export(str(path))
        if not fetched and _is_pretrained(str(path), choices):
            answerer = cls.zero_shot(str(path), choices, device, precision=precision or "auto")
        else:
            saved = SavedModel.read(fetched or Path(path).expanduser())
            images = ImageReader(saved.run_config, saved.info.extractor_copy)
            answerer = cls.of_saved(saved, images, trust_code, precision, device, choices)
        if candidate_floor is not None:
            answerer.model.dpt.candidate_floor = candidate_floor
        return answerer

    @classmethod
    def zero_shot(
        cls,
        weights: str,
        choices: Sequence[str] | None = None,
        device: str | torch.device | None = None,
        *,
        precision: str = "auto",
    ) -> "Answerer":
        """A model that picks one of `choices` with pretrained `weights`, from the hub or from disk.

        One with a decoder, such as BLIP, needs no choices.
        """
        from mmf_dpt.answering.zero_shot import build_zero_shot

        require_choice("precision", precision, PRECISIONS)
        chosen = _precision_on(device, precision)
        return cls(build_zero_shot(str(weights), choices, chosen.dtype), ImageReader(), chosen)

    @overload
    def __call__(self, image: GivenImage, question: str, top_k: int = 5, *, choices: GivenChoices = None) -> Answer: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(
        self,
        image: GivenImage | Sequence[GivenImage],
        question: str | Sequence[str],
        top_k: int = 5,
        *,
        choices: GivenChoices = None,
    ) -> list[Answer]: ...

    def __call__(
        self,
        image: GivenImage | Sequence[GivenImage],
        question: str | Sequence[str],
        top_k: int = 5,
        *,
        choices: GivenChoices = None,
    ) -> Answer | list[Answer]:
        """The answer, with its `top_k` best candidates. For a list of images, of questions or of both, a list.

        The answer is one of any `choices`: a list or "a|b|c" for all questions, or a list with one such for each.
        """
        image, question = as_list_if_a_column(image), as_list_if_a_column(question)
        lengths = [len(each) for each in (image, question) if isinstance(each, list | tuple)]
        if len(set(lengths)) > 1:
            raise UserError(f"There are {lengths[0]} images for {lengths[1]} questions.")
        count = lengths[0] if lengths else 1
        given: list[GivenImage] = _repeated(image, count)
        mentioned, image_index = distinct(given, id)
        opened = [as_image(each) for each in mentioned]
        images = [opened[index] for index in image_index]
        questions: list[str] = _repeated(question, count)
        answers = self._answer(
            images, questions, choices_for_each(as_list_if_a_column(choices), count, is_list=bool(lengths)), top_k
        )
        return answers if lengths else answers[0]

    def _answer(
        self, images: Sequence[AnyImage], questions: Sequence[str], choices: OwnChoices, top_k: int
    ) -> list[Answer]:
        """In batches of whole images. A batch's photos are decoded while the one before it is answered."""
        plan = list(within_budget(batches_by_image(map(image_key, images)), self._budget, images, questions))
        found = (self._examples([images[n] for n in numbers], [questions[n] for n in numbers]) for numbers in plan)

        def answer(examples: Sequence[Example]) -> list[Answer]:
            batch = self.model.batch(examples)
            with self.precision.autocast():
                return self.model.answer(batch, top_k)

        answers: dict[int, Answer] = {}
        for numbers, examples in zip(plan, read_ahead(_with_decoded_photos, found), strict=True):
            with_choices = [replace(each, choices=choices[n]) for each, n in zip(examples, numbers, strict=True)]
            answers.update(zip(numbers, chain(*self._halving.run(answer, with_choices)), strict=True))
        return [answers[number] for number in range(len(questions))]

    def batch(self, images: Sequence[AnyImage], questions: Sequence[str]) -> Batch:
        """The model's batch."""
        return self.model.batch(self._examples(images, questions))

    def _examples(self, images: Sequence[AnyImage], questions: Sequence[str]) -> list[Example]:
        """Each image is looked up once, however often it is named."""
        mentioned, image_index = distinct(images, image_key)
        found = [self._find(image) for image in mentioned]
        return [replace(found[index], question=text) for index, text in zip(image_index, questions, strict=True)]

    def _find(self, image: AnyImage) -> Example:
        """An example on `image`, with what the backbone and the grounder read of it, and no question yet."""
        pipeline = self.model.pipeline
        if not pipeline.processor.reads_photos:
            return Example(self.images.regions(image, pipeline.info.regions.detector, self.device), "")
        photo = self.images.require_photo(image)
        grounder = pipeline.info.grounder
        if grounder is None or pipeline.grounder_tower:
            return Example(photo, "")
        return Example(photo, "", grounder_regions=self.images.regions(image, grounder.detector, self.device))


def _precision_on(device: str | torch.device | None, name: str) -> Precision:
    chosen = choose_device(device)
    if name == "int8" and not has_fast_int8(chosen):
        notice("int8 needs an x86 CPU with AVX2, so the device's usual precision is used.")
        name = "auto"
    return Precision(name, chosen)


def _with_decoded_photos(examples: Sequence[Example]) -> list[Example]:
    """The examples, with each photo in place of its path."""
    paths = dict.fromkeys(example.image for example in examples if isinstance(example.image, Path))
    photos = {image_key(path): load_photo(path) for path in paths}
    return [replace(example, image=photos.get(image_key(example.image), example.image)) for example in examples]


def _is_pretrained(source: str, choices: Sequence[str] | None) -> bool:
    """Whether `source` names pretrained weights, and not a model that this package saved."""
    path = local_path(source)
    if path is None:
        return choices is not None or is_hub_name(source)
    if path.is_file():
        return choices is not None and not is_checkpoint(path)
    is_ours = is_export(path) or final_weights(path).is_file()
    return not is_ours and (choices is not None or (path / "config.json").is_file())


def _repeated(given: Item | Sequence[Item], count: int) -> list[Item]:
    """A list as it is, and anything else `count` times."""
    return list(given) if isinstance(given, list | tuple) else [cast(Item, given)] * count
