"""Time and memory as the data grows, on Linux. Each part runs the real commands on files generated from a GQA folder.

    GQA_DIR=DIR python benchmarks/scale.py [growth] [start] [predict] [photos] [--predicted N]

docs/speed.md says what each part measures.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from transformers import BertConfig, BertModel

SOURCE, BIN = Path(os.environ["GQA_DIR"]).resolve(), Path(sys.executable).parent
TRAIN, TESTDEV = "train_balanced_questions.json", "testdev_balanced_questions.json"
GQA_TRAIN, GQA_SUBMISSION = 943_000, 4_200_000


def private_bytes(process: int) -> int:
    """Of a process and its descendants: the memory that no file backs, with shared pages counted once."""
    with suppress(OSError, IndexError):  # It has just ended.
        own = 1024 * int(re.findall(r"Pss_Anon: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())[0])
        children = [child for task in Path(f"/proc/{process}/task").iterdir() for child in _children(task)]
        return own + sum(map(private_bytes, children))
    return 0


def _children(task: Path) -> list[int]:
    return list(map(int, (task / "children").read_text().split()))


def measure(title: str, folder: Path, command: Sequence[str]) -> None:
    environment = {**os.environ, "GQA_DIR": str(folder), "MMF_DPT_CACHE": str(folder / "cache")}
    start, sizes = time.perf_counter(), []
    with (folder / "log").open("w") as log:
        job = subprocess.Popen([BIN / command[0], *command[1:]], cwd=folder, env=environment, stdout=log, stderr=log)
        while job.poll() is None:
            sizes.append(private_bytes(job.pid) / 1e6)
            time.sleep(0.2)
    if job.returncode:
        sys.exit((folder / "log").read_text())
    seconds, quarters = time.perf_counter() - start, ", ".join(f"{max(part):,.0f}" for part in np.array_split(sizes, 4))
    print(f"{title}: {seconds:.1f} s, {max(sizes):,.0f} MB (in each quarter of the time: {quarters})", flush=True)


def varied(name: str, copies: int) -> Iterator[dict[str, Any]]:
    """The file's records for ever. From the second round on, objects in them are swapped for others."""
    records = list(json.loads((SOURCE / "questions" / name).read_bytes()).values())
    names = [line.split(",")[0] for line in (SOURCE / "features/objects_vocab.txt").read_text().splitlines()]
    rng, known = random.Random(0), set(names)
    for number, record in enumerate(cycle(records)):
        turn, text = number // len(records), record["question"]
        if turn:
            text = re.sub(r"\w+", lambda word: rng.choice(names) if word[0] in known else word[0], text)
        yield {**record, "question": text, "imageId": f"{record['imageId']}x{turn % copies}"}


def write_gqa(folder: Path, counts: dict[str, int | None], copies: int = 1) -> Path:
    """With `copies` of each image, and so many questions in each file; None is `copies` times its own."""
    (folder / "features").mkdir(parents=True)
    for path in (SOURCE / "features").iterdir():
        for name in [f"{path.stem}x{copy}.npz" for copy in range(copies)] if path.suffix == ".npz" else [path.name]:
            (folder / "features" / name).symlink_to(path)
    for name, count in counts.items():
        is_labelled, distinct = name in (TRAIN, TESTDEV), set()
        count = count or copies * len(json.loads((SOURCE / "questions" / name).read_bytes()))
        with (folder / name).open("w") as file:
            for number, record in enumerate(islice(varied(name if is_labelled else TRAIN, copies), count)):
                kept = record if is_labelled else {key: record[key] for key in ("imageId", "question")}
                file.write(f'{"," if number else "{"}"{number}": {json.dumps(kept)}')
                distinct.add(hash(record["question"]))
            file.write("}")
        print(f"{name}: {count:,} questions, {len(distinct):,} distinct", flush=True)
    return folder


def small_model(folder: Path) -> list[str]:
    """So small that the data's share of time and memory shows. It needs no download."""
    words = {word for line in (SOURCE / "features").glob("*.txt") for word in re.findall("[a-z]+", line.read_text())}
    words |= {*re.findall("[a-z]+", (SOURCE / "questions" / TRAIN).read_text().lower())}
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)]
    sizes: Any = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    return [f"model_config.dpt.backbone.weights={folder}", "model_config.dpt.candidates=2"]


def write_own_data(folder: Path, count: int) -> Path:
    """A question on each of `count` photos, which are links to the source's."""
    (folder / "data/images").mkdir(parents=True)
    for number, photo in enumerate(islice(cycle(sorted(SOURCE.glob("images/*.jpg"))), count)):
        (folder / f"data/images/{number}.jpg").symlink_to(photo)
    rows = (f"{number}.jpg,Is it red?,yes\n" for number in range(count))
    (folder / "data/questions.csv").write_text("image,question,answer\n" + "".join(rows))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["growth", "start", "predict", "photos"])
    parser.add_argument("--predicted", type=int, default=GQA_SUBMISSION, help="questions in the larger prediction")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        root, gqa = Path(name), ["config=projects/dpt/gqa.yaml", "dataset_config.dpt_gqa.splits.train=[train]"]
        small = [*gqa, *small_model(root / "bert")]
        for copies in (1, 10) if "growth" in options.parts else ():
            folder = write_gqa(root / f"growth{copies}", {TRAIN: None, TESTDEV: None}, copies)
            for workers, cache in ((0, "an empty"), (4, "a full")):
                run = ["mmf_run", *small, "training.max_epochs=1", f"training.num_workers={workers}"]
                measure(f"{copies} x, {workers} workers, {cache} cache", folder, run)
        if "start" in options.parts:
            folder = write_gqa(root / "start", {TRAIN: GQA_TRAIN})
            for title in ("The first start", "The next"):
                measure(title, folder, ["mmf-dpt", "prepare", *gqa, "run_type=train"])
        for count in (options.predicted // 100, options.predicted) if "predict" in options.parts else ():
            folder = write_gqa(root / f"predict{count}", {TRAIN: None, "submission_all_questions.json": count})
            job = [*small, "run_type=test", "dataset_config.dpt_gqa.splits.test=[submission_all]"]
            job += ["dataset_config.dpt_gqa.max_regions=1", "model_config.dpt.backbone.tags=none"]
            job += ["training.batch_size=512", "training.num_workers=0"]
            measure("Preparing them", folder, ["mmf-dpt", "prepare", *job])
            measure("Predicting", folder, ["mmf_run", *job])  # mmf_predict refuses an untrained model.
        for count in (2_000, 20_000) if "photos" in options.parts else ():
            folder = write_own_data(root / f"photos{count}", count)
            for title in ("The first check", "The next"):
                measure(f"{title} of {count:,} photos", folder, ["mmf-dpt", "check", "data"])


if __name__ == "__main__":
    main()
