"""How fast a run tunes BLIP, from an empty cache, against the usual loop with the same layers frozen."""

import json
import os
import random
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from benchmarks import meters
from benchmarks.peers import Asked, BlipFineTuning
from mmf_dpt import save_model
from mmf_dpt.console import notice
from mmf_dpt.data.datasets.catalog import open_saved_source
from mmf_dpt.launch.job import configure, load_trainer
from mmf_dpt.modules.precision import PRECISIONS

CONFIG = "config=projects/dpt/gqa_blip_cpu.yaml"
EPOCHS = 3
QUESTIONS_ON_A_PHOTO = 30


@cache
def _gqa() -> Any:
    config: Any = OmegaConf.to_container(configure([CONFIG]).get_config(), resolve=True)
    return open_saved_source(config)


def _records(split: str) -> dict[str, dict[str, Any]]:
    [path] = _gqa().question_files([split])
    return json.loads(path.read_bytes())


def photos_with_questions(split: str, photos: int, questions: int) -> list[Asked]:
    """The first `photos` of GQA's `split` that have so many `questions`."""
    by_image = defaultdict(list)
    for record in _records(split).values():
        by_image[record["imageId"]].append(record)
    paths = _gqa().photos().paths
    chosen = [(image, records[:questions]) for image, records in by_image.items() if len(records) >= questions]
    return [
        Asked(paths[image], [record["question"] for record in records], [record["answer"] for record in records])
        for image, records in chosen[:photos]
    ]


def _write_gqa(photos: Sequence[Asked], folder: Path) -> list[str]:
    """Write a GQA whose train split is `photos`, with the real one's answer list. Returns a run's options for it."""
    (folder / "images").mkdir(parents=True)
    records = []
    for asked in photos:
        (folder / "images" / asked.photo.name).symlink_to(asked.photo.absolute())
        for question, answer in zip(asked.questions, asked.answers, strict=True):
            records.append({"imageId": asked.photo.stem, "question": question, "answer": answer})
    (folder / "train_balanced_questions.json").write_text(json.dumps(dict(enumerate(records))))
    answers = sorted({record["answer"] for record in _records("train").values()})
    (folder / "answers.json").write_text(json.dumps(answers))
    section = [
        f"data_dir={folder}",
        f"answers={folder / 'answers.json'}",
        "splits.train=[train]",
        "calibration_share=0",
    ]
    return [f"dataset_config.dpt_gqa.{option}" for option in section]


def _train(options: Sequence[str], folder: Path) -> tuple[Any, float]:
    """The trainer after its last update, and the seconds since it began to load its data and weights."""
    os.environ["MMF_DPT_CACHE"] = str(folder / "cache")
    configuration = configure([CONFIG, f"env.save_dir={folder / 'save'}", *options])
    start = meters.now()
    trainer = load_trainer(configuration)
    trainer.model.train()
    trainer.begin_training()
    updates = range(trainer.max_updates)
    with trainer.training_batches(updates) as batches:
        for update in updates:
            trainer.end_update(trainer.update(update, batches))
    return trainer, meters.now() - start


def race_training(
    precisions: Sequence[str], device: torch.device, folder: Path, photo_count: int, overrides: Sequence[str]
) -> tuple[dict[str, Any], Path]:
    """The results, and the export of a model that verifies. The usual loop has one update before each run."""
    photos = photos_with_questions("train", photo_count, QUESTIONS_ON_A_PHOTO)
    options = ["run_type=train", f"training.max_epochs={EPOCHS}", *_write_gqa(photos, folder / "gqa"), *overrides]
    config = configure([CONFIG, *options]).get_config()
    backbone = config.model_config.dpt.backbone
    peer = BlipFineTuning(backbone.weights, backbone.tuned_layers, device)
    examples = [(asked.photo, *pair) for asked in photos for pair in zip(asked.questions, asked.answers, strict=True)]
    draws = random.Random(0)

    rates = {}
    for name in precisions:
        peer.update(examples[:2], PRECISIONS[name])  # To warm up.
        usual_times = []
        for task in ("mlm", "mlm_itm"):
            notice(f"Training {task} in {name}")
            batch = draws.sample(examples, config.training.batch_size)
            usual_times.append(meters.seconds(partial(peer.update, batch, PRECISIONS[name])))
            own = [f"model_config.dpt.task={task}", f"training.precision={name}"]
            trainer, seconds = _train([*options, *own], folder / f"{task}_{name}")
            rates[f"{task} {name}"] = EPOCHS * len(examples) / seconds
        rates[f"usual {name}"] = config.training.batch_size / min(usual_times)

    save_model(trainer.model.vqa, folder / "export")
    contenders = {
        name: {"questions_per_second": rate, "vs_usual": rate / rates[f"usual {name.split()[-1]}"]}
        for name, rate in rates.items()
    }
    return {"contenders": contenders}, folder / "export"
