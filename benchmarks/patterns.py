"""What a trained small model needs of pruning, and a full-size model that needs the same."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from mmf_dpt.modules.precision import Precision
from mmf_dpt.sequences import batched


@dataclass(frozen=True)
class Answered:
    """A split's questions, in order."""

    answers: Tensor
    mlm_logits: Tensor
    candidates: Tensor
    itm_logits: Tensor
    is_verified: Tensor
    accuracy: float
    floor: float

    @property
    def passes(self) -> Tensor:
        return 1 + self.is_verified.sum(1)

    def sample(self, count: int) -> list[int]:
        """Questions at even steps in the order of their passes, which so have nearly the split's mean."""
        steps = ((torch.arange(count) + 0.5) * len(self.answers) / count).long()
        return self.passes.argsort(stable=True)[steps].tolist()


@torch.no_grad()
def answer_split(trainer: Any, precision: str, prune: bool, floor: float = 0.0) -> Answered:
    dataset, fields = trainer.datasets["test"], ("answer", "mlm_logits", "candidates", "itm_logits", "is_verified")
    trainer.precision, trainer.model.only_answers = Precision(precision, trainer.device), prune
    trainer.model.dpt.candidate_floor = floor
    with trainer.batches(dataset, batched(range(len(dataset)), trainer.config.training.batch_size)) as batches:
        reports = (trainer.run(trainer.model.eval(), batch) for batch in batches)
        parts = [[report[field].cpu() for field in fields] for report in reports]
    answers, logits, candidates, matches, is_verified = map(torch.cat, zip(*parts, strict=True))
    accuracy = dataset.score(torch.arange(len(dataset)), answers).metrics["accuracy"]
    return Answered(answers, logits, candidates, matches, is_verified, accuracy, floor)


@contextmanager
def deciding_like(dpt: Any, small: Answered, rows: Sequence[int]) -> Iterator[None]:
    """`dpt` does all its own work on the questions `rows`, but goes on with the small model's scores."""
    device, match = dpt.answer_ids.device, dpt.match
    mlm_logits = small.mlm_logits[rows].to(device)
    matches = torch.zeros_like(small.mlm_logits[rows]).scatter(1, small.candidates[rows], small.itm_logits[rows])
    matches = matches.to(device)

    def matching(questions: Any, rows: Tensor, labels: Tensor, **options: Any) -> Tensor:
        match(questions, rows, labels, **options)
        return matches[rows, labels]

    with (
        dpt.scorer.mlm_head.register_forward_hook(lambda *_: mlm_logits),
        patch.multiple(dpt, match=matching, candidate_floor=small.floor),
    ):
        yield
