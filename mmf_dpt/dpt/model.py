"""DPT on any backbone: propose answers, then verify the best.

Shape letters: B questions, C answers, K candidates. Any W answers that a decoder wrote for a question count as the
last of its C.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mmf_dpt.backbones.attention import Refine
from mmf_dpt.backbones.batches import BackboneOutput, ImageBatch, ImageStates, TextBatch
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.data.questions.answers import UNKNOWN
from mmf_dpt.dpt.answers import AnswerTokens
from mmf_dpt.dpt.memory import Memory
from mmf_dpt.dpt.rerank import (
    NEVER,
    match_all,
    match_contenders,
    match_survivors,
    rerank,
    sample_candidates,
    top_candidates,
)
from mmf_dpt.dpt.scorer import Questions, Scorer

# Bounds the memory of reranking, whatever K is. A CPU is fastest on what its caches hold.
TEXTS_IN_A_PASS = {"cpu": 32, "cuda": 512}


@dataclass(frozen=True)
class DptOutput:
    """The answers to B questions, and all that they were chosen by."""

    answers: Tensor  # [B]: indices into the answer list
    scores: Tensor  # [B, C]: p1, plus p2 for the candidates
    mlm_logits: Tensor  # [B, C]
    backbone: BackboneOutput  # For the prompts.
    images: ImageStates
    candidates: Tensor | None = None  # [B, K]
    itm_logits: Tensor | None = None  # [B, K]
    written: AnswerTokens | None = None  # These two are as in `Proposal`.
    loss_logits: Tensor | None = None


class Dpt(nn.Module):
    """Takes the scorer's best `candidates` answers by p1, and picks the one with the best p1 + p2.

    `training_candidates` is the size of the sample of candidates that p2 trains on.
    When answering, `calibration` times the answers' logits for a blank image are taken off their logits, and
    any `memory` gives its share of p1. A candidate whose p1 is under `candidate_floor` times the best then gets no p2.
    """

    answer_ids: Tensor
    answer_lengths: Tensor
    is_excluded: Tensor

    def __init__(
        self,
        backbone: Backbone,
        scorer: Scorer,
        answers: Sequence[str],
        *,
        candidates: int = 8,
        training_candidates: int | None = None,
        candidate_floor: float = 0.0,
        calibration: float = 0.0,
        memory: Memory | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.scorer = scorer
        self.memory = memory
        self.training_candidates = training_candidates
        self.candidate_floor = candidate_floor
        self.calibration = calibration
        self.most_candidates = candidates
        self.set_answers(answers)

    def set_answers(self, answers: Sequence[str]) -> None:
        """Take the list that the scorer's logits stand for. The model must be on the CPU."""
        tokens = AnswerTokens.of(self.backbone.processor, answers)
        self.register_buffer("answer_ids", tokens.ids, persistent=False)
        self.register_buffer("answer_lengths", tokens.lengths, persistent=False)
        self.exclude([answer == UNKNOWN for answer in answers])

    def exclude(self, is_excluded: Sequence[bool]) -> None:
        """Never give the answers that are marked."""
        self.register_buffer("is_excluded", torch.tensor(is_excluded, device=self.answer_ids.device), persistent=False)
        self.excludes_any = any(is_excluded)
        self.candidates = min(self.most_candidates, len(is_excluded) - sum(is_excluded))

    def forward(
        self,
        prompts: TextBatch,
        images: ImageBatch,
        draw: Tensor | None = None,
        refine: Refine | None = None,
        prune: bool = False,
        targets: Tensor | None = None,
    ) -> DptOutput:
        """`draw` [B], uniform in [0, 1), picks the training sample of candidates; by default it is drawn here.

        `prune` is for answers alone: the score of a candidate that cannot win lacks its p2.
        `targets` [B, C] reach the scorer only in training, so that they can never help to answer.
        """
        questions = replace(self.prepare(prompts, images, refine), needs_loss=self.training or targets is not None)
        proposal = self.scorer.propose(replace(questions, targets=targets) if self.training else questions)
        mlm_logits = proposal.logits
        if self.calibration and not self.training:
            without_image = self.scorer.propose(self.prepare(prompts, images.blank()))
            mlm_logits = mlm_logits - self.calibration * without_image.logits
        if self.memory and not self.training:
            mlm_logits = self.memory(mlm_logits, proposal.output)
        if self.excludes_any:
            is_excluded = F.pad(self.is_excluded, (0, mlm_logits.shape[1] - len(self.is_excluded)))
            mlm_logits = mlm_logits.masked_fill(is_excluded, NEVER)
        p1 = mlm_logits.detach().softmax(1)
        written = proposal.written
        output = DptOutput(mlm_logits.argmax(1), p1, mlm_logits, proposal.output, questions.images)
        output = replace(output, written=written, loss_logits=proposal.loss_logits)
        if not self.scorer.verifies:
            return output

        candidates = top_candidates(mlm_logits.detach(), self.most_candidates if written else self.candidates)
        if self.training and self.training_candidates:
            if draw is None:
                draw = torch.rand(len(candidates), device=candidates.device)
            candidates = sample_candidates(candidates, self.training_candidates, draw)
        match = partial(self.match, replace(questions, prompt_output=proposal.output), written=written)
        floor = 0.0 if self.training else self.candidate_floor
        if prune:
            itm_logits = match_contenders(mlm_logits, candidates, match, floor)
        elif floor or (written and not self.training):
            itm_logits = match_survivors(mlm_logits, candidates, match, floor)
        else:
            itm_logits = match_all(candidates, match)
        scores, answers = rerank(mlm_logits.detach(), candidates, itm_logits.detach())
        return replace(output, answers=answers, scores=scores, candidates=candidates, itm_logits=itm_logits)

    def prepare(self, prompts: TextBatch, images: ImageBatch, refine: Refine | None = None) -> Questions:
        """Encode the images, once for all passes."""
        return Questions(self.backbone, prompts, self.backbone.encode_images(images), refine)

    def match(self, questions: Questions, rows: Tensor, labels: Tensor, written: AnswerTokens | None = None) -> Tensor:
        """The log-odds [N] that answer `labels[n]` is right for question `rows[n]`, in passes of bounded size."""
        size = TEXTS_IN_A_PASS.get(labels.device.type, len(labels))
        tokens = AnswerTokens(self.answer_ids, self.answer_lengths)
        if written:
            written_for_each = len(written.lengths) // len(questions.prompts.ids)
            labels = torch.where(labels < len(tokens.lengths), labels, labels + rows * written_for_each)
            tokens = tokens.followed_by(written)
        passes = list(zip(rows.split(size), labels.split(size), strict=True))

        def verify(rows: Tensor, labels: Tensor) -> Tensor:
            return self.scorer.verify(questions, rows, AnswerTokens(tokens.ids[labels], tokens.lengths[labels]))

        if len(passes) == 1 or not torch.is_grad_enabled():
            return torch.cat([verify(*arguments) for arguments in passes])
        # Each pass is redone for its gradient: kept together they outgrow a laptop's memory. `checkpoint` restores
        # the random state only of the devices that its tensor arguments are on, so it must be given some.
        return torch.cat([checkpoint(verify, *arguments, use_reentrant=False) for arguments in passes])
