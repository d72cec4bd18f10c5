"""DPT on any backbone: propose answers, then verify the best.

Shape letters: B questions, C answers, K candidates. Any W answers that a decoder wrote for a question, and then its
own choices that are not listed, count as the last of its C.
"""

from collections.abc import Callable, Mapping, Sequence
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
from mmf_dpt.data.questions.matching import labels_by_key
from mmf_dpt.dpt.answers import AnswerTokens
from mmf_dpt.dpt.choices import MOST_EXACT_CHOICES, Choices
from mmf_dpt.dpt.combiner import Combiner
from mmf_dpt.dpt.memory import Memory
from mmf_dpt.dpt.rerank import sample_candidates, top_candidates, verify, verify_contenders, worth_verifying
from mmf_dpt.dpt.scorer import MASKED, Proposal, Questions, Scorer
from mmf_dpt.dpt.scores import P1, P2, Candidates, Scored
from mmf_dpt.modules.tensors import NO_INDEX, length_mask

# Bounds the memory of reranking, whatever K is. A CPU is fastest on what its caches hold.
TEXTS_IN_A_PASS = {"cpu": 32, "cuda": 512}


@dataclass(frozen=True)
class DptOutput:
    """The answers to B questions, and all that they were chosen by."""

    answers: Tensor  # [B]: indices into the answer list
    scores: Tensor  # [B, C]: the combiner's total for the candidates, and p1 for the others
    mlm_logits: Tensor  # [B, C]
    is_allowed: Tensor  # [B, C]: the answers that may be given
    backbone: BackboneOutput  # For the prompts.
    images: ImageStates
    candidates: Candidates | None = None  # None where p1 is the only score.
    written: AnswerTokens | None = None  # These two are as in `Proposal`.
    loss_logits: Tensor | None = None
    choices: Tensor | None = None  # [B, N]: the labels of each question's own, or NO_INDEX
    has_own_words: bool = False  # Whether an answer of this model may be neither listed nor a choice.


# From the first step's output and the candidates' labels [B, K]: the log-odds [B, K] of each other score, by name.
OtherScores = Callable[[DptOutput, Tensor], Mapping[str, Tensor]]


class Dpt(nn.Module):
    """Takes the scorer's best `candidates` answers by p1, scores them, and lets the `combiner` pick one.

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
        combiner: Combiner,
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
        self.combiner = combiner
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
        self.label_by_key = labels_by_key(answers)
        self.exclude([answer == UNKNOWN for answer in answers])

    def exclude(self, is_excluded: Sequence[bool]) -> None:
        """Never give the answers that are marked."""
        self.register_buffer("is_excluded", torch.tensor(is_excluded, device=self.answer_ids.device), persistent=False)
        self.candidates = min(self.most_candidates, len(is_excluded) - sum(is_excluded))

    def forward(
        self,
        prompts: TextBatch,
        images: ImageBatch,
        draw: Tensor | None = None,
        refine: Refine | None = None,
        prune: bool = False,
        targets: Tensor | None = None,
        other_scores: OtherScores | None = None,
        choices: Sequence[Sequence[str]] = (),
    ) -> DptOutput:
        """`draw` [B], uniform in [0, 1), picks the training sample of candidates; by default it is drawn here.

        `prune` is for answers alone: the score of a candidate that cannot win lacks its p2.
        `targets` [B, C] reach the scorer only in training, so that they can never help to answer.
        A question that has `choices` is answered with one of those.
        """
        questions = replace(
            self.prepare(prompts, images, refine, choices), needs_loss=self.training or targets is not None
        )
        output = self.propose(replace(questions, targets=targets) if self.training else questions, images)
        if not (self.scorer.verifies or other_scores):
            return output

        candidates = self._candidates(output, draw, other_scores)
        if self.scorer.verifies:
            match = partial(self.match, replace(questions, prompt_output=output.backbone), written=output.written)
            mask = worth_verifying(candidates, 0.0 if self.training else self.candidate_floor)
            if prune:
                p2 = verify_contenders(candidates.labels, mask, match, self.combiner.totals(candidates))
            else:
                p2 = verify(candidates.labels, mask, match)
            candidates = replace(candidates, scores={**candidates.scores, P2: p2})
        p1 = output.scores.gather(1, candidates.labels)
        totals = torch.where(candidates.is_allowed, self.combiner.totals(candidates), p1)
        scores = output.scores.scatter(1, candidates.labels, totals)
        return replace(output, answers=self.combiner.choose(candidates), scores=scores, candidates=candidates)

    def propose(self, questions: Questions, images: ImageBatch) -> DptOutput:
        """The first step: p1 of every answer, and the best by that alone."""
        proposal = self.scorer.propose(questions)
        logits = proposal.logits
        is_allowed = torch.ones_like(logits, dtype=torch.bool) if proposal.is_allowed is None else proposal.is_allowed
        if self.calibration and not self.training:
            without_image = self.scorer.propose(self.prepare(questions.prompts, images.blank()))
            logits = logits - self.calibration * without_image.logits
        if self.memory and not self.training:
            logits, is_allowed = self.memory(logits, is_allowed, proposal.output)
        is_allowed = is_allowed & ~F.pad(self.is_excluded, (0, logits.shape[1] - len(self.is_excluded)))
        proposal = replace(proposal, logits=logits, is_allowed=is_allowed)
        labels = None
        if choices := questions.choices:
            labels = choices.labels(logits.shape[1]).masked_fill(~choices.mask, NO_INDEX)
            is_allowed = choices.spread(is_allowed, choices.mask, fill=False)
            proposal = self._among_choices(questions, proposal, choices)
        logits = proposal.logits.masked_fill(~is_allowed, MASKED)
        p1 = logits.detach().float().softmax(1)
        output = DptOutput(logits.argmax(1), p1, logits, is_allowed, proposal.output, questions.images)
        output = replace(output, written=proposal.written, loss_logits=proposal.loss_logits, choices=labels)
        return replace(output, has_own_words=self.scorer.writes and not self.training)

    def _among_choices(self, questions: Questions, proposal: Proposal, choices: Choices) -> Proposal:
        """The proposal with the scores of each question's choices, and their tokens for verifying them."""
        logits = choices.spread(proposal.logits, self.scorer.score_choices(questions, proposal, choices), MASKED)
        distinct = AnswerTokens.of(self.backbone.processor, choices.texts).to(logits.device)
        index = choices.index.clamp(min=0).flatten()
        written = AnswerTokens(distinct.ids[index], distinct.lengths[index]).after_each(proposal.written, len(logits))
        loss_logits = proposal.loss_logits
        if loss_logits is not None:
            listed = len(self.is_excluded)
            of_choices = torch.cat([logits[:, :listed], logits[:, listed:].logsumexp(1, keepdim=True)], dim=1)
            loss_logits = torch.where(choices.has_any[:, None], of_choices, loss_logits)
        return replace(proposal, logits=logits, written=written, loss_logits=loss_logits)

    def _candidates(self, output: DptOutput, draw: Tensor | None, other_scores: OtherScores | None) -> Candidates:
        """The best answers by p1, or in training a sample of them, with every score but p2."""
        count = self.most_candidates if output.has_own_words else self.candidates
        if output.choices is None:
            labels = top_candidates(output.mlm_logits.detach(), count)
            is_allowed = output.is_allowed.gather(1, labels)
        else:
            counts = (output.choices != NO_INDEX).sum(1).clamp(max=MOST_EXACT_CHOICES).clamp(min=count)
            labels = top_candidates(output.mlm_logits.detach(), int(counts.max()))
            is_allowed = output.is_allowed.gather(1, labels) & length_mask(counts, labels.shape[1])
        if self.training and self.training_candidates:
            if draw is None:
                draw = torch.rand(len(labels), device=labels.device)
            labels, is_allowed = (
                sample_candidates(each, self.training_candidates, draw) for each in (labels, is_allowed)
            )
        scores = {P1: Scored.of_probabilities(output.scores.gather(1, labels), is_allowed)}
        for name, log_odds in (other_scores(output, labels) if other_scores else {}).items():
            scores[name] = Scored.of_log_odds(log_odds, is_allowed)
        return Candidates(labels, is_allowed, scores)

    def prepare(
        self,
        prompts: TextBatch,
        images: ImageBatch,
        refine: Refine | None = None,
        choices: Sequence[Sequence[str]] = (),
    ) -> Questions:
        """Encode the images, once for all passes."""
        own = Choices.of(choices, self.label_by_key, prompts.ids.device) if any(choices) else None
        return Questions(self.backbone, prompts, self.backbone.encode_images(images), refine, choices=own)

    def match(self, questions: Questions, rows: Tensor, labels: Tensor, written: AnswerTokens | None = None) -> Tensor:
        """The log-odds [N] that answer `labels[n]` is right for question `rows[n]`, in passes of bounded size."""
        size = TEXTS_IN_A_PASS.get(labels.device.type, len(labels))
        tokens = AnswerTokens(self.answer_ids, self.answer_lengths)
        if written:
            written_for_each = len(written.lengths) // len(questions.prompts.ids)
            labels = torch.where(labels < len(tokens.lengths), labels, labels + rows * written_for_each)
            tokens = tokens.followed_by(written)
        passes = list(zip(rows.split(size), labels.split(size), strict=True))

        def one_pass(rows: Tensor, labels: Tensor) -> Tensor:
            return self.scorer.verify(questions, rows, AnswerTokens(tokens.ids[labels], tokens.lengths[labels]))

        if len(passes) == 1 or not torch.is_grad_enabled():
            return torch.cat([one_pass(*arguments) for arguments in passes])
        # Each pass is redone for its gradient: kept together they outgrow a laptop's memory. `checkpoint` restores
        # the random state only of the devices that its tensor arguments are on, so it must be given some.
        return torch.cat([checkpoint(one_pass, *arguments, use_reentrant=False) for arguments in passes])
