"""Our trainer's validation, and its closing run over the splits that `run_type` names."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmf.common.sample import SampleList
from mmf.utils.distributed import broadcast_scalar, get_rank, get_world_size, is_master
from omegaconf import OmegaConf

from mmf_dpt.console import notice, show_table
from mmf_dpt.errors import UserError
from mmf_dpt.plugins.trainer.evaluation import Outputs, answer_blocks, need_only_answers, split_name
from mmf_dpt.plugins.trainer.shards import PredictionShards, answers_key
from mmf_dpt.scoring.results import Result, show_results, write_results
from mmf_dpt.training.batches import ScoringPlan
from mmf_dpt.training.checkpoints import checkpoint_to_load


class Inference:
    def __init__(self, trainer: Any) -> None:
        self.trainer, self.config, self.model, self.metrics = trainer, trainer.config, trainer.model, trainer.metrics

    def validation_metrics(self, dataset: Any) -> dict[str, float]:
        """By the names that MMF's early stopping reads."""
        outputs, role = Outputs.joined(self._blocks(dataset), with_predictions=False), dataset.dataset_type
        metrics, losses = outputs.metrics(self.metrics, dataset), outputs.losses()
        figures = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        notice(f"Update {self.trainer.num_updates:,}, {split_name(dataset)}: {figures}")
        self.trainer.add_to_curves(metrics)
        named = {f"{role}/{dataset.dataset_name}/{name}": value for name, value in metrics.items()}
        return {f"{role}/total_loss": sum(losses.values()), **losses, **named}

    def score(self, datasets: Sequence[Any]) -> None:
        """The last of them leaves its files at the top of the folder."""
        if "train" not in self.trainer.roles:
            self._name_weights()
        self.model.only_answers = self.config.evaluation.prune and need_only_answers(self.metrics)
        journals = [self._answer(dataset) for dataset in datasets]
        self.model.only_answers = False
        if not (datasets and is_master()):
            return
        results = [self._result(*pair) for pair in zip(datasets, journals, strict=True)]
        folder = Path((self.config.evaluation.predict and self.config.env.report_dir) or self.config.env.save_dir)
        for result in results:
            self.trainer.log({"split": result.split, **result.metrics})
        scoring_config = None if "train" in self.trainer.roles else OmegaConf.to_yaml(self.config, resolve=True)
        places = write_results(results, folder, scoring_config)
        if (count := self.config.evaluation.examples) and hasattr(datasets[-1], "examples"):
            rows = datasets[-1].examples(results[-1].predictions, count)
            show_table("Examples", list(rows[0]), [list(row.values()) for row in rows])
        for journal in journals:
            journal.delete()
        show_results(results)
        notice(f"The results are in {' and '.join(map(str, places))}")

    def _name_weights(self) -> None:
        """Say which weights answer. Only a run that asks for no checkpoint may score an untrained model."""
        options = self.config.checkpoint
        if source := checkpoint_to_load(self.config) or options.resume_file or options.resume_zoo:
            notice(f"Answering with the weights in {source}")
        elif getattr(self.model, "needs_training", True):
            advice = "Name a trained run's env.save_dir with checkpoint.resume=true, or a checkpoint.resume_file."
            if options.resume or self.config.evaluation.predict:
                raise UserError(f"No checkpoint is loaded from {self.config.env.save_dir}. {advice}")
            notice(f"No checkpoint is loaded, so an untrained model is scored. {advice}")

    def _answer(self, dataset: Any) -> PredictionShards:
        """Only the first process reads and writes the journal."""
        key = answers_key(self.config, self.model, dataset, self.trainer.precision.name) if is_master() else ""
        journal = PredictionShards(Path(self.config.env.save_dir), key)
        done = sum(block.questions for block in journal.blocks()) if is_master() else 0
        if done := broadcast_scalar(done, device=self.trainer.device):
            notice(f"Going on after the {done:,} questions of {split_name(dataset)} that are answered already.")
        for block in self._blocks(dataset, done):
            if is_master():
                journal.append(block)
        return journal

    def _result(self, dataset: Any, journal: PredictionShards) -> Result:
        return Outputs.joined(journal.blocks(), with_predictions=False).result(self.metrics, dataset, journal)

    def batch_size(self) -> int:
        """Of one process."""
        least = getattr(self.model, "gpu_eval_batch_size", 1) if self.trainer.device.type == "cuda" else 1
        return self.config.evaluation.batch_size or max(self.config.training.batch_size // get_world_size(), least)

    def _blocks(self, dataset: Any, first: int = 0) -> Iterator[Outputs]:
        @torch.no_grad()
        def answer(batch: SampleList) -> Outputs:
            return Outputs.of(self.trainer.run(self.model, batch), dataset, self.metrics)

        plan = ScoringPlan(len(dataset), self.batch_size(), get_rank(), get_world_size(), first)
        self.model.eval()
        with self.trainer.batches(dataset, plan) as batches:
            yield from answer_blocks(plan, batches, answer, split_name(dataset))
        self.model.train()
