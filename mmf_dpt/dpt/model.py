"""DPT on any backbone. Shape letters: B questions, C answers, K candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmf_dpt.backbones.interface import Backbone, BackboneOutput, ImageStates, Refine, RegionBatch, TextBatch
from mmf_dpt.data.questions.answers import UNKNOWN
from mmf_dpt.dpt.prompts import AnswerTokens, batch_answers, fill_blanks
from mmf_dpt.dpt.rerank import NEVER, match_all, match_contenders, rerank, sample_candidates, top_candidates

# Bounds the memory of reranking, whatever K is. A CPU is fastest on what its caches hold.
TEXTS_IN_A_PASS = {"cpu": 32, "cuda": 512}


@dataclass(frozen=True)
class DptOutput:
    answers: Tensor  # [B]
    scores: Tensor  # [B, C]
    mlm_logits: Tensor  # [B, C]
    reading: BackboneOutput  # Of the prompts.
    candidates: Tensor | None = None  # [B, K]
    itm_logits: Tensor | None = None  # [B, K]


class Dpt(nn.Module):
    """Fills the blank, then reranks the best `candidates` answers.

    Without `itm_head` it is DPT(MLM); without `uses_mask` as well, the plain [CLS] baseline.
    `training_candidates` is the size of the sample of candidates that ITM trains on.
    When answering, `calibration` times the answers' scores for a blank image are taken off their scores.
    """

    answer_ids: Tensor
    answer_lengths: Tensor
    is_unknown: Tensor

    def __init__(
        self,
        backbone: Backbone,
        answers: Sequence[str],
        mlm_head: nn.Module,
        itm_head: nn.Module | None = None,
        *,
        uses_mask: bool = True,
        candidates: int = 8,
        training_candidates: int | None = None,
        calibration: float = 0.0,
    ) -> None:
        super().__init__()
        self.backbone, self.mlm_head, self.itm_head = backbone, mlm_head, itm_head
        self.uses_mask, self.training_candidates = uses_mask, training_candidates
        self.calibration = calibration
        self.unknown = answers.index(UNKNOWN) if UNKNOWN in answers else None
        self.candidates = min(candidates, len(answers) - (self.unknown is not None))
        tokens = batch_answers(backbone.tokenizer, answers)
        self.register_buffer("answer_ids", tokens.ids, persistent=False)
        self.register_buffer("answer_lengths", tokens.lengths, persistent=False)
        self.register_buffer("is_unknown", torch.tensor([answer == UNKNOWN for answer in answers]), persistent=False)

    def forward(
        self,
        prompts: TextBatch,
        images: RegionBatch,
        draw: Tensor | None = None,
        refine: Refine | None = None,
        prune: bool = False,
    ) -> DptOutput:
        """`draw` [B], uniform in [0, 1), picks the training sample of candidates; by default it is drawn here.

        `prune` is for answers alone: the score of a candidate that cannot win lacks its p2.
        """
        encoded = self.backbone.encode_images(images)
        asking = self.asking(prompts)
        reading = self.backbone.read(asking, encoded, refine)
        mlm_logits = _apply(self.mlm_head, reading, asking, images)
        if self.calibration and not self.training:
            blank = self.backbone.encode_images(images.blank())
            mlm_logits = mlm_logits - self.calibration * self._score(self.mlm_head, asking, blank, None)
        if self.unknown is not None:
            mlm_logits = mlm_logits.masked_fill(self.is_unknown, NEVER)
        if self.itm_head is None:
            return DptOutput(mlm_logits.argmax(1), mlm_logits.detach().softmax(1), mlm_logits, reading)

        candidates = top_candidates(mlm_logits.detach(), self.candidates)
        if self.training and self.training_candidates:
            draw = torch.rand(len(candidates), device=candidates.device) if draw is None else draw
            candidates = sample_candidates(candidates, self.training_candidates, draw)
        match = partial(self.match, self.itm_head, prompts, encoded, refine)
        itm_logits = match_contenders(mlm_logits, candidates, match) if prune else match_all(candidates, match)
        scores, answers = rerank(mlm_logits.detach(), candidates, itm_logits.detach())
        return DptOutput(answers, scores, mlm_logits, reading, candidates, itm_logits)

    def asking(self, prompts: TextBatch) -> TextBatch:
        """The baseline asks for no token's state."""
        return prompts if self.uses_mask else replace(prompts, asked=prompts.asked[:, :0])

    def match(
        self,
        head: nn.Module,
        prompts: TextBatch,
        images: ImageStates,
        refine: Refine | None,
        questions: Tensor,
        answers: Tensor,
    ) -> Tensor:
        """Equations 5 to 7: the matching scores [N] of `questions` [N] with `answers` [N] in their blanks."""
        size = TEXTS_IN_A_PASS.get(answers.device.type, len(answers))
        passes = list(zip(questions.split(size), answers.split(size), strict=True))

        def score(rows: Tensor, labels: Tensor) -> Tensor:
            texts = fill_blanks(prompts, rows, AnswerTokens(self.answer_ids[labels], self.answer_lengths[labels]))
            return self._score(head, texts, images, refine)

        if len(passes) == 1 or not torch.is_grad_enabled():
            return torch.cat([score(rows, labels) for rows, labels in passes])
        # Each pass is redone for its gradient: kept together they outgrow a laptop's memory. `checkpoint` restores
        # the random state only of the devices that its tensor arguments are on, so it must be given some.
        return torch.cat([checkpoint(score, rows, labels, use_reentrant=False) for rows, labels in passes])

    def _score(self, head: nn.Module, texts: TextBatch, images: ImageStates, refine: Refine | None) -> Tensor:
        return _apply(head, self.backbone.read(texts, images, refine), texts, images.source)


def _apply(head: nn.Module, reading: BackboneOutput, texts: TextBatch, images: RegionBatch) -> Tensor:
    """In fp32: the heads cost little, and bf16 would round close answers into ties."""
    with torch.autocast(texts.ids.device.type, enabled=False):
        return head(reading, texts, images)
