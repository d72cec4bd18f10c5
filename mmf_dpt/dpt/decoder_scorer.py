"""DPT on a backbone that has a decoder.

Shape letters: B questions, C listed answers, W written ones, M hypotheses, H hidden size, V vocabulary.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.batches import BackboneOutput
from mmf_dpt.backbones.decoder import AnswerDecoder, Hypotheses
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.dpt.answers import AnswerTokens
from mmf_dpt.dpt.choices import MOST_EXACT_CHOICES, Choices
from mmf_dpt.dpt.heads import ItmHead
from mmf_dpt.dpt.likelihood import (
    AnswerTrie,
    WrittenAnswer,
    log_likelihoods,
    taught_log_likelihoods,
    write_answers,
    write_greedily,
)
from mmf_dpt.dpt.scorer import MASKED, Proposal, Questions, Scorer
from mmf_dpt.modules.int8 import int8_matmuls

ANSWER_SOURCES = ("list", "free", "both")
SMALLEST_BEAM = 4
FEWEST_WRITTEN_ANSWERS = 5
SMALLEST_UNLISTED_SHARE = 1e-6


class DecoderScorer(Scorer):
    """p1 is an answer's likelihood by the backbone's own decoder: the idea of equation 13.

    `answer_from` is "list", "free" for the decoder's own words, or "both". With `uses_mask`, a projection of the
    blank's state is added to the decoder's, before its head. That and the paper's ITM head start at zero, so training
    starts from the backbone's own answers.
    """

    def __init__(
        self,
        backbone: Backbone,
        answers: Sequence[str],
        itm_head: nn.Module | None,
        *,
        uses_mask: bool,
        candidates: int,
        answer_from: str,
    ) -> None:
        super().__init__()
        self.itm_head = itm_head
        self.uses_mask = uses_mask
        self.answer_from = answer_from
        self.spell = backbone.processor.tokenizer.decode
        self.as_answer = backbone.processor.reply_as_answer
        self.beam = max(candidates, SMALLEST_BEAM)
        self._list(backbone, answers)
        self.blank = nn.Linear(backbone.hidden_size, backbone.hidden_size, bias=False) if uses_mask else None
        self.needs_training = not (itm_head is None or isinstance(itm_head, ItmHead))
        if self.blank is not None:
            nn.init.zeros_(self.blank.weight)
        if isinstance(itm_head, ItmHead):
            nn.init.zeros_(itm_head.output.weight)
            nn.init.zeros_(itm_head.output.bias)

    @property
    def writes(self) -> bool:
        return self.answer_from != "list"

    def _list(self, backbone: Backbone, answers: Sequence[str]) -> None:
        self.trie = AnswerTrie.of(backbone.processor.encode_replies(answers), _decoder(backbone).end_id)
        competing = backbone.processor.encode_answers(answers) if self.answer_from == "both" else []
        self.listed_texts = {self.spell(ids).casefold() for ids in competing}

    def limit_to(self, backbone: Backbone, answers: Sequence[str]) -> None:
        """Score only `answers` from now on."""
        self.answer_from = "list"
        self._list(backbone, answers)

    def propose(self, questions: Questions) -> Proposal:
        decoder = _decoder(questions.backbone)
        output = self.read_prompts(questions)
        next_token = partial(self._next_token, decoder, output)
        trie = self.trie.to(output.pooled.device)
        if questions.choices and questions.choices.has_any.all():  # No other answer's score is read.
            return Proposal(output.pooled.new_zeros(len(output.pooled), len(trie.lengths), dtype=torch.float32), output)
        if questions.targets is not None:
            listed = taught_log_likelihoods(decoder, output, next_token, trie, questions.targets > 0)
            return Proposal(listed, output, loss_logits=self._loss_logits(listed))

        start = decoder.start(output)
        if self.answer_from == "free" and not questions.needs_loss:
            listed = output.pooled.new_full((len(output.pooled), len(trie.lengths)), MASKED, dtype=torch.float32)
        else:
            listed = log_likelihoods(decoder, start, next_token, trie, self.beam)
        loss_logits = self._loss_logits(listed)
        if self.answer_from == "list" or self.training:
            return Proposal(listed, output, loss_logits=loss_logits)
        count = max(self.beam, FEWEST_WRITTEN_ANSWERS)
        write = write_greedily if self.answer_from == "free" else write_answers
        written, written_logits, is_new = self._as_columns(write(decoder, start, next_token, count), count)
        may_be_listed = torch.full_like(listed, self.answer_from == "both", dtype=torch.bool)
        is_allowed = torch.cat([may_be_listed, is_new.to(listed.device)], dim=1)
        logits = torch.cat([listed, written_logits.to(listed.device)], dim=1).masked_fill(~is_allowed, MASKED)
        return Proposal(logits, output, written.to(listed.device), loss_logits, is_allowed)

    def score_choices(self, questions: Questions, proposal: Proposal, choices: Choices) -> Tensor:
        """Their log-likelihoods, listed or not."""
        decoder = _decoder(questions.backbone)
        output = proposal.output
        replies = questions.backbone.processor.encode_replies(choices.texts)
        trie = AnswerTrie.of(replies, decoder.end_id).to(output.pooled.device)
        index = choices.index.clamp(min=0)
        wanted = index.new_zeros(len(index), len(replies)).scatter_add(1, index, choices.mask.long()) > 0
        is_exact = choices.mask.sum(1) <= MOST_EXACT_CHOICES
        next_token = partial(self._next_token, decoder, output)
        scores = log_likelihoods(decoder, decoder.start(output), next_token, trie, self.beam, wanted, is_exact)
        return scores.gather(1, index)

    def answer_logits(self, questions: Questions, answers: Choices) -> Tensor:
        """That of its first token."""
        decoder = _decoder(questions.backbone)
        output = self.read_prompts(questions)
        replies = questions.backbone.processor.encode_replies(answers.texts)
        first_tokens = answers.index.new_tensor([[*tokens, decoder.end_id][0] for tokens in replies])
        return self._token_logits(decoder, output, decoder.start(output)).gather(1, first_tokens[answers.index])[:, 0]

    def write(self, questions: Questions, count: int) -> list[list[WrittenAnswer]]:
        """Up to `count` answers to each question in the decoder's own words, the greedy one first."""
        decoder = _decoder(questions.backbone)
        output = self.read_prompts(questions)
        written = write_greedily(decoder, decoder.start(output), partial(self._next_token, decoder, output), count)
        return [[replace(answer, tokens=self.as_answer(answer.tokens)) for answer in answers] for answers in written]

    def _loss_logits(self, listed: Tensor) -> Tensor | None:
        """Where it may write: the `listed` answers' logits, and as one more class, that of all other texts together.

        This makes the cross-entropy the decoder's own loss, so that written answers stay comparable with listed ones.
        """
        if self.answer_from == "list":
            return None
        listed_share = listed.logsumexp(1, keepdim=True).exp()
        return torch.cat([listed, (1 - listed_share).clamp(min=SMALLEST_UNLISTED_SHARE).log()], dim=1)

    def _as_columns(
        self, written: Sequence[Sequence[WrittenAnswer]], count: int
    ) -> tuple[AnswerTokens, Tensor, Tensor]:
        """The B x W answers, their log-likelihoods [B, W], and [B, W] whether their texts do not compete already."""
        tokens = []
        logits = []
        is_new = []
        for answers in written:
            earlier: set[str] = set()
            for answer in islice(cycle(answers), count):
                tokens.append(self.as_answer(answer.tokens))
                logits.append(answer.log_likelihood)
                text = self.spell(tokens[-1]).casefold()
                is_new.append(text not in earlier and text not in self.listed_texts)
                earlier.add(text)
        return AnswerTokens.of_ids(tokens), torch.tensor(logits).view(-1, count), torch.tensor(is_new).view(-1, count)

    def _next_token(self, decoder: AnswerDecoder, output: BackboneOutput, hypotheses: Hypotheses) -> Tensor:
        """The log-probabilities [M, V]."""
        return self._token_logits(decoder, output, hypotheses).log_softmax(1)

    def _token_logits(self, decoder: AnswerDecoder, output: BackboneOutput, hypotheses: Hypotheses) -> Tensor:
        """In fp32, as a head's scores are."""
        with torch.autocast(output.pooled.device.type, enabled=False), int8_matmuls(enabled=False):
            states = hypotheses.states.float()
            if self.blank is not None and output.states.shape[1]:
                states = states + self.blank(output.states[:, 0].float()).index_select(0, hypotheses.text_index)
            return decoder.token_logits(states)


def _decoder(backbone: Backbone) -> AnswerDecoder:
    if backbone.answer_decoder is None:
        raise TypeError("This scorer needs a backbone with a decoder.")
    return backbone.answer_decoder
