"""DPT on a backbone that has a decoder. Shape letters: B questions, M hypotheses, H hidden size, V vocabulary."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from mmf_dpt.backbones.batches import BackboneOutput
from mmf_dpt.backbones.decoder import AnswerDecoder, Hypotheses
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.dpt.heads import ItmHead
from mmf_dpt.dpt.likelihood import AnswerTrie, WrittenAnswer, log_likelihoods, write_answers
from mmf_dpt.dpt.scorer import Proposal, Questions, Scorer

SMALLEST_BEAM = 4


class DecoderScorer(Scorer):
    """p1 is an answer's likelihood by the backbone's own decoder: the idea of equation 13.

    With `uses_mask`, a projection of the blank's state is added to the decoder's, before its head. That projection and
    the paper's ITM head start at zero, so training starts from the backbone's own answers. No weight belongs to
    one answer.
    """

    def __init__(
        self, backbone: Backbone, answers: Sequence[str], itm_head: nn.Module | None, uses_mask: bool, candidates: int
    ) -> None:
        super().__init__()
        self.itm_head = itm_head
        self.uses_mask = uses_mask
        self.beam = max(candidates, SMALLEST_BEAM)
        self.set_answers(backbone, answers)
        self.blank = nn.Linear(backbone.hidden_size, backbone.hidden_size, bias=False) if uses_mask else None
        self.needs_training = not (itm_head is None or isinstance(itm_head, ItmHead))
        if self.blank is not None:
            nn.init.zeros_(self.blank.weight)
        if isinstance(itm_head, ItmHead):
            nn.init.zeros_(itm_head.output.weight)
            nn.init.zeros_(itm_head.output.bias)

    def set_answers(self, backbone: Backbone, answers: Sequence[str]) -> None:
        """Take the list that `propose` scores."""
        self.trie = AnswerTrie.of(backbone.processor.encode_answers(answers), _decoder(backbone).end_id)

    def propose(self, questions: Questions) -> Proposal:
        decoder = _decoder(questions.backbone)
        output = self.read_prompts(questions)
        next_token = partial(self._next_token, decoder, output)
        trie = self.trie.to(output.pooled.device)
        required = None if questions.targets is None else questions.targets > 0
        return Proposal(log_likelihoods(decoder, decoder.start(output), next_token, trie, self.beam, required), output)

    def write(self, questions: Questions, count: int) -> list[list[WrittenAnswer]]:
        """Each question's `count` likeliest answers, listed or not, best first."""
        decoder = _decoder(questions.backbone)
        output = self.read_prompts(questions)
        next_token = partial(self._next_token, decoder, output)
        written = write_answers(decoder, decoder.start(output), next_token, max(count, self.beam))
        return [answers[:count] for answers in written]

    def _next_token(self, decoder: AnswerDecoder, output: BackboneOutput, hypotheses: Hypotheses) -> Tensor:
        """The log-probabilities [M, V], in fp32 as a head's scores are."""
        with torch.autocast(output.pooled.device.type, enabled=False):
            states = hypotheses.states.float()
            if self.blank is not None:
                states = states + self.blank(output.states[:, 0].float()).index_select(0, hypotheses.text_index)
            return decoder.token_logits(states).log_softmax(1)


def _decoder(backbone: Backbone) -> AnswerDecoder:
    if backbone.answer_decoder is None:
        raise TypeError("This scorer needs a backbone with a decoder.")
    return backbone.answer_decoder
