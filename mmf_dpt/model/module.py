"""The whole model as one torch module. Shape letters: B questions, C answers, K candidates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.attention import Refine
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.console import notice
from mmf_dpt.dpt.model import Dpt, DptOutput
from mmf_dpt.dpt.rerank import top_candidates
from mmf_dpt.dpt.scores import P1, P2, PRETRAINED, START, Score
from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.gap.model import Gap, Refiner
from mmf_dpt.gap.rubi import Rubi
from mmf_dpt.model.answers import Answer, answers_of, best_candidates
from mmf_dpt.model.batch import Batch, Example
from mmf_dpt.model.confidence import Confidence, evidence_of
from mmf_dpt.model.fits import Fit
from mmf_dpt.model.head_encoders import QuestionEncoder
from mmf_dpt.model.losses import LOSSES
from mmf_dpt.model.options import MEMORY_IS_GONE, HeadOptions, ModelOptions
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.shortlists import Shortlists
from mmf_dpt.model.untrained import Untrained
from mmf_dpt.registry import type_of

# The prefixes of their keys.
BACKBONE = "dpt.backbone."
MEMORY = "dpt.memory."


class VqaModel(nn.Module):
    """A backbone with DPT, GAP and RUBi, each as its options say, and the pipeline that feeds it.

    `build_model` and `load_model` make one. `model(model.batch(examples))` gives its losses by name.
    """

    def __init__(
        self, pipeline: InputPipeline, dpt: Dpt, scores: Mapping[str, Score], gap: Gap | None, rubi: Rubi | None
    ) -> None:
        super().__init__()
        self.pipeline = pipeline
        self.dpt = dpt
        self.scores = nn.ModuleDict(scores)  # The user's own.
        self.gap = gap
        self.rubi = rubi
        self.confidence = Confidence()
        self.fits: list[Fit] = []  # If it has any, they pick the answer.
        self.untrained = Untrained(dpt) if self.options.is_fitted and self.has_decoder else None
        self.is_tuned = self.untrained is None  # False only where the untrained model still stands for it.

    @property
    def options(self) -> ModelOptions:
        return self.pipeline.options

    @property
    def answers(self) -> list[str]:
        """The answers that it chooses from."""
        return self.pipeline.info.answers

    @property
    def backbone(self) -> Backbone:
        return self.dpt.backbone

    @property
    def has_decoder(self) -> bool:
        return self.backbone.answer_decoder is not None

    @property
    def device(self) -> torch.device:
        return self.dpt.answer_ids.device

    def batch(self, examples: Sequence[Example]) -> Batch:
        """The examples as tensors, on the model's device."""
        self.pipeline.device = self.device
        return self.pipeline(examples).to(self.device)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The losses that the options name, such as "dpt_mlm" and "dpt_itm". Training minimizes their sum."""
        if batch.targets is None:
            raise UserError("Losses need examples with answers. `answer` takes examples without.")
        if self.training and self.options.is_fitted:
            self._drop_fits()
        outputs = self.outputs(batch)
        names = [type_of(loss) for loss in self.options.active_losses]
        for name in names:
            require_choice("Without MMF, a loss", name, LOSSES)
        return {name: LOSSES[name](outputs, batch.targets) for name in names}

    def _drop_fits(self) -> None:
        """A loop of the user's trains weights that the fits might give no say."""
        notice("The fitted combiner and head were fitted to other weights, so from now on the answer is p1 + p2.")
        self.pipeline.options = replace(self.options, combiner="sum", fitted_head=HeadOptions(None, {}))
        self.pipeline.question_encoder = QuestionEncoder(None)
        self.pipeline.photo_encoders = {}
        self.fits = []
        self.untrained = None
        self.is_tuned = True
        self.confidence = Confidence()

    def attention_loss(self, batch: Batch) -> Tensor:
        """The loss of GAP's first stage: the divergence of the backbone's attention from the prior."""
        if self.gap is None:
            raise UserError("The attention loss needs GAP, but gap.prior is none.")
        refiner = Refiner(self.gap, self.backbone, batch.priors, only_measures=True)
        self.dpt.scorer.read_prompts(self.dpt.prepare(batch.prompts, batch.images, refiner))
        divergence = refiner.divergence
        if torch.is_grad_enabled() and not divergence.requires_grad:
            raise UserError("No weight that trains moves the attention that GAP refines. Set gap.attention_epochs=0.")
        return divergence

    def answer(self, batch: Batch, top_k: int = 5) -> list[Answer]:
        """Each question's answer, with its `top_k` best candidates. It is computed without dropout in any mode."""
        if top_k < 1:
            raise UserError(f"top_k must be at least 1, not {top_k}.")
        if not self.fits:
            return self.decode(batch, self.infer(batch, self.refiner(batch), prune=top_k == 1), top_k)
        shortlists = self.shortlists(batch)
        candidates = [shortlists.candidates(row, top_k) for row in range(len(batch.questions))]
        return answers_of(batch, candidates, shortlists.evidence(), self.confidence)

    def decode(self, batch: Batch, output: DptOutput, top_k: int) -> list[Answer]:
        """The answers in what `infer` gave, by p1 + p2."""
        candidates = best_candidates(output, self.pipeline.names, batch.choices, top_k)
        return answers_of(batch, candidates, evidence_of(output), self.confidence)

    @torch.no_grad()
    def shortlists(self, batch: Batch, with_tuned: bool = False) -> Shortlists:
        """The scores that its fits weigh, and their result. `with_tuned` adds the tuned model's in any case."""
        shortlists = Shortlists.for_batch(self.pipeline.names, batch)
        if self.untrained:
            with self._evaluating():
                shortlists.add_untrained(self.untrained, batch, self.options.writes)
        if with_tuned or not self.has_decoder or any(fit.needs_tuned_scores for fit in self.fits):
            shortlists.add_output(self.infer(batch, self.refiner(batch)))
        first = PRETRAINED if self.has_decoder else P1
        shortlists.scores = [{**scores, START: scores[first]} for scores in shortlists.scores]
        for fit in self.fits:
            shortlists.scores = fit(shortlists.scores, batch.head_inputs, self.allowed_keys(), batch.choices)
        return shortlists

    @torch.no_grad()
    def untrained_answers(self, untrained: Untrained, batch: Batch) -> Tensor:
        """What the model answered before it was trained, as `AnswerNames.encode` gives it."""
        shortlists = Shortlists.for_batch(self.pipeline.names, batch)
        with self._evaluating():
            shortlists.add_untrained(untrained, batch, self.options.writes)
        return shortlists.best(PRETRAINED, 1)[:, 0]

    def allowed_keys(self) -> set[str]:
        """Of the listed answers that it may give."""
        is_excluded = self.dpt.is_excluded.tolist()
        return {key for key, label in self.dpt.label_by_key.items() if not is_excluded[label]}

    def remember(self, batches: Iterable[Batch]) -> NoReturn:
        raise UserError(MEMORY_IS_GONE)

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """An optimizer's groups: no weight decay on biases and norms, and `head_lr_factor` x `lr` off the backbone."""
        groups: dict[tuple[bool, bool], dict[str, Any]] = {}
        for name, parameter in self.named_parameters():
            if not parameter.requires_grad:
                continue
            in_head = not name.startswith(BACKBONE)
            is_vector = parameter.ndim < 2
            group = groups.setdefault((in_head, is_vector), {"params": []})
            group["params"].append(parameter)
            if in_head:
                group["lr"] = lr * self.options.head_lr_factor
            if is_vector:
                group["weight_decay"] = 0.0
        return list(groups.values())

    def refiner(self, batch: Batch) -> Refiner | None:
        """GAP's hook for this batch. None without GAP."""
        if self.gap is None:
            return None
        return Refiner(self.gap, self.backbone, batch.priors, self.options.gap.only_attention)

    @torch.no_grad()
    def infer(self, batch: Batch, refine: Refine | None, prune: bool = False) -> DptOutput:
        """Every score for `batch`, in evaluation mode. `prune` is as for `Dpt`."""
        with self._evaluating():
            return self._run_dpt(replace(batch, targets=None), None, refine, prune)

    def _run_dpt(self, batch: Batch, draw: Tensor | None, refine: Refine | None, prune: bool) -> DptOutput:
        own_scores = partial(self._own_scores, batch) if self.scores else None
        return self.dpt(batch.prompts, batch.images, draw, refine, prune, batch.targets, own_scores, batch.choices)

    def _own_scores(self, batch: Batch, output: DptOutput, labels: Tensor) -> dict[str, Tensor]:
        """The log-odds [B, K] that each score of the user's gives the candidates `labels`."""
        texts = self.pipeline.names.texts(output, labels, batch.choices)
        log_odds = {name: score(batch.asked, texts).to(labels.device) for name, score in self.scores.items()}
        for name, values in log_odds.items():
            if values.shape != labels.shape:
                raise UserError(f"The score {name} gave the shape {list(values.shape)}, not {list(labels.shape)}.")
        return log_odds

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        was_training = self.dpt.training
        if was_training:
            self.eval()
        try:
            yield
        finally:
            if was_training:
                self.train()

    def outputs(self, batch: Batch, draw: Tensor | None = None, prune: bool = False) -> dict[str, Tensor]:
        """The tensors that losses and metrics read, by name. `draw` and `prune` are as for `Dpt`."""
        only_attention = self.options.gap.only_attention
        if only_attention and self.dpt.training:
            return {"divergence": self.attention_loss(batch)}
        refiner = self.refiner(batch)
        output = self._run_dpt(batch, draw, refiner, prune)
        names = self.pipeline.names
        outputs = {
            "answer": names.encode(output, output.answers),
            "scores": output.scores[:, : len(self.answers)],
            "mlm_logits": output.mlm_logits if output.loss_logits is None else output.loss_logits,
            "mlm_answer": names.encode(output, output.mlm_logits.argmax(1)),
        }
        if not self.dpt.training:
            outputs |= self.confidence.outputs(evidence_of(output))
            shortlist = top_candidates(output.mlm_logits, max(self.dpt.most_candidates, 1))
            outputs["shortlist"] = torch.stack([names.encode(output, labels) for labels in shortlist.T], dim=1)
        if self.backbone.sites:
            outputs["focus"] = _most_attended_box(output, batch.prompts.image_index)
        if candidates := output.candidates:
            outputs["candidates"] = candidates.labels
            if p2 := candidates.scores.get(P2):
                outputs |= {"itm_logits": p2.log_odds, "is_verified": p2.mask}
            if self.scores:
                outputs["own_logits"] = torch.stack([candidates.scores[name].log_odds for name in self.scores], dim=2)
        if refiner and only_attention:
            outputs["divergence"] = refiner.divergence
        if self.rubi and batch.choices:
            raise UserError("RUBi scores the whole answer list, and cannot take questions with their own choices.")
        if self.rubi:
            outputs["mlm_logits"], outputs["question_logits"] = self.rubi(output.mlm_logits, output.backbone.question)
        return outputs

    def fitted_outputs(self, batch: Batch) -> dict[str, Tensor]:
        """The same, where the fits pick the answer."""
        outputs = self.shortlists(batch).outputs(self.confidence, max(self.dpt.most_candidates, 1))
        return {name: value.to(self.device) for name, value in outputs.items()}


def _most_attended_box(output: DptOutput, image_index: Tensor) -> Tensor:
    """The box [B, 4] that the pooled vector and the blank attend to most, as shares of the image."""
    images = output.images
    if not images.mask.shape[1]:
        return images.boxes.new_zeros(len(image_index), 4)
    best = output.backbone.attention.sum(1).argmax(1)
    return images.boxes[image_index, best] / images.sizes[image_index].repeat(1, 2)
