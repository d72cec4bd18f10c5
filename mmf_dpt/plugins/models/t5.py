"""Training the T5 declarer under MMF: its model, and its dataset of pairs from GQA."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmf.common.registry import registry
from mmf.models.base_model import BaseModel
from omegaconf import MISSING, DictConfig
from torch import Tensor, nn

from mmf_dpt.console import notice
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.pairs import pair_table, training_pairs
from mmf_dpt.declarations.rules import RuleDeclarer
from mmf_dpt.declarations.t5 import MOST_TOKENS, T5Text, load_t5, or_by_rules, write
from mmf_dpt.errors import UserError
from mmf_dpt.files.tables import MappedTable
from mmf_dpt.options import parse_options, require_range
from mmf_dpt.plugins.datasets.builder import OfflineBuilder
from mmf_dpt.plugins.datasets.dataset import BatchedDataset
from mmf_dpt.plugins.datasets.options import SplitOptions
from mmf_dpt.scoring.bleu import declaration_bleu
from mmf_dpt.scoring.scores import Scores, percent
from mmf_dpt.shipped import default_config

SECTION = "model_config.dpt_t5"


@dataclass
class T5Options:
    weights: str = MISSING
    dropout: float = MISSING
    freeze_words: bool = MISSING
    model: str = "dpt_t5"  # MMF's trainer adds this key.

    def __post_init__(self) -> None:
        require_range("dropout", self.dropout, 0, 1)


@registry.register_model("dpt_t5")
class T5Model(BaseModel):
    export_folder = "declarer"  # In the run's folder.

    @classmethod
    def config_path(cls) -> str:
        return default_config("models/dpt_t5")

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        parse_options(T5Options, config.model_config.dpt_t5, SECTION)

    def build(self) -> None:
        options = parse_options(T5Options, self.config, SECTION)
        self.text = T5Text(options.weights)
        self.needs_training = not self.text.knew_mask
        self.t5 = load_t5(options.weights, self.text, dropout_rate=options.dropout)
        self.t5.get_input_embeddings().requires_grad_(not options.freeze_words)

    def init_losses(self) -> None:
        """T5 computes its own."""

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        questions = {name: batch[name] for name in ("input_ids", "attention_mask")}
        loss = self.t5(**questions, labels=batch["labels"], use_cache=False).loss
        output = {"losses": {f"{batch['dataset_type']}/{batch['dataset_name']}/cross_entropy": loss}}
        return output if self.training else {**output, "answer": write(self.t5, questions)}

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """MMF warns at every step of a model that computes its own loss."""
        return nn.Module.__call__(self, batch)

    def export(self, folder: Path) -> None:
        self.t5.save_pretrained(folder)
        self.text.tokenizer.save_pretrained(folder)
        notice(f"The declarer is in {folder}")


@dataclass
class PairOptions(SplitOptions):
    tokenizer: str = MISSING
    yes_no_share: float = MISSING

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.yes_no_share <= 1:
            raise UserError(f"yes_no_share must lie between 0 and 1, unlike {self.yes_no_share}.")


class GqaPairs(Gqa):
    def questions(self, splits: Sequence[str]) -> MappedTable:
        return pair_table(self.question_files(splits))


class Pairs(BatchedDataset):
    def __init__(self, name: str, config: DictConfig, role: str, selection: Selection, options: PairOptions) -> None:
        super().__init__(name, config, role)
        self.split, self.text = selection.name, T5Text(options.tokenizer)
        table = selection.table.arrow.take(selection.rows)
        skipped = Counter(table["skipped"].drop_null().to_pylist())
        table = table.filter(table["skipped"].is_null())
        reasons = "".join(f"; skipped {count:,} {reason}" for reason, count in skipped.most_common())
        notice(f"{role}: {len(table):,} pairs of {self.split}{reasons}")
        if not len(table):
            raise UserError(f"{self.split} gives no pairs. They are made of GQA's `fullAnswer`.")
        self.ids, self.questions, self.declarations = (
            table[key].to_pylist() for key in ("id", "question", "declaration")
        )
        if role == "train":
            self._keep_for_training(options.yes_no_share)
        else:
            del self.questions[options.max_scored or len(table) :]

    def _keep_for_training(self, yes_no_share: float) -> None:
        pairs = training_pairs(self.questions, self.declarations)
        draws = np.random.default_rng(0).random(len(pairs))
        kept = [pair for pair, draw in zip(pairs.items(), draws, strict=True) if pair[1] != MASK or draw < yes_no_share]
        self.questions, self.declarations = [pair[0] for pair in kept], [pair[1] for pair in kept]
        # Batches are sorted by the declarations first: a decoder's token costs twice an encoder's.
        self.lengths = MOST_TOKENS * self.text.lengths(self.declarations) + self.text.lengths(self.questions)

    def __len__(self) -> int:
        return len(self.questions)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        labels = self.text.labels([self.declarations[index] for index in indices])
        inputs = self.text.questions([self.questions[index] for index in indices])
        return {**inputs, "labels": labels, "row": torch.tensor(indices)}

    def _declared(self, rows: Tensor, ids: Tensor) -> list[str]:
        written = self.text.declarations(ids)
        return [or_by_rules(self.questions[row], text) for row, text in zip(rows.tolist(), written, strict=True)]

    def score(self, rows: Tensor, ids: Tensor) -> Scores:
        declared, references = self._declared(rows, ids), [self.declarations[row] for row in rows.tolist()]
        by_rules = RuleDeclarer()([self.questions[row] for row in rows.tolist()])
        pairs = list(zip(declared, references, strict=True))
        metrics = {
            "bleu": declaration_bleu(declared, references),
            "rules_bleu": declaration_bleu(by_rules, references),
            "exact": percent([ours == theirs for ours, theirs in pairs if theirs != MASK]),
            "yes_no_exact": percent([ours == theirs for ours, theirs in pairs if theirs == MASK]),
            "fallbacks": sum(text.count(MASK) != 1 for text in self.text.declarations(ids)),
        }
        return Scores(len(pairs), metrics)

    def format_for_prediction(self, report: Mapping[str, Any]) -> list[dict[str, str]]:
        declared = zip(report["row"].tolist(), self._declared(report["row"], report["answer"]), strict=True)
        return [{"questionId": self.ids[row], "declaration": declaration} for row, declaration in declared]

    def examples(self, predictions: Iterable[Mapping[str, str]], count: int) -> list[dict[str, str]]:
        rows = zip(self.questions, islice(predictions, count), self.declarations, strict=False)
        return [{"question": q, "declaration": ours["declaration"], "reference": theirs} for q, ours, theirs in rows]


@registry.register_builder("dpt_declarations")
class PairsBuilder(OfflineBuilder):
    name = "dpt_declarations"

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        options = parse_options(PairOptions, config.dataset_config[cls.name], cls.section())
        Gqa(options.root).require(options.files_of(options.roles(config.run_type, cls.section())), images=None)

    def load(self, config: DictConfig, role: str) -> Pairs | None:
        options = parse_options(PairOptions, config, self.section())
        selection = options.plan.select(GqaPairs(options.root), role)
        return None if selection is None else Pairs(self.name, config, role, selection, options)
