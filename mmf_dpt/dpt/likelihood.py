"""Answers' likelihoods by a decoder: taught in training, and else by a search that keeps to a list or is free.

Shape letters: B questions, C answers, P tokens of the longest answer with its end token, M hypotheses, V vocabulary.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import inf, log

import torch
from torch import Tensor
from torch.nn import functional as F

from mmf_dpt.backbones.batches import BackboneOutput
from mmf_dpt.backbones.decoder import AnswerDecoder, Hypotheses
from mmf_dpt.modules.packing import Packing
from mmf_dpt.modules.tensors import NO_INDEX, TensorGroup, length_mask, pad_rows

# The log-probabilities [M, V] of each hypothesis's next token.
NextToken = Callable[[Hypotheses], Tensor]

LONGEST_WRITTEN_ANSWER = 20
UNLIKELY_SHARE = 0.01
GREEDY_MARGIN = 1e-3  # By which the log-likelihood of the greedy answer leads any other.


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
    sharers: Tensor  # [C, P]: how many answers have those tokens

    @classmethod
    def of(cls, answers: Sequence[Sequence[int]], end_id: int) -> "AnswerTrie":
        ended = [[*tokens, end_id] for tokens in answers]
        first_with: dict[tuple[int, ...], int] = {}
        prefixes = [[tuple(tokens[:length]) for length in range(1, len(tokens) + 1)] for tokens in ended]
        counts = Counter(prefix for own in prefixes for prefix in own)
        leaders = [[first_with.setdefault(prefix, index) for prefix in own] for index, own in enumerate(prefixes)]
        sharers = [[counts[prefix] for prefix in own] for own in prefixes]
        lengths = torch.tensor([len(tokens) for tokens in ended])
        return cls(pad_rows(ended), lengths, pad_rows(leaders), pad_rows(sharers, 1))


def log_likelihoods(
    decoder: AnswerDecoder,
    start: Hypotheses,
    next_token: NextToken,
    answers: AnswerTrie,
    beam: int,
    wanted: Tensor | None = None,
    is_exact: Tensor | None = None,
) -> Tensor:
    """Each answer's log-likelihood [B, C], given each question's empty hypothesis in `start`.

    It is exact for the answers that stay among the `beam` best as they grow. Any other is exact as far as it was read,
    and each token after that counts as one in V, so that it does not win.
    Only the answers that are `wanted` [B, C] are searched, and for a question that `is_exact` [B] all of those.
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
        competes = is_finished
        if wanted is not None:
            wanted_sharers = torch.zeros_like(reader).index_add(1, leaders, wanted.long())
            leads = leads & (wanted_sharers > 0)
            competes = is_finished & wanted
        is_in_the_beam = _among_best(scores.detach(), leads | competes, beam)
        is_extended = leads & (is_in_the_beam if is_exact is None else is_in_the_beam | is_exact[:, None])
        goes_on = is_open & is_extended[:, leaders]
        scores = scores - (is_open & ~goes_on) * tokens_left * log(vocabulary)
        if not is_extended.any():
            break

        questions, labels = is_extended.nonzero(as_tuple=True)
        hypotheses = decoder.extend(hypotheses, reader[questions, labels], tokens[labels])
        numbers = is_extended.flatten().cumsum(0).view_as(reader) - 1
        reader = numbers[:, leaders].masked_fill(~goes_on, NO_INDEX)
    return scores


def taught_log_likelihoods(
    decoder: AnswerDecoder, output: BackboneOutput, next_token: NextToken, answers: AnswerTrie, truths: Tensor
) -> Tensor:
    """Each answer's log-likelihood [B, C] in training, from one teacher-forced pass over the M `truths` [B, C].

    Any other answer is exact up to its first token that differs from theirs. It then shares the probability of that
    beginning with all that have it, so that they keep their weight in a softmax.
    """
    shortest = F.one_hot(answers.lengths.argmin(), len(answers.lengths)).bool()
    questions, labels = torch.where(truths.any(1, keepdim=True), truths, shortest).nonzero(as_tuple=True)
    longest = int(answers.lengths[labels].max())
    tokens, leaders = answers.tokens[:, :longest], answers.leaders[:, :longest]
    is_token = length_mask(answers.lengths, longest)  # [C, P]
    packing = Packing(is_token[labels])
    states = decoder.teacher_forced(output, questions, tokens[labels], packing)
    log_probabilities = next_token(Hypotheses(states, packing.pack(questions[:, None].expand(-1, longest))))

    # [M, C, P]: a truth's pass scores an answer's token if the two agree before it.
    agrees_before = F.pad(leaders[labels, None] == leaders, (1, -1), value=True)
    is_read = agrees_before & is_token & packing.mask[:, None]
    places = packing.places()[:, None] * log_probabilities.shape[1] + tokens
    token_scores = log_probabilities.flatten().index_select(0, places.flatten()).view_as(places)
    depth = is_read.sum(2)
    scores = (token_scores * is_read).sum(2) - answers.sharers.gather(1, depth.T - 1).T.log()

    # Of a question's truths, the one that reads most of an answer scores it.
    count = len(labels)
    ranks = depth * count + torch.arange(count, device=depth.device)[:, None]
    best = ranks.new_zeros(truths.shape).scatter_reduce(0, questions[:, None].expand_as(ranks), ranks, "amax")
    return scores.gather(0, best % count)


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
        endings = log_probabilities[:, decoder.end_ids].amax(1).tolist()
        log_probabilities[:, decoder.end_ids] = -inf
        best = log_probabilities.topk(min(beam, log_probabilities.shape[1] - len(decoder.end_ids)), dim=1)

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


def write_greedily(
    decoder: AnswerDecoder, start: Hypotheses, next_token: NextToken, count: int
) -> list[list[WrittenAnswer]]:
    """Each question's answer by greedy search, and then those that it writes after the next likeliest first tokens.

    None counts as likelier than the first. Once that has ended, any under UNLIKELY_SHARE of its likelihood is given up.
    """
    log_probabilities = next_token(start)
    log_probabilities[:, decoder.end_ids] = -inf
    first = log_probabilities.topk(min(count, log_probabilities.shape[1] - len(decoder.end_ids)), dim=1)
    is_begun = (first.values - first.values[:, :1]).exp() >= decoder.answer_floor
    is_begun |= first.values.isnan()  # Which the caller names.
    parents, first_ranks = is_begun.nonzero(as_tuple=True)
    tokens, scores = first.indices[is_begun], first.values[is_begun]
    hypotheses = decoder.extend(start, parents, tokens)
    ranks = first_ranks.tolist()
    unfinished = [WrittenAnswer([token], score) for token, score in zip(tokens.tolist(), scores.tolist(), strict=True)]
    finished: list[dict[int, WrittenAnswer]] = [{} for _ in start.text_index]  # By the first token's rank.
    for length in range(1, LONGEST_WRITTEN_ANSWER + 1):
        best = next_token(hypotheses).max(1)
        steps = zip(hypotheses.text_index.tolist(), best.indices.tolist(), best.values.tolist(), strict=True)
        kept = {}
        for row, (question, token, score) in enumerate(steps):
            answer = WrittenAnswer(unfinished[row].tokens, unfinished[row].log_likelihood + score)
            greedy = finished[question].get(0)
            if token in decoder.end_ids or length == LONGEST_WRITTEN_ANSWER:
                finished[question][ranks[row]] = answer
            elif greedy is None or answer.log_likelihood > greedy.log_likelihood + log(UNLIKELY_SHARE):
                kept[row] = WrittenAnswer([*answer.tokens, token], answer.log_likelihood)
        if not kept:
            break
        rows = parents.new_tensor(list(kept))
        hypotheses = decoder.extend(hypotheses, rows, best.indices[rows])
        ranks = [ranks[row] for row in kept]
        unfinished = list(kept.values())
    return [_led_by(answers.pop(0), answers.values()) for answers in finished]


def _led_by(first: WrittenAnswer, others: Iterable[WrittenAnswer]) -> list[WrittenAnswer]:
    """`first`, and then the `others`, each with its log-likelihood capped below that one's."""
    ceiling = first.log_likelihood - GREEDY_MARGIN
    return [first, *(WrittenAnswer(other.tokens, min(other.log_likelihood, ceiling)) for other in others)]
