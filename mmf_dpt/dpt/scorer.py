"""Scorers: how a backbone proposes answers (p1), and verifies one in its declaration (p2).

Shape letters: B questions, C listed answers, W written ones for each question, N pairs of a question and a candidate.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.attention import Refine
from mmf_dpt.backbones.batches import BackboneOutput, ImageStates, TextBatch
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.dpt.answers import AnswerTokens, fill_blanks
from mmf_dpt.dpt.choices import Choices
from mmf_dpt.dpt.heads import Head

# In a softmax, the logit of an answer that is not allowed. Its probability is 0, and its loss still finite.
MASKED = -1e4


@dataclass(frozen=True)
class Questions:
    """B questions, ready to be scored: their prompts, their encoded images, and the backbone that reads them."""

    backbone: Backbone
    prompts: TextBatch
    images: ImageStates
    refine: Refine | None = None
    targets: Tensor | None = None  # [B, C], in training only: the answers whose scores the loss needs to be exact.
    prompt_output: BackboneOutput | None = None  # Once the prompts have been read.
    needs_loss: bool = True  # Whether a loss will be taken of the scores.
    choices: Choices | None = None

    def encode(self, texts: TextBatch) -> BackboneOutput:
        """The backbone's output for `texts`: first the prompts, and then those with answers filled in."""
        if self.prompt_output is None:
            return self.backbone(texts, self.images, self.refine)
        return self.backbone.forward_filled(texts, self.images, self.prompt_output, self.refine)


@dataclass(frozen=True)
class Proposal:
    """The first step's result."""

    logits: Tensor  # [B, C + W]: their softmax is p1
    output: BackboneOutput  # For the prompts.
    written: AnswerTokens | None = None  # B x W answers that a decoder wrote, question by question. Without, W is 0.
    loss_logits: Tensor | None = None  # [B, C + 1], in place of `logits` for the loss: last come all unlisted answers
    is_allowed: Tensor | None = None  # [B, C + W]. None if all are.


class Scorer(nn.Module, ABC):
    """The weights on top of a backbone that give p1 and p2. `Dpt` does the rest.

    Without `itm_head` it is DPT(MLM); without `uses_mask` as well, the plain baseline.
    """

    itm_head: nn.Module | None
    uses_mask: bool
    needs_training: bool

    @property
    def verifies(self) -> bool:
        """Whether it has a p2."""
        return self.itm_head is not None

    @property
    def writes(self) -> bool:
        """Whether it may answer in a decoder's own words."""
        return False

    @abstractmethod
    def propose(self, questions: Questions) -> Proposal:
        """Score every answer for each question."""

    def score_choices(self, questions: Questions, proposal: Proposal, choices: Choices) -> Tensor:
        """The logits [B, N] of each question's own choices. One that is not listed gets the list's mean."""
        logits = proposal.logits
        return torch.where(
            choices.listed < 0, logits.mean(1, keepdim=True), logits.gather(1, choices.listed.clamp(min=0))
        )

    def answer_logits(self, questions: Questions, answers: Choices) -> Tensor:
        """The logit [B] of one answer to each question, for Grad-CAM."""
        return self.score_choices(questions, self.propose(questions), answers)[:, 0]

    def read_prompts(self, questions: Questions) -> BackboneOutput:
        """The backbone's output for the prompts, with the state of any blank."""
        prompts = questions.prompts
        if not self.uses_mask:
            prompts = replace(prompts, output_positions=prompts.output_positions[:, :0])
        return questions.encode(prompts)

    def verify(self, questions: Questions, rows: Tensor, answers: AnswerTokens) -> Tensor:
        """Equations 5 to 7: the log-odds [N], whose sigmoid is p2, that answer n is right for question `rows[n]`."""
        if self.itm_head is None:
            raise TypeError("This scorer has no ITM head.")
        texts = fill_blanks(questions.prompts, rows, answers, questions.backbone.processor.tokenizer.max_length)
        return _in_fp32(self.itm_head, questions.encode(texts), texts, questions.images)


class HeadScorer(Scorer):
    """The paper's two heads: MLM on the prompt, and ITM on the prompt with an answer filled in."""

    def __init__(self, mlm_head: nn.Module, itm_head: nn.Module | None = None, uses_mask: bool = True) -> None:
        super().__init__()
        self.mlm_head = mlm_head
        self.itm_head = itm_head
        self.uses_mask = uses_mask
        self.needs_training = any(isinstance(head, Head) and head.needs_training for head in (mlm_head, itm_head))

    def propose(self, questions: Questions) -> Proposal:
        """Equations 1 to 3."""
        output = self.read_prompts(questions)
        return Proposal(_in_fp32(self.mlm_head, output, questions.prompts, questions.images), output)


def _in_fp32(head: nn.Module, output: BackboneOutput, texts: TextBatch, images: ImageStates) -> Tensor:
    """A head's scores without autocast: the heads cost little, and bf16 would round close answers into ties."""
    with torch.autocast(texts.ids.device.type, enabled=False):
        return head(output, texts, images)
