"""The one way from questions and images to a `Batch`.

`Answerer` and a PyTorch loop call the pipeline whole. A dataset calls its steps, and caches what each gives.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, cast

import torch
from PIL import Image
from torch import Tensor, nn

from mmf_dpt import limits
from mmf_dpt.backbones.processor import Processor
from mmf_dpt.backbones.prompts import Prompt, batch_prompts
from mmf_dpt.backbones.registry import parse_backbone
from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.data.images.photos import read_photo, to_upright_rgb
from mmf_dpt.data.images.regions import Regions, check_regions
from mmf_dpt.data.questions.asked import Question
from mmf_dpt.data.questions.instructions import without_instruction
from mmf_dpt.data.questions.matching import answer_key, answer_scores, labels_of
from mmf_dpt.data.questions.soft_scores import SoftTargets
from mmf_dpt.declarations.interface import MASK, Declarer
from mmf_dpt.declarations.registry import is_t5, load_declarer
from mmf_dpt.dpt.answers import RESERVED_TOKENS
from mmf_dpt.dpt.choices import in_fixed_order
from mmf_dpt.dpt.fitted_head import HeadInputs
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import Row
from mmf_dpt.gap.grounder import Grounder
from mmf_dpt.gap.priors import (
    GrounderPrior,
    PackedPrior,
    Prior,
    Priors,
    batch_priors,
    pack_prior,
)
from mmf_dpt.model.answers import AnswerNames
from mmf_dpt.model.batch import AnyImage, Batch, Example, OwnChoices, image_key
from mmf_dpt.model.dataset_info import DatasetInfo
from mmf_dpt.model.head_encoders import PhotoEncoder, QuestionEncoder, photo_vectors
from mmf_dpt.model.options import QUESTION_ENCODER, ModelOptions
from mmf_dpt.model.parts import Source
from mmf_dpt.sequences import distinct

# What a processor batches: an upright RGB photo, or regions.
LoadedImage = Image.Image | Regions


class PromptEncoder:
    """The prompt that a `task` and a `prompt` option ask for, in the tokens of one `processor`."""

    def __init__(self, processor: Processor, task: str, prompt: str) -> None:
        self.processor = processor
        self.form = None if task == "baseline" else prompt
        self.has_declaration = self.form in ("declaration", "declaration_only")

    def prompts(self, questions: Sequence[str], declarations: Sequence[str | None], answer_length: int) -> list[Prompt]:
        """Each question's prompt, with room for `answer_length` tokens in its blank."""
        if self.form is None:
            return self.processor.encode_questions(questions)
        blanks = [declaration if declaration and self.has_declaration else MASK for declaration in declarations]
        return self.processor.encode_prompts(questions, blanks, self.form, answer_length)

    def answer_length(self, answers: Sequence[str]) -> int:
        """How many tokens a prompt keeps free for any of `answers`."""
        return min(max(len(ids) for ids in self.processor.encode_answers(answers)), RESERVED_TOKENS)


class InputPipeline:
    """Turns examples into a model's batch. A T5, an image tower and a grounder load on first use, onto `device`.

    `dtype` is the precision that the model will run in.
    """

    def __init__(
        self,
        options: ModelOptions,
        info: DatasetInfo,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        backbone_class, backbone_options = parse_backbone(options.backbone)
        self.options = options
        self.info = info
        self.device = torch.device(device)
        self.tower_precision: Callable[[], AbstractContextManager[object]] = nullcontext  # By default as its cache's.
        self.processor = backbone_class.load_processor(backbone_options)
        self.processor.dtype = dtype
        self.names = AnswerNames(info.answers, self.processor.tokenizer)
        encoders = options.fitted_head.sources
        self.question_encoder = QuestionEncoder(encoders.pop(QUESTION_ENCODER, None))
        self.photo_encoders = {option: PhotoEncoder(source) for option, source in encoders.items()}
        self.prompt_encoder = PromptEncoder(self.processor, options.task, options.prompt)
        self.answer_length = self.prompt_encoder.answer_length(info.answers)
        if options.writes and options.reranks:
            self.answer_length = RESERVED_TOKENS

    def __call__(self, examples: Sequence[Example]) -> Batch:
        """All steps: the batch of `examples`, with targets if they have answers."""
        if not examples:
            raise UserError("A batch needs at least one example.")
        as_given = [_checked_question(example.question) for example in examples]
        questions = list(map(self.as_read, as_given))
        declarations = self.declare(questions)
        mentioned, image_index = distinct((example.image for example in examples), image_key)
        if self.options.has_fitted_head:  # Its encoders read them too, and a file is decoded only once.
            mentioned = [load_photo(image) for image in mentioned]
        images = self.load_images(mentioned)
        asked: Sequence[Question] = ()
        if self.options.scores or self.options.has_own_prior:
            plain = [load_photo(image) for image in mentioned] if self.processor.tower else images
            asked = self.asked(questions, [plain[index] for index in image_index])
        priors = None
        if self.info.grounder:
            regions = self._grounder_regions(examples, mentioned, images, image_index)
            priors = batch_priors(self.priors(self.asked(questions, regions)))
        elif self.options.has_own_prior:
            priors = batch_priors(self.priors(asked))
        prompts = self.encode_prompts(questions, declarations)
        labels = _labels(examples)
        targets = self.encode_targets(labels) if labels else None
        batch = self.collate(prompts, images, image_index, priors)
        if self.options.has_fitted_head:
            batch = replace(batch, head_inputs=self._head_inputs(questions, mentioned, image_index))
        batch = replace(batch, choices=own_choices(example.choices for example in examples))
        return replace(batch, targets=targets, questions=as_given, declarations=declarations, asked=asked)

    @property
    def sources(self) -> list[Source]:
        """What its parts are built from, beside the backbone and the grounder."""
        sources = [source for part in self.options.parts.values() for source in part.sources]
        encoders: dict[str, QuestionEncoder | PhotoEncoder] = {QUESTION_ENCODER: self.question_encoder}
        encoders |= self.photo_encoders
        sources += [Source(option, each.source, each.export) for option, each in encoders.items() if each.source]
        if self.prompt_encoder.has_declaration and is_t5(self.options.declarer):
            t5: Any = self.declarer
            sources.append(Source("declarer", t5.source, t5.export, place="declarer", is_replaceable=True))
        return sources

    def as_read(self, question: str) -> str:
        """Without any instruction after it: BLIP has seen none, and a chat model gets its own.

        A model of an earlier release has trained on its questions whole.
        """
        return question if self.info.reading.as_stored else without_instruction(question)

    def _head_inputs(self, questions: Sequence[str], images: Sequence[AnyImage], index: Sequence[int]) -> HeadInputs:
        photos = [load_photo(image) for image in images]
        with self.tower_precision():
            encoded = [encoder.encode(photos, self.device) for encoder in self.photo_encoders.values()]
        return HeadInputs(self.question_encoder(questions), [photo_vectors(each, index) for each in encoded])

    @cached_property
    def declarer(self) -> Declarer | None:
        """None if the prompt has no declaration."""
        return load_declarer(self.options.declarer, str(self.device)) if self.prompt_encoder.has_declaration else None

    def declare(self, questions: Sequence[str]) -> Sequence[str | None]:
        """Each question's declaration, or None if the prompt has none."""
        return self.declarer(questions) if self.declarer else [None] * len(questions)

    def encode_prompts(self, questions: Sequence[str], declarations: Sequence[str | None]) -> list[Prompt]:
        """Each question's prompt, with room for an answer."""
        return self.prompt_encoder.prompts(questions, declarations, self.answer_length)

    def load_images(self, images: Sequence[AnyImage]) -> Sequence[LoadedImage]:
        """The images as a dataset's store has them: regions in float16, photos, or an image tower's states."""
        if not self.processor.reads_photos:
            return [self._checked_regions(image) for image in images]
        photos = [load_photo(image) for image in images]
        if self.processor.tower is None:
            return photos
        with self.tower_precision():
            return self.processor.tower.encode(photos, self.device)

    def _checked_regions(self, image: AnyImage) -> Regions:
        if not isinstance(image, Regions):
            raise UserError(f"The backbone {self.options.backbone['type']} reads Regions, and not photos.")
        check_regions(image)
        spec = self.info.regions
        if not spec.feature_size:  # A BERT that has never seen an image reads the tags alone.
            return replace(image, features=image.features[:, :0]).in_half_precision()
        spec.require_features(image.features.shape[1], image.detector if spec.detector else None)
        return image.in_half_precision()

    @cached_property
    def grounder(self) -> Grounder:
        if self.info.grounder is None:
            raise UserError("The model has no grounder.")
        return self.info.grounder.load()

    @cached_property
    def grounder_tower(self) -> ImageTower | None:
        """The tower whose patches the grounder reads, if any. It is the processor's own where the two are alike."""
        tower = self.info.grounder.load_tower() if self.info.grounder else None
        if tower and not self.processor.reads_photos:
            raise UserError(f"The grounder reads photos, but the backbone {self.options.backbone['type']} does not.")
        own = self.processor.tower
        return own if tower and own and tower.key == own.key else tower

    def _grounder_regions(
        self,
        examples: Sequence[Example],
        photos: Sequence[AnyImage],
        loaded: Sequence[LoadedImage],
        image_index: Sequence[int],
    ) -> list[Regions]:
        """For each example: the patches of the grounder's tower; the regions that it brings; or else the backbone's."""
        if tower := self.grounder_tower:
            is_loaded = tower is self.processor.tower
            encoded = loaded if is_loaded else tower.encode([load_photo(photo) for photo in photos], self.device)
            patches = [states.patches() for states in cast(Sequence[Regions], encoded)]
            return [patches[index] for index in image_index]
        regions = []
        for example, index in zip(examples, image_index, strict=True):
            chosen = example.grounder_regions or loaded[index]
            if not isinstance(chosen, Regions):
                raise UserError("GAP's grounder reads regions. With a photo, give them as `grounder_regions`.")
            if self.info.grounder:
                detector = chosen.detector if self.info.grounder.detector else None
                self.info.grounder.require_features(chosen.features.shape[1], detector)
            regions.append(chosen)
        return regions

    def asked(self, questions: Sequence[str], images: Sequence[LoadedImage]) -> list[Question]:
        """The questions as a score or a prior sees them, each on its photo or its regions."""
        images, image_index = distinct(images, id)
        shown = [each.first(self.info.regions.max_regions) if isinstance(each, Regions) else each for each in images]
        return [Question(text, shown[index]) for text, index in zip(questions, image_index, strict=True)]

    @cached_property
    def prior(self) -> Prior:
        """The source of GAP's prior."""
        return GrounderPrior(self.grounder) if self.info.grounder else self.options.parts["gap.prior"].build()

    @property
    def prior_key(self) -> object:
        """Stands for that in a cache."""
        return (self.info.grounder or self.options.parts["gap.prior"]).key

    @torch.no_grad()
    def priors(self, questions: Sequence[Question]) -> list[PackedPrior]:
        if isinstance(self.prior, nn.Module):
            self.prior.to(self.device)
        return [pack_prior(prior, question) for prior, question in zip(self.prior(questions), questions, strict=True)]

    def collate(
        self,
        prompts: Sequence[Prompt],
        images: Sequence[LoadedImage],
        image_index: Sequence[int],
        priors: Priors | None = None,
    ) -> Batch:
        """The last step: pad and stack. Prompt b is about `images[image_index[b]]`."""
        if not self.processor.reads_photos:
            images = [self._select(image) for image in images if isinstance(image, Regions)]
        if priors and not self.info.scales_boxes:
            priors = replace(priors, sizes=None)
        return Batch(batch_prompts(prompts, image_index), self.processor.batch_images(images), priors)

    def _select(self, image: Regions) -> Regions:
        """The regions that the backbone reads, with the tags in the form that it was trained on."""
        spec = self.info.regions
        tags = list(image.tags)
        if spec.tags is None:
            tags = []
        elif spec.tags == "distinct":  # A repeat is emptied, not dropped, so that tag r stays with region r.
            tags = [tag if tags.index(tag) == place else "" for place, tag in enumerate(tags)]
        elif image.attributes:
            tags = [f"{attribute} {tag}" for attribute, tag in zip(image.attributes, tags, strict=True)]
        return replace(image.first(spec.max_regions), tags=tags, attributes=())

    def encode_targets(self, labels: Sequence[Row]) -> Tensor:
        """Each answer's soft score [B, C], from rows of a question table. One that is not listed counts for nothing."""
        targets = torch.zeros(len(labels), len(self.info.answers))
        for row, label in zip(targets.numpy(), labels, strict=True):
            if label["answers"]:
                scores = self._soft_targets(label["answers"])
                row[list(scores)] = list(scores.values())
                continue
            for answer, score in answer_scores(label).items():
                index = self._answer_index.get(answer, self._answer_index.get(answer_key(answer)))
                if index is not None:
                    row[index] = max(row[index], score)
        return targets

    @cached_property
    def _soft_targets(self) -> SoftTargets:
        return SoftTargets(self.info.answers)

    @cached_property
    def _answer_index(self) -> dict[str, int]:
        """By each answer's own spelling, and by its key."""
        indices = {answer: index for index, answer in enumerate(self.info.answers)}
        return {answer_key(answer): index for answer, index in reversed(indices.items())} | indices

    def __getstate__(self) -> dict[str, object]:
        """A copy, such as a data worker's, gets no networks. It loads them again only if it needs them."""
        return {name: value for name, value in vars(self).items() if name not in ("declarer", "grounder", "prior")}


def own_choices(given: Iterable[Sequence[str] | None]) -> OwnChoices:
    """For a batch, from what each of its questions has."""
    choices = [in_fixed_order(each) for each in given]
    return choices if any(choices) else ()


def _checked_question(question: object) -> str:
    if not (isinstance(question, str) and question.strip()):
        raise UserError(f"A question must be text, and not {question!r}.")
    limits.require_question(question)
    return question


def load_photo(image: AnyImage) -> Image.Image:
    """A path or a PIL image as an upright RGB photo."""
    if isinstance(image, str | PathLike):
        return read_photo(Path(image).expanduser())
    if not isinstance(image, Image.Image):
        raise UserError(f"The model reads photos, as paths or PIL images, and was given {type(image).__name__}.")
    limits.require_within(limits.IMAGE_PIXELS, image.width * image.height, "pixels", "The image")
    return to_upright_rgb(image)


def _labels(examples: Sequence[Example]) -> list[Row] | None:
    """None if no example has an answer."""
    answers = [example.answer for example in examples if example.answer is not None]
    if not answers:
        return None
    if len(answers) < len(examples):
        raise UserError(f"Only {len(answers)} of {len(examples)} examples have an answer. Give all one, or none.")
    return [labels_of([answer] if isinstance(answer, str) else list(answer)) for answer in answers]
