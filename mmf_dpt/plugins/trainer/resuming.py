"""What has changed between a checkpoint and the run that trains on from it. Each change is applied or refused."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmf_dpt.errors import UserError
from mmf_dpt.files.atomic import write_text
from mmf_dpt.files.runs import RECORD
from mmf_dpt.model.saved_grounder import is_grounder_config
from mmf_dpt.options import leaves

# run.json is {"format_version": 1, "questions": {role: checksum}}.
RECORD_FORMAT = 1

COMPARED_SECTIONS = ("model_config", "dataset_config", "optimizer", "scheduler", "training")
GROUNDER_OPTION = ".gap.grounder"


def changed_options(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """For each key that both configs have with different values: "key was 1 and is 2"."""
    old, new = (dict(leaves({name: config.get(name) for name in COMPARED_SECTIONS})) for config in (before, now))
    for key in list(new):
        if key.endswith(GROUNDER_OPTION) and is_grounder_config(str(new[key])):
            del new[key]  # The checkpoint's own grounder goes on.
    return {key: f"{key} was {old[key]} and is {new[key]}" for key in new if key in old and old[key] != new[key]}


def require_same_batch(before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse another number of questions in an update: the count of updates would no longer tell what is done."""
    sections = (config.get("training", {}) for config in (before, now))
    old, new = (section.get("batch_size", 0) * section.get("update_frequency", 1) for section in sections)
    if old and old != new:
        raise UserError(
            f"training.batch_size times training.update_frequency was {old} and is {new}. Keep it to go on with the "
            "run, or count from the start with checkpoint.reset.counts=true."
        )


def write_record(folder: Path, checksums: Mapping[str, str]) -> None:
    """Note which questions the run in `folder` trains and validates on, by their role."""
    write_text(folder / RECORD, json.dumps({"format_version": RECORD_FORMAT, "questions": checksums}))


def require_same_questions(folder: Path, checksums: Mapping[str, str]) -> None:
    """Refuse other questions than those that the run in `folder` began with. Release 1 left no record of them."""
    if not (folder / RECORD).is_file():
        return
    recorded = json.loads((folder / RECORD).read_bytes())["questions"]
    for role, checksum in checksums.items():
        if recorded.get(role, checksum) != checksum:
            raise UserError(
                f"The {role} questions are not those that the run in {folder} began with. Put them back to go on with "
                "it, or leave out checkpoint.resume to start a new run."
            )
