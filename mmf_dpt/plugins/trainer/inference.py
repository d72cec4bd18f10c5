"""Our trainer's passes over whole splits: to validate, to fit or calibrate, and to score."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmf.common.sample import SampleList
from mmf.utils.distributed import broadcast_scalar, get_rank, get_world_size, is_master
from omegaconf import OmegaConf

from mmf_dpt.console import notice, show_table
from mmf_dpt.errors import UserError
from mmf_dpt.evaluation.baselines import judge_run
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.model.confidence import FEWEST_PHOTOS, FEWEST_QUESTIONS, Confidence
from mmf_dpt.plugins.datasets.dataset import ImageQuestions
from mmf_dpt.plugins.datasets.inputs import gives_verdict
from mmf_dpt.plugins.models.dpt import DptModel
from mmf_dpt.plugins.models.stored_runs import fill_stored_memory
from mmf_dpt.plugins.protocols import (
    DescribedSplit,
    GivesConfidence,
    ListsScoredQuestions,
    MayBePretrained,
    PrunesCandidates,
)
from mmf_dpt.plugins.trainer.evaluation import Outputs, answer_blocks, need_only_answers, split_name
from mmf_dpt.plugins.trainer.fitting import fit_after_training
from mmf_dpt.plugins.trainer.passes import ScoringPasses, cut_by_budget
from mmf_dpt.plugins.trainer.shards import PredictionShards, answers_key
from mmf_dpt.scoring.results import Result, show_results, write_results
from mmf_dpt.scoring.verdict import Verdict
from mmf_dpt.training.batches import ScoringPlan


class Inference:
    """Runs a `DptTrainer`'s model over whole splits."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.config = trainer.config
        self.model = trainer.model
        self.metrics = trainer.metrics

    def validation_metrics(self, dataset: Any) -> dict[str, float]:
        """The split's losses and metrics, by the names that MMF's early stopping reads."""
        outputs = Outputs.joined(self._blocks(dataset), with_predictions=False)
        metrics = outputs.metrics(self.metrics, dataset)
        losses = outputs.losses()
        shown = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        notice(f"Update {self.trainer.num_updates:,}, {split_name(dataset)}: {shown}")
        self.trainer.add_to_curves(metrics)
        role = dataset.dataset_type
        named = {f"{role}/{dataset.dataset_name}/{name}": value for name, value in metrics.items()}
        return {f"{role}/total_loss": sum(losses.values()), **losses, **named}

    def finish_model(self, training: Any, validation: Any) -> None:
        """What follows the last update: the fit or the calibration, on questions that nothing has learned from."""
        if isinstance(self.model, DptModel):
            self.model.is_tuning = False
            if self.model.vqa.options.is_fitted and not self.model.vqa.options.gap.only_attention:
                self.trainer.has_learnt = fit_after_training(self.trainer, training, self.batch_size())
                notice(f"The confidence is {self.model.vqa.confidence}.")
                return
        set_aside = training.set_aside if isinstance(training, ListsScoredQuestions) else None
        fill_stored_memory(self.trainer, training)
        self._calibrate(validation if set_aside is None else set_aside)
        if set_aside is not None:
            fill_stored_memory(self.trainer, set_aside, len(training))

    def _calibrate(self, dataset: Any) -> None:
        if not isinstance(self.model, GivesConfidence) or self.config.model_config.dpt.gap.only_attention:
            return
        confidence = Confidence()
        if isinstance(dataset, ListsScoredQuestions) and (is_fit := dataset.fit_to_calibrate()).any():
            self._set_pruning(self.config.evaluation.prune)
            rows = [(*row["evidence"], row["correct"]) for block in self._blocks(dataset) for row in block.scored]
            self._set_pruning(False)
            confidence = Confidence.fit(np.array(rows)[is_fit, :-1], np.array(rows)[is_fit, -1])
        self.model.set_confidence(confidence)
        reason = (
            ""
            if confidence.is_calibrated
            else f": no {FEWEST_QUESTIONS} questions on {FEWEST_PHOTOS} photos are held out for it"
        )
        notice(f"The confidence is {confidence}{reason}.")

    def score(self, datasets: Sequence[Any]) -> None:
        """Answer and score each split, write the results, and show them."""
        if not datasets:
            return
        has_trained = "train" in self.trainer.roles
        if not has_trained:
            self._name_weights()
        self._set_pruning(self.config.evaluation.prune and need_only_answers(self.metrics))
        stage = "prediction" if self.config.evaluation.predict else "test"
        self.trainer.notify(f"on_{stage}_start")
        if isinstance(self.model, DptModel):
            self.model.compares = True
        shards = [self._answer(dataset) for dataset in datasets]
        self._set_pruning(False)
        metrics = self._publish(datasets, shards, has_trained) if is_master() else {}
        self.trainer.dashboards.log(metrics, self.trainer.current_iteration)
        self.trainer.notify(f"on_{stage}_end", metrics=metrics)

    def _publish(self, datasets: Sequence[Any], shards: list[PredictionShards], has_trained: bool) -> dict[str, float]:
        """Write and show the splits' results. Returns their metrics, each under its split's name and role."""
        results = [self._result(dataset, answered) for dataset, answered in zip(datasets, shards, strict=True)]
        for result in results:
            self.trainer.log({"split": result.split, **result.metrics})
        report_dir = self.config.env.report_dir if self.config.evaluation.predict else None
        scoring_config = None if has_trained else OmegaConf.to_yaml(self.config, resolve=True)
        places = write_results(results, Path(report_dir or self.config.env.save_dir), scoring_config)
        self._show_examples(datasets[-1], results[-1])
        for answered in shards:
            answered.delete()
        show_results(results)
        notice(f"The results are in {' and '.join(str(place) for place in places)}")
        metrics = {
            f"{prefix}/{name}": value
            for dataset, result in zip(datasets, results, strict=True)
            for prefix in (result.split, dataset.dataset_type)
            for name, value in result.metrics.items()
        }
        return {name: value for name, value in metrics.items() if value is not None}

    def _name_weights(self) -> None:
        """Say which weights answer. Only a run that asks for no checkpoint may score an untrained model."""
        options = self.config.checkpoint
        if source := checkpoint_to_load(self.config) or options.resume_file or options.resume_zoo:
            notice(f"Answering with the weights in {source}")
        elif not isinstance(self.model, MayBePretrained) or self.model.needs_training:
            advice = "Name a trained run's env.save_dir with checkpoint.resume=true, or a checkpoint.resume_file."
            if options.resume or self.config.evaluation.predict:
                raise UserError(f"No checkpoint is loaded from {self.config.env.save_dir}. {advice}")
            notice(f"No checkpoint is loaded, so an untrained model is scored. {advice}")

    def _set_pruning(self, prunes: bool) -> None:
        if isinstance(self.model, PrunesCandidates):
            self.model.only_answers = prunes

    def _show_examples(self, dataset: Any, result: Result) -> None:
        count = self.config.evaluation.examples
        if count and isinstance(dataset, DescribedSplit):
            rows = dataset.examples(result.predictions, count)
            show_table("Examples", list(rows[0]), [list(row.values()) for row in rows])

    def _answer(self, dataset: Any) -> PredictionShards:
        """Answer the split into shards, after any that are there. Only the first process reads and writes them."""
        key = answers_key(self.config, self.model, dataset, self.trainer.precision.name) if is_master() else ""
        shards = PredictionShards(Path(self.config.env.save_dir), key)
        done = sum(block.questions for block in shards.blocks()) if is_master() else 0
        done = broadcast_scalar(done, device=self.trainer.device)
        if done:
            notice(f"Going on after the {done:,} questions of {split_name(dataset)} that are answered already.")
        for block in self._blocks(dataset, done):
            if is_master():
                shards.append(block)
        return shards

    def _result(self, dataset: Any, shards: PredictionShards) -> Result:
        result = Outputs.joined(shards.blocks(), with_predictions=False).result(self.metrics, dataset, shards)
        scored = shards.scored_rows if any(shards.scored_rows()) else None
        return replace(result, scored=scored, verdict=self._verdict(dataset, shards))

    def _verdict(self, dataset: Any, shards: PredictionShards) -> Verdict | None:
        """None for a split that has picked the weights, as its gain would be too high."""
        training = self.trainer.datasets.get("train")
        if not (gives_verdict(self.config) and isinstance(dataset, ImageQuestions) and dataset.is_labelled):
            return None
        if dataset is self.trainer.val_loader or not len(training):
            return None
        shared = dataset.shared
        answers = [answer for _, answer in (prediction.values() for prediction in shards)]
        untrained = [row["untrained"] for row in shards.scored_rows() if row["untrained"] is not None]
        splits = (shared.labelled(training.with_set_aside), shared.labelled(dataset.questions))
        of_all = untrained if len(untrained) == len(answers) else None
        return judge_run(shared.pipeline, *splits, answers, of_all, dataset.rule, self.trainer.has_learnt)

    def batch_size(self) -> int:
        """How many questions one process scores at a time."""
        share = max(self.config.training.batch_size // get_world_size(), 1)
        if self.trainer.device.type == "cuda" and isinstance(self.model, PrunesCandidates):
            share = max(share, self.model.gpu_eval_batch_size)
        return self.config.evaluation.batch_size or share

    def _blocks(self, dataset: Any, first: int = 0) -> Iterator[Outputs]:
        """The outputs of the split from its question `first` on, block by block."""

        @torch.no_grad()
        def answer(batch: SampleList) -> Outputs:
            return Outputs.of(self.trainer.run(self.model, batch), dataset, self.metrics)

        plan = replace(self.plan(dataset), rank=get_rank(), processes=get_world_size(), first=first)
        passes = ScoringPasses(self.trainer, dataset)
        self.model.eval()
        with self.trainer.batches(dataset, plan) as batches:
            yield from answer_blocks(plan, partial(passes, answer, batches=batches), split_name(dataset))
        self.model.train()

    def plan(self, dataset: Any) -> ScoringPlan:
        """For one process."""
        size = self.batch_size()
        image_groups = dataset.image_groups if isinstance(dataset, DescribedSplit) else None
        cut = cut_by_budget(self.trainer, dataset, "evaluation", size)
        return ScoringPlan(len(dataset), size, image_groups=image_groups, cut=cut)
