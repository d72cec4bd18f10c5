"""The runs of a sweep: variants x grid x shots x seeds. Each is an ordinary run, in its own process and folder."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from omegaconf import MISSING, DictConfig

from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.files.atomic import write_text
from mmf_dpt.files.cache import digest
from mmf_dpt.files.runs import METRICS_FILE, SWEEP_STAMP, WEIGHTS, files_in
from mmf_dpt.launch.job import configure, read_configuration, scoring_run_type
from mmf_dpt.mmf_compat.checks import SECTIONS, model_and_builder_classes, splits_in_use
from mmf_dpt.mmf_compat.configuration import Configuration
from mmf_dpt.options import leaves, parse_options, require_range, require_section
from mmf_dpt.plugins.datasets.builder import ImageQuestionsBuilder


@dataclass
class SweepOptions:
    """A config's `sweep` section. `changes` holds the options that each variant sets."""

    variants: list[str] = MISSING
    shots: list[int | None] = MISSING
    seeds: list[int | None] = MISSING
    keep_checkpoints: bool = MISSING
    changes: dict[str, Any] = MISSING
    grid: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.grid = dict(leaves(self.grid))
        lists = {name: getattr(self, name) for name in ("variants", "shots", "seeds")}
        for name, values in (lists | {f"grid.{key}": values for key, values in self.grid.items()}).items():
            if not (isinstance(values, list) and values) or len(set(map(str, values))) < len(values):
                raise UserError(f"{name} must list one or more values, each once.")
        for variant in self.variants:
            require_choice("variants", variant, self.changes)
            require_section(self.changes[variant], f"changes.{variant}")
            if not re.fullmatch(r"\w[\w.+-]*", variant):
                raise UserError(
                    f"variants name folders, so they take letters, digits and _.+- only, unlike '{variant}'."
                )
        for seed in self.seeds:
            require_range("seeds", seed, 0)


@dataclass(frozen=True)
class Run:
    """One run of a sweep, with the arguments that `mmf_run` gets for it."""

    variant: str
    shots: int | None
    folder: Path
    arguments: list[str]
    settings: str  # A digest of all that decides its result.
    keeps_checkpoints: bool

    @property
    def is_finished(self) -> bool:
        """Whether the folder holds this run's result. A result with other settings or data is a `UserError`."""
        stamp = self.folder / SWEEP_STAMP
        if stamp.is_file() and stamp.read_text() != self.settings:
            raise UserError(
                f"{self.folder} holds a run with other settings or data. Delete it, or name another env.save_dir."
            )
        return stamp.is_file()

    def start(self) -> None:
        """Run it to its end in a new process, and mark it as finished."""
        launcher = [sys.executable, "-c", "from mmf_dpt.launch.commands import mmf_run; mmf_run()"]
        process = subprocess.run([*launcher, *self.arguments], check=False)
        if process.returncode:
            raise UserError(f"The run in {self.folder} failed. The same command goes on with that run.")
        if not self.keeps_checkpoints:
            for path in files_in(self.folder, WEIGHTS):
                path.unlink()
        self.metrics()  # A run with no accuracy fails here, and gets no stamp.
        write_text(self.folder / SWEEP_STAMP, self.settings)

    def metrics(self) -> dict[str, Any]:
        """The run's metrics.json, which must have an accuracy."""
        path = self.folder / METRICS_FILE
        metrics = json.loads(path.read_bytes()) if path.is_file() else {}
        if metrics.get("accuracy") is None:
            raise UserError(f"The run in {self.folder} has no accuracy. A sweep must score a labelled split.")
        return metrics


def plan_sweep(arguments: Sequence[str]) -> tuple[Path, list[Run]]:
    """The sweep's folder and its runs. Every run's config is checked here, before the first one starts."""
    configuration = read_configuration(arguments)
    config = configuration.get_config()
    if "sweep" not in config:
        raise UserError(f"The model {config.model} has no sweep options. Include its preset in configs/adapters/.")
    options = parse_options(SweepOptions, config.sweep, "sweep")
    root = Path(config.env.save_dir)
    user_arguments = [f"{key}={text}" for key, text in configuration.overrides.items()]
    if config_override := configuration.args.config_override:
        user_arguments = ["--config_override", config_override, *user_arguments]

    runs = []
    points = _grid_points(options.grid)
    for shots, seed, point, variant in product(options.shots, options.seeds, points, options.variants):
        folder = root / _run_name(variant + point, shots, seed)
        changes = _run_changes(config, options.changes[variant], shots, seed)
        overrides = [*_as_overrides(changes), *_as_overrides(points[point])]
        run_arguments = [*user_arguments, f"env.save_dir={folder}", *overrides]
        settings = _settings_key(configure(run_arguments))
        runs.append(Run(variant + point, shots, folder, run_arguments, settings, options.keep_checkpoints))
    return root, runs


def _grid_points(grid: Mapping[str, list[object]]) -> dict[str, dict[str, object]]:
    """Each combination of the grid's values, by the end of a folder's name: "_lr-0.001". An empty grid has one."""
    labelled = []
    for key, values in grid.items():
        words = [re.sub(r"[^\w.+-]+", "-", PurePath(str(value)).name).strip("-")[:40] for value in values]
        if len({word.casefold() for word in words}) < len(words):
            words = [f"{number}-{word}" for number, word in enumerate(words, 1)]
        name = key.rpartition(".")[2]
        labelled.append([(f"_{name}-{word}", key, value) for word, value in zip(words, values, strict=True)])
    points = {}
    for choices in product(*labelled):
        points["".join(label for label, _, _ in choices)] = {key: value for _, key, value in choices}
    return points


def _settings_key(run: Configuration) -> str:
    """A digest of the run's options and, for our datasets, of the files that it reads."""
    config = run.get_config()
    _, *builders = model_and_builder_classes(config)
    ours = [builder for builder in builders if issubclass(builder, ImageQuestionsBuilder)]
    data = [builder.data_key(config, splits_in_use(config.run_type)) for builder in ours]
    return digest([run.settings_key(), data])


def _run_name(variant: str, shots: int | None, seed: int | None) -> str:
    name = variant
    if shots is not None:
        name += f"_shots{shots}"
    if seed is not None:
        name += f"_seed{seed}"
    return name


def _run_changes(
    config: DictConfig, variant: Mapping[str, Any], shots: int | None, seed: int | None
) -> dict[str, object]:
    """The options in which one run differs from the sweep's `config`. A run with 0 shots does not train."""
    changes = {}
    for key, value in leaves(variant):
        is_of_the_run = key.partition(".")[0] in ("model", *SECTIONS)
        changes[key if is_of_the_run else f"model_config.dpt.{key}"] = value
    if shots is not None:
        scoring = scoring_run_type(config.run_type)
        changes[f"dataset_config.{config.datasets}.shots"] = shots
        changes["run_type"] = f"train_{scoring}" if shots else scoring
    if seed is not None:
        changes["training.seed"] = seed
    return changes


def _as_overrides(changes: Mapping[str, object]) -> Iterator[str]:
    """Nested options as arguments: {"training": {"seed": 1}} -> "training.seed=1"."""
    for key, value in leaves(changes):
        text = value if isinstance(value, str) else json.dumps(value)
        yield f"{key}={text}"
