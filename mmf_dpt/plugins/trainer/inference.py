"""Scoring whole splits: to validate, and for the run's results."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmf.common.sample import SampleList
from mmf.datasets.base_dataset import BaseDataset
from mmf.utils.distributed import is_master
from omegaconf import OmegaConf

from mmf_dpt import __version__
from mmf_dpt.console import ProgressBar, notice, show_table
from mmf_dpt.errors import UserError
from mmf_dpt.evaluation.baselines import judge_run
from mmf_dpt.evaluation.table import Entry, ScoreTable, open_table
from mmf_dpt.files.cache import digest
from mmf_dpt.files.runs import checkpoint_to_load
from mmf_dpt.plugins.datasets.dataset import BatchedDataset, ImageQuestions
from mmf_dpt.plugins.datasets.inputs import gives_verdict
from mmf_dpt.plugins.models.dpt import DptModel
from mmf_dpt.plugins.models.t5 import T5Model
from mmf_dpt.plugins.trainer.dashboards import Dashboards
from mmf_dpt.plugins.trainer.evaluation import SplitOutputs, entries_of, need_only_answers, split_name
from mmf_dpt.plugins.trainer.passes import PassTrainer, by_image, images_of
from mmf_dpt.scoring.results import Result, show_results, write_results
from mmf_dpt.scoring.verdict import Verdict
from mmf_dpt.sequences import batched
from mmf_dpt.training.curves import add_point
from mmf_dpt.training.meetings import from_the_first_process

QUESTIONS_IN_A_STEP = 16_384  # Bounds what is held, and what a kill loses.
NO_STEP: Sequence[int] = ()


class ScoringTrainer(PassTrainer):
    """Adds validation and the results. `roles` says of each split that is loaded whether the run needs it."""

    roles: dict[str, bool]
    dashboards: Dashboards
    has_learnt = True  # Unless a fit shows otherwise.

    def inference(self) -> None:
        """What `mmf_predict` calls, in place of `train`."""
        with Dashboards(self.config, self.tb_writer) as self.dashboards:
            self.score_splits()

    def validation_metrics(self) -> dict[str, float]:
        """The val split's losses and metrics, by the names that MMF's early stopping reads."""
        dataset = self.val_loader
        with ProgressBar(f"Answering {split_name(dataset)}", len(dataset)) as bar:
            steps = batched(by_image(dataset), QUESTIONS_IN_A_STEP)
            outputs = SplitOutputs.of(dataset, (entry for step in steps for entry in self._answer(dataset, step, bar)))
        metrics = outputs.metrics(self.metrics)
        shown = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        notice(f"Update {self.num_updates:,}, {split_name(dataset)}: {shown}")
        self.add_to_curves(metrics)
        role = dataset.dataset_type
        named = {f"{role}/{dataset.dataset_name}/{name}": value for name, value in metrics.items()}
        logged = {f"{role}/total_loss": sum(outputs.losses.values()), **outputs.losses, **named}
        self.dashboards.log(logged, self.current_iteration, only_wandb=True)
        return logged

    def add_to_curves(self, metrics: dict[str, float]) -> None:
        if is_master():
            add_point(Path(self.config.env.save_dir), self.num_updates, metrics)

    def score_splits(self) -> None:
        """Answer and score each split that the run asks for, write the results, and show them."""
        datasets = [self.datasets[role] for role in ("val", "test") if self.roles.get(role)]
        if not datasets:
            return
        if "train" not in self.roles:
            self._name_weights()
        stage = "prediction" if self.config.evaluation.predict else "test"
        self.notify(f"on_{stage}_start")
        if isinstance(self.model, DptModel):
            self.model.compares = True
            self.model.only_answers = self.config.evaluation.prune and need_only_answers(self.metrics)
        metrics = {}
        if is_master():
            with ExitStack() as tables:
                metrics = self._publish(datasets, [self._filled_table(dataset, tables) for dataset in datasets])
        else:
            for dataset in datasets:
                while step := from_the_first_process(NO_STEP):
                    self._answer(dataset, step, ProgressBar("", len(step)))
        self.dashboards.log(metrics, self.current_iteration)
        self.notify(f"on_{stage}_end", metrics=metrics)

    def _answer(self, dataset: BaseDataset, indices: Sequence[int], bar: ProgressBar) -> list[Entry]:
        def entries(batch: SampleList) -> Iterator[Entry]:
            return entries_of(self.run(self.model, batch), dataset, self.metrics)

        return self.score_questions(dataset, indices, entries, bar)

    def _filled_table(self, dataset: BaseDataset, tables: ExitStack) -> ScoreTable[int]:
        """Only the first process has it, and names each step's questions to the others."""
        path = Path(self.config.env.save_dir, f".{self._job_key(dataset)}.answers")
        table = tables.enter_context(open_table(path, locks=False))
        for number, image in enumerate(images_of(dataset)):
            table.add(number, int(image))

        def answer(step: list[int], bar: ProgressBar) -> list[Entry]:
            return self._answer(dataset, from_the_first_process(step), bar)

        table.fill(f"Answering {split_name(dataset)}", QUESTIONS_IN_A_STEP, lambda: answer)
        from_the_first_process(NO_STEP)
        return table

    def _job_key(self, dataset: BaseDataset) -> str:
        """Stands for all that decides a split's answers, so that only the same job goes on with them."""
        weights = hashlib.sha256()
        for value in self.model.state_dict().values():
            if torch.is_tensor(value):
                weights.update(value.cpu().reshape(-1).view(torch.uint8).numpy().data)
            elif isinstance(value, dict):
                weights.update(repr([value.get("fits"), value.get("confidence")]).encode())
        sections = (self.config.model_config, self.config.dataset_config, self.config.evaluation.metrics)
        options = [OmegaConf.to_container(section, resolve=True) for section in sections]
        data = [dataset.dataset_type, len(dataset), dataset.key if isinstance(dataset, BatchedDataset) else None]
        return digest([__version__, weights.hexdigest(), options, data, self.precision.name])

    def _publish(self, datasets: Sequence[BaseDataset], tables: Sequence[ScoreTable[int]]) -> dict[str, float]:
        """Write and show the splits' results. Returns their metrics, each under its split's name and role."""
        results = [self._result(dataset, table) for dataset, table in zip(datasets, tables, strict=True)]
        for result in results:
            self.log({"split": result.split, **result.metrics})
        report_dir = self.config.env.report_dir if self.config.evaluation.predict else None
        scoring_config = None if "train" in self.roles else OmegaConf.to_yaml(self.config, resolve=True)
        places = write_results(results, Path(report_dir or self.config.env.save_dir), scoring_config)
        if self.config.evaluation.examples and isinstance(datasets[-1], BatchedDataset):
            rows = datasets[-1].examples(results[-1].predictions(), self.config.evaluation.examples)
            show_table("Examples", list(rows[0]), [list(row.values()) for row in rows])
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
        elif not isinstance(self.model, DptModel | T5Model) or self.model.needs_training:
            advice = "Name a trained run's env.save_dir with checkpoint.resume=true, or a checkpoint.resume_file."
            if options.resume or self.config.evaluation.predict:
                raise UserError(f"No checkpoint is loaded from {self.config.env.save_dir}. {advice}")
            notice(f"No checkpoint is loaded, so an untrained model is scored. {advice}")

    def _result(self, dataset: BaseDataset, table: ScoreTable[int]) -> Result:
        result = SplitOutputs.of(dataset, table).result(self.metrics, partial(_predictions, table))
        scored = partial(_scored_rows, table) if any(_scored_rows(table)) else None
        return replace(result, scored=scored, verdict=self._verdict(dataset, table))

    def _verdict(self, dataset: BaseDataset, table: ScoreTable[int]) -> Verdict | None:
        """None for a split that has picked the weights, as its gain would be too high."""
        if not (gives_verdict(self.config) and isinstance(dataset, ImageQuestions) and dataset.is_labelled):
            return None
        training = self.datasets["train"]
        if dataset is self.val_loader or not len(training):
            return None
        shared = dataset.shared
        answers = [answer for _, answer in (prediction.values() for prediction in _predictions(table))]
        untrained = [row["untrained"] for row in _scored_rows(table) if row["untrained"] is not None]
        splits = (shared.labelled(training.with_set_aside), shared.labelled(dataset.questions))
        of_all = untrained if len(untrained) == len(answers) else None
        return judge_run(shared.pipeline, *splits, answers, of_all, dataset.rule, self.has_learnt)


def _predictions(table: ScoreTable[int]) -> Iterator[dict[str, Any]]:
    return (prediction for entry in table for prediction in entry.fields["predictions"])


def _scored_rows(table: ScoreTable[int]) -> Iterator[dict[str, Any]]:
    return (entry.fields["scored"] for entry in table if entry.fields["scored"])
