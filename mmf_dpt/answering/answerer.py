"""Questions on images, answered as `mmf_predict` does, but one or a few at a time and with every score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any, overload

import torch
from torch import nn
from transformers.utils import logging as transformers_logging

from mmf_dpt import console, limits
from mmf_dpt.answering import exports, recipes
from mmf_dpt.answering.assembly import assemble
from mmf_dpt.answering.images import AnyImage, ImageReader
from mmf_dpt.answering.recipes import Recipe
from mmf_dpt.backbones import parse_backbone
from mmf_dpt.backbones.batching import ImageBatcher
from mmf_dpt.backbones.checkpoints.pretrained import require_fit
from mmf_dpt.backbones.interface import Refine, RegionBatch, TextBatch
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.registry import load_declarer
from mmf_dpt.dpt.model import DptOutput
from mmf_dpt.dpt.prompts import PromptBuilder, batch_prompts
from mmf_dpt.errors import UserError
from mmf_dpt.gap.grounder import Grounder, GrounderOptions
from mmf_dpt.gap.model import Priors, Refiner
from mmf_dpt.gap.priors import batch_priors, ground_questions, prior_parts
from mmf_dpt.training.checkpoints import require_same_weights
from mmf_dpt.training.precision import Precision

QUESTIONS_IN_A_BATCH = 32


@dataclass(frozen=True)
class Candidate:
    answer: str
    score: float  # mlm + itm
    mlm: float  # p1
    itm: float | None  # p2. None for an answer that was not reranked.


@dataclass(frozen=True)
class Answer:
    question: str
    declaration: str | None  # None where the model's prompt has none.
    answer: str
    candidates: list[Candidate]  # The best first.


@dataclass(frozen=True)
class Batch:
    questions: Sequence[str]
    declarations: Sequence[str | None]
    prompts: TextBatch
    images: RegionBatch
    priors: Priors | None


class Answerer:
    """`load`, `zero_shot` and calling one are public."""

    def __init__(self, recipe: Recipe, device: str | torch.device | None = None) -> None:
        transformers_logging.set_verbosity_error()
        self.recipe, self.options, self.images = recipe, SimpleNamespace(**recipe.model), ImageReader(recipe.dataset)
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.precision = Precision(recipe.precision, self.device)
        with console.silenced(), torch.random.fork_rng([]):  # Its notices are about starting to train.
            self.model, self.grounder = self._build(), self._load_grounder()
        self.declares = self.options.task != "baseline" and self.options.prompt.startswith("declaration")
        self.declarer = load_declarer(self.options.declarer) if self.declares else None

    @classmethod
    def load(cls, path: str | PathLike[str], device: str | torch.device | None = None) -> "Answerer":
        """From a run's folder, one of its checkpoints, or an export."""
        folder = Path(path).expanduser()
        return cls(exports.read_export(folder) if exports.is_export(folder) else recipes.of_run(folder), device)

    @classmethod
    def zero_shot(cls, weights: str, choices: Sequence[str], device: str | torch.device | None = None) -> "Answerer":
        """From pre-trained weights on the hub or on disk, to pick one of `choices`."""
        return cls(recipes.zero_shot(str(weights), choices), device)

    def _build(self) -> Any:
        kind, settings = parse_backbone(self.options.backbone, "backbone")
        self.grid, backbone = kind.patch_grid(settings), kind.load(settings, self.recipe.images["feature_size"])
        if self.recipe.weights is None and backbone.pretrained_heads().itm is None:
            self.options.task = "mlm"
        model: Any = nn.Module()
        model.dpt, model.gap, model.rubi = assemble(self.options, backbone, self.recipe.answers)
        if self.recipe.weights is not None:
            require_same_weights(model.state_dict(), self.recipe.weights)
            model.load_state_dict(self.recipe.weights)
        return model.to(self.device).eval()

    def _load_grounder(self) -> Grounder | None:
        if not (about := self.recipe.grounder):
            return None
        weights = self.recipe.grounder_weights
        grounder = Grounder(GrounderOptions(**about["options"]), weights["regions.weight"].shape[1], [])
        if any(key.startswith("bert.") for key in weights):  # A checkpoint only names its BERT.
            require_fit(grounder.state_dict(), weights, "the grounder")
        grounder.load_state_dict(weights, strict=False)
        grounder.eval().set_vocabulary(about["vocabulary"])
        return grounder.to(self.device)

    @overload
    def __call__(self, image: AnyImage, question: str, top_k: int = 5) -> Answer: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(
        self, image: AnyImage | Sequence[AnyImage], question: str | Sequence[str], top_k: int = 5
    ) -> list[Answer]: ...

    def __call__(self, image: Any, question: Any, top_k: int = 5) -> Answer | list[Answer]:
        """With a list of images, of questions or of both, the result is a list."""
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        lists = [given for given in (image, question) if isinstance(given, list | tuple)]
        if len({*map(len, lists)}) > 1:
            raise UserError(f"There are {len(image)} images for {len(question)} questions.")
        count = len(lists[0]) if lists else 1
        images, questions = (x if isinstance(x, list | tuple) else [x] * count for x in (image, question))
        answers: list[Answer] = []
        for start in range(0, count, QUESTIONS_IN_A_BATCH):
            batch = self.batch(*(part[start : start + QUESTIONS_IN_A_BATCH] for part in (images, questions)))
            answers += self.answers(batch, self.run(batch, self.refiner(batch)), top_k)
        return answers if lists else answers[0]

    def batch(self, images: Sequence[AnyImage], questions: Sequence[str]) -> Batch:
        for question in questions:
            if not (isinstance(question, str) and question.strip()):
                raise UserError(f"A question must be text, and not {question!r}.")
            limits.require_question(question)
        dpt, settings = self.model.dpt, self.recipe.images
        declarations: Any = self.declarer(questions) if self.declarer else [None] * len(questions)
        if dpt.uses_mask:
            builder = PromptBuilder(dpt.backbone.tokenizer, dpt.answer_ids.shape[1], self.options.prompt)
            prompts = builder.declared(questions, [declaration or MASK for declaration in declarations])
        else:
            prompts = PromptBuilder(dpt.backbone.tokenizer, 0).plain(questions)
        read = dict(zip(distinct := {id(x): x for x in images}, map(self._read, distinct.values()), strict=True))
        regions, grounded = zip(*(read[id(image)] for image in images), strict=True)
        tokenizer, most = dpt.backbone.tokenizer if settings["tags"] else None, settings["max_regions"]
        batched = ImageBatcher(tokenizer, None if self.grid else most, settings["tags"])(regions)
        priors = None
        if self.grounder:
            joints = ground_questions(self.grounder, questions, grounded, most)
            priors = self._on_device(batch_priors(list(map(prior_parts, joints)), grounded))
        return Batch(questions, declarations, self._on_device(batch_prompts(prompts)), self._on_device(batched), priors)

    def _read(self, image: AnyImage) -> tuple[Regions, Regions]:
        """For the backbone, and for the grounder."""
        if not self.grid:
            size = self.recipe.images["feature_size"]
            regions = self.images.regions(image, size, self.recipe.images["detector"])
            return regions if size else replace(regions, features=regions.features[:, :0]), regions
        patches = self.grid.cut("", self.images.require_photo(image))
        if not (self.grounder and (about := self.recipe.grounder)):
            return patches, patches
        return patches, self.images.regions(image, self.grounder.regions.in_features, about["detector"])

    def _on_device(self, tensors: Any) -> Any:
        return type(tensors)(**{name: value.to(self.device) for name, value in vars(tensors).items()})

    def refiner(self, batch: Batch) -> Refiner | None:
        if self.model.gap is None:
            return None
        return Refiner(self.model.gap, self.model.dpt.backbone, batch.priors, self.options.gap["only_attention"])

    @torch.no_grad()
    def run(self, batch: Batch, refine: Refine | None) -> DptOutput:
        with self.precision.autocast():
            return self.model.dpt(batch.prompts, batch.images, refine=refine)

    def answers(self, batch: Batch, output: DptOutput, top_k: int) -> Iterator[Answer]:
        for row, (question, declaration) in enumerate(zip(batch.questions, batch.declarations, strict=True)):
            p1, scores, p2 = output.mlm_logits[row].float().softmax(0), output.scores[row].tolist(), {}
            if output.candidates is not None and output.itm_logits is not None:
                p2 = dict(zip(output.candidates[row].tolist(), output.itm_logits[row].sigmoid().tolist(), strict=True))
            by_mlm = output.mlm_logits[row].sort(descending=True, stable=True).indices[: top_k + len(p2)].tolist()
            labels = [*sorted(p2, key=lambda label: -scores[label]), *(label for label in by_mlm if label not in p2)]
            best = [
                Candidate(self.recipe.answers[label], scores[label], p1[label].item(), p2.get(label))
                for label in labels
                if label != self.model.dpt.unknown
            ]
            yield Answer(question, declaration, best[0].answer, best[:top_k])
