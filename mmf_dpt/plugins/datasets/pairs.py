"""The T5 declarer's dataset: pairs of question and declaration, made of GQA's full answers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from mmf.common.registry import registry
from omegaconf import DictConfig
from torch import Tensor

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.pairs import pair_table, training_pairs
from mmf_dpt.declarations.rules import RuleDeclarer
from mmf_dpt.declarations.t5 import MAX_TOKENS, T5Text, or_by_rules
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import MappedTable
from mmf_dpt.options import parse_options
from mmf_dpt.plugins.datasets.builder import OfflineBuilder
from mmf_dpt.plugins.datasets.dataset import BatchedDataset
from mmf_dpt.plugins.datasets.options import SplitOptions
from mmf_dpt.scoring.bleu import declaration_bleu
from mmf_dpt.scoring.scores import Scores, percent


@dataclass
class PairOptions(SplitOptions):
    """configs/datasets/dpt_declarations.yaml describes them."""

    tokenizer: str
    yes_no_share: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.yes_no_share <= 1:
            raise UserError(f"yes_no_share must lie between 0 and 1, unlike {self.yes_no_share}.")


class GqaPairs(Gqa):
    """GQA, whose questions come with their declarations."""

    def questions(self, splits: Sequence[str]) -> MappedTable:
        return pair_table(self.question_files(splits))


class Pairs(BatchedDataset):
    """One split's questions and their reference declarations, as T5's inputs and labels."""

    def __init__(self, name: str, config: DictConfig, role: str, selection: Selection, options: PairOptions) -> None:
        super().__init__(name, config, role)
        self.split = selection.name
        self.text = T5Text(options.tokenizer)
        table = selection.table.arrow.take(selection.rows)
        skipped = Counter(table["skipped"].drop_null().to_pylist())
        table = table.filter(table["skipped"].is_null())
        reasons = "".join(f"; skipped {count:,} {reason}" for reason, count in skipped.most_common())
        notice(f"{role}: {len(table):,} pairs of {self.split}{reasons}")
        if not len(table):
            raise UserError(f"{self.split} gives no pairs. They are made of GQA's `fullAnswer`.")
        self.ids = table["id"].to_pylist()
        self.questions = table["question"].to_pylist()
        self.references = table["declaration"].to_pylist()
        if role == "train":
            self._keep_for_training(options.yes_no_share)
        else:
            self.questions = self.questions[: options.max_scored]

    def _keep_for_training(self, yes_no_share: float) -> None:
        """Keep each distinct question once, and only a share of the yes/no ones."""
        pairs = training_pairs(self.questions, self.references)
        draws = np.random.default_rng(0).random(len(pairs))
        self.questions = [
            question
            for question, draw in zip(pairs, draws, strict=True)
            if pairs[question] != MASK or draw < yes_no_share
        ]
        self.references = [pairs[question] for question in self.questions]
        # Batches are sorted by the declarations first: a decoder's token costs twice an encoder's.
        self.lengths = MAX_TOKENS * self.text.lengths(self.references) + self.text.lengths(self.questions)

    def __len__(self) -> int:
        return len(self.questions)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        labels = self.text.labels([self.references[index] for index in indices])
        inputs = self.text.questions([self.questions[index] for index in indices])
        return {**inputs, "labels": labels, "row": torch.tensor(indices)}

    def _declarations(self, rows: Tensor, ids: Tensor) -> list[str]:
        """What the declarer gives for the questions `rows`, for which T5 generated `ids`."""
        generated = self.text.declarations(ids)
        return [or_by_rules(self.questions[row], text) for row, text in zip(rows.tolist(), generated, strict=True)]

    def score(self, rows: Tensor, ids: Tensor) -> Scores:
        declarations = self._declarations(rows, ids)
        references = [self.references[row] for row in rows.tolist()]
        by_rules = RuleDeclarer()([self.questions[row] for row in rows.tolist()])
        pairs = list(zip(declarations, references, strict=True))
        metrics = {
            "bleu": declaration_bleu(declarations, references),
            "rules_bleu": declaration_bleu(by_rules, references),
            "exact": percent([text == reference for text, reference in pairs if reference != MASK]),
            "yes_no_exact": percent([text == reference for text, reference in pairs if reference == MASK]),
            "fallbacks": sum(text.count(MASK) != 1 for text in self.text.declarations(ids)),
        }
        return Scores(len(pairs), metrics)

    def format_for_prediction(self, report: Mapping[str, Any]) -> list[dict[str, str]]:
        declarations = self._declarations(report["row"], report["answer"])
        pairs = zip(report["row"].tolist(), declarations, strict=True)
        return [{"questionId": self.ids[row], "declaration": declaration} for row, declaration in pairs]

    def examples(self, predictions: Iterable[Mapping[str, Any]], count: int) -> list[dict[str, str]]:
        rows = zip(self.questions, islice(predictions, count), self.references, strict=False)
        return [
            {"question": question, "declaration": prediction["declaration"], "reference": reference}
            for question, prediction, reference in rows
        ]


@registry.register_builder("dpt_declarations")
class PairsBuilder(OfflineBuilder):
    """Builds the pairs from GQA's question files alone."""

    name = "dpt_declarations"

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        options = parse_options(PairOptions, config.dataset_config[cls.name], cls.section())
        roles = options.roles(config.run_type, cls.section())
        Gqa(options.root).require(options.splits_of(roles), images=None)

    def load(self, config: DictConfig, role: str) -> Pairs | None:
        options = parse_options(PairOptions, config, self.section())
        selection = options.plan.select(GqaPairs(options.root), role)
        return None if selection is None else Pairs(self.name, config, role, selection, options)
