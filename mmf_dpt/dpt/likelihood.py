"""Beam searches over a decoder: one that keeps to a list of answers, and one that is free.

Shape letters: B questions, C answers, P tokens of the longest answer with its end token, M hypotheses, V vocabulary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import inf, log

import torch
from torch import Tensor

from mmf_dpt.backbones.decoder import AnswerDecoder, Hypotheses
from mmf_dpt.modules.tensors import NO_INDEX, TensorGroup, pad_rows

# The log-probabilities [M, V] of each hypothesis's next token.
NextToken = Callable[[Hypotheses], Tensor]

LONGEST_WRITTEN_ANSWER = 20


@dataclass(frozen=True)
class WrittenAnswer:
    """An answer that the decoder chose the tokens of."""

    tokens: list[int]  # Without the end token.
    log_likelihood: float


@dataclass(frozen=True)
class AnswerTrie(TensorGroup):
    """C answers, with the beginnings that they share."""

    tokens: Tensor  # [C, P]
    lengths: Tensor  # [C]
    leaders: Tensor  # [C, P]: the first answer that has the same tokens, up to and with this one

    @classmethod
    def of(cls, answers: Sequence[Sequence[int]], end_id: int) -> "AnswerTrie":
        ended = [[*tokens, end_id] for tokens in answers]
        first_with: dict[tuple[int, ...], int] = {}
        leaders = []
        for index, tokens in enumerate(ended):
            prefixes = [tuple(tokens[:length]) for length in range(1, len(tokens) + 1)]
            leaders.append([first_with.setdefault(prefix, index) for prefix in prefixes])
        return cls(pad_rows(ended), torch.tensor([len(tokens) for tokens in ended]), pad_rows(leaders))


def log_likelihoods(
    decoder: AnswerDecoder,
    start: Hypotheses,
    next_token: NextToken,
    answers: AnswerTrie,
    beam: int,
    required: Tensor | None = None,
) -> Tensor:
    """Each answer's log-likelihood [B, C], given each question's empty hypothesis in `start`.

    It is exact for the answers that stay among the `beam` best as they grow, and for those that `required` [B, C]
    marks. Any other is exact as far as it was read, and each token after that counts as one in V.
    """
    hypotheses = start
    indices = torch.arange(len(answers.lengths), device=start.states.device)
    reader = start.text_index[:, None].expand(-1, len(indices))  # The hypothesis that has an answer's tokens so far.
    scores = torch.zeros_like(reader, dtype=torch.float32)
    is_finished = torch.zeros_like(reader, dtype=torch.bool)

    for position, (tokens, leaders) in enumerate(zip(answers.tokens.T, answers.leaders.T, strict=True)):
        log_probabilities = next_token(hypotheses)
        vocabulary = log_probabilities.shape[1]
        is_read = reader != NO_INDEX
        places = reader.clamp(min=0) * vocabulary + tokens
        token_scores = log_probabilities.flatten().index_select(0, places.flatten()).view_as(places)
        tokens_left = answers.lengths - position - 1
        scores = scores + token_scores * is_read
        is_finished = is_finished | (is_read & (tokens_left == 0))

        # A beginning is extended once, by its leader, for all the answers that share it.
        is_open = is_read & (tokens_left > 0)
        leads = is_open & (leaders == indices)
        is_extended = leads & _among_best(scores.detach(), leads | is_finished, beam)
        if required is not None:
            questions, labels = (required & is_open).nonzero(as_tuple=True)
            is_extended[questions, leaders[labels]] = True
        goes_on = is_open & is_extended[:, leaders]
        scores = scores - (is_open & ~goes_on) * tokens_left * log(vocabulary)
        if not is_extended.any():
            break

        questions, labels = is_extended.nonzero(as_tuple=True)
        hypotheses = decoder.extend(hypotheses, reader[questions, labels], tokens[labels])
        numbers = is_extended.flatten().cumsum(0).view_as(reader) - 1
        reader = numbers[:, leaders].masked_fill(~goes_on, NO_INDEX)
    return scores


def _among_best(scores: Tensor, competes: Tensor, count: int) -> Tensor:
    """[B, C]: true for the `count` best of each row's entries that compete."""
    best = scores.masked_fill(~competes, -inf).topk(min(count, scores.shape[1]), dim=1).indices
    return torch.zeros_like(competes).scatter(1, best, True) & competes


def write_answers(
    decoder: AnswerDecoder, start: Hypotheses, next_token: NextToken, beam: int
) -> list[list[WrittenAnswer]]:
    """Each question's `beam` likeliest answers of one or more tokens, best first."""
    hypotheses = start
    unfinished = [WrittenAnswer([], 0.0) for _ in start.text_index]
    finished: list[list[WrittenAnswer]] = [[] for _ in start.text_index]
    for length in range(LONGEST_WRITTEN_ANSWER + 1):
        log_probabilities = next_token(hypotheses)
        endings = log_probabilities[:, decoder.end_id].tolist()
        log_probabilities[:, decoder.end_id] = -inf
        best = log_probabilities.topk(min(beam, log_probabilities.shape[1] - 1), dim=1)

        extensions: list[list[tuple[WrittenAnswer, int]]] = [[] for _ in finished]  # Each with its parent.
        for parent, (question, answer) in enumerate(zip(hypotheses.text_index.tolist(), unfinished, strict=True)):
            if length:
                finished[question].append(WrittenAnswer(answer.tokens, answer.log_likelihood + endings[parent]))
            for token, score in zip(best.indices[parent].tolist(), best.values[parent].tolist(), strict=True):
                longer = WrittenAnswer([*answer.tokens, token], answer.log_likelihood + score)
                extensions[question].append((longer, parent))

        kept = []
        for answers, candidates in zip(finished, extensions, strict=True):
            answers[:] = nlargest(beam, answers, key=lambda answer: answer.log_likelihood)
            to_beat = answers[-1].log_likelihood if len(answers) == beam else -inf
            likeliest = nlargest(beam, candidates, key=lambda extension: extension[0].log_likelihood)
            kept += [(answer, parent) for answer, parent in likeliest if answer.log_likelihood > to_beat]
        if not kept:
            break
        unfinished = [answer for answer, _ in kept]
        parents = start.text_index.new_tensor([parent for _, parent in kept])
        tokens = start.text_index.new_tensor([answer.tokens[-1] for answer in unfinished])
        hypotheses = decoder.extend(hypotheses, parents, tokens)
    return finished
