"""The runs of a sweep: variants x shots x seeds. Each is an ordinary run, in a process and a folder of its own."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from omegaconf import MISSING

from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.launch.job import configure, scoring_run_type
from mmf_dpt.options import parse_options, require_range, require_section

# Written last, so a folder that has it is finished. It tells the settings that were run.
STAMP = "finished.txt"


@dataclass
class SweepOptions:
    variants: list[str] = MISSING
    shots: list[int | None] = MISSING
    seeds: list[int | None] = MISSING
    keep_checkpoints: bool = MISSING
    changes: dict[str, Any] = MISSING

    def __post_init__(self) -> None:
        for name in ("variants", "shots", "seeds"):
            if not (values := getattr(self, name)) or len(set(values)) < len(values):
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
    variant: str
    shots: int | None
    folder: Path
    arguments: list[str]
    settings: str  # A digest of all that decides its result.
    keeps_checkpoints: bool

    @property
    def is_finished(self) -> bool:
        stamp = self.folder / STAMP
        if stamp.is_file() and stamp.read_text() != self.settings:
            raise UserError(f"{self.folder} holds a run with other settings. Delete it, or name another env.save_dir.")
        return stamp.is_file()

    def start(self) -> None:
        launcher = [sys.executable, "-c", "from mmf_dpt.launch.commands import mmf_run; mmf_run()"]
        if subprocess.run([*launcher, *self.arguments], check=False).returncode:
            raise UserError(f"The run in {self.folder} failed. The same command goes on with that run.")
        if not self.keeps_checkpoints:
            for pattern in ("*.ckpt", "models/*.ckpt", "*_final.pth"):
                for path in self.folder.glob(pattern):
                    path.unlink()
        self.metrics()
        (self.folder / STAMP).write_text(self.settings)

    def metrics(self) -> dict[str, Any]:
        path = self.folder / "metrics.json"
        if not path.is_file() or (metrics := json.loads(path.read_bytes())).get("accuracy") is None:
            raise UserError(f"The run in {self.folder} has no accuracy. A sweep must score a labelled split.")
        return metrics


def plan_sweep(arguments: Sequence[str]) -> tuple[Path, list[Run]]:
    """The sweep's folder and its runs. Every run's config is checked here, before the first one starts."""
    configuration = configure(arguments)
    config, flag = configuration.get_config(), configuration.args.config_override
    if "sweep" not in config:
        raise UserError(f"The model {config.model} has no sweep options.")
    typed = [*(["--config_override", flag] if flag else []), *_overrides("", configuration.overrides)]
    options, root, runs = parse_options(SweepOptions, config.sweep, "sweep"), Path(config.env.save_dir), []
    scoring = scoring_run_type(config.run_type)
    for shots, seed, variant in product(options.shots, options.seeds, options.variants):
        name = variant
        changes: dict[str, Any] = {"model_config": {config.model: options.changes[variant]}}
        if shots is not None:
            name += f"_shots{shots}"
            changes |= {"dataset_config": {config.datasets: {"shots": shots}}}
            changes |= {"run_type": f"train_{scoring}" if shots else scoring}
        if seed is not None:
            name += f"_seed{seed}"
            changes |= {"training": {"seed": seed}}
        own = [*typed, f"env.save_dir={root / name}", *_overrides("", changes)]
        runs.append(Run(variant, shots, root / name, own, configure(own).settings_key(), options.keep_checkpoints))
    return root, runs


def _overrides(prefix: str, changes: Any) -> Iterator[str]:
    for key, value in changes.items():
        if isinstance(value, dict):
            yield from _overrides(f"{prefix}{key}.", value)
        else:
            yield f"{prefix}{key}={value if isinstance(value, str) else json.dumps(value)}"
