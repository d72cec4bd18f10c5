"""What a true prior is worth when examples are few: python benchmarks/known_region.py

An image is some things in random colours, and a question asks for the colour of one. A model must learn both where to
look and how to name what it sees; the true prior, on the thing's word and region, tells it the first.
"""

from dataclasses import replace
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.nn import functional as F

from mmf_dpt import Example, Regions, VqaModel, build_model
from mmf_dpt.gap.priors import Priors
from mmf_dpt.model.batch import Batch

THINGS, COLOURS = [f"thing{number}" for number in range(20)], [f"colour{number}" for number in range(6)]
QUESTION = "what color is the"
REGIONS, NOISE, SIZE = 8, 0.1, 32
TRAINING, SCORED, UPDATES = 96, 1000, 80
PRIORS = ("none", "uniform", "true")


def generate(count: int, model: VqaModel, rng: np.random.Generator, with_priors: bool) -> tuple[Batch, torch.Tensor]:
    """A batch of `count` new images with a question each, and the indices of their answers."""
    things = rng.permuted(np.tile(np.arange(len(THINGS)), (count, 1)), axis=1)[:, :REGIONS]
    colours = rng.integers(len(COLOURS), size=things.shape)
    asked = rng.integers(REGIONS, size=count)
    one_hot = np.concatenate([np.eye(len(THINGS))[things], np.eye(len(COLOURS))[colours]], axis=-1)
    features = 3 * rng.normal(one_hot, NOISE)
    boxes = np.tile([0.0, 0, 1, 1], (REGIONS, 1))
    examples = []
    for row, region in enumerate(asked):
        question = f"{QUESTION} {THINGS[things[row, region]]}"
        examples.append(Example(Regions("", features[row], boxes, 1, 1), question, COLOURS[colours[row, region]]))
    batch = model.batch(examples)
    if with_priors:
        joint = torch.zeros(count, len(QUESTION.split()) + 1, REGIONS)
        joint[:, -1] = F.one_hot(torch.from_numpy(asked), REGIONS)
        batch = replace(batch, priors=Priors(joint, joint.sum(2), joint.sum(1), torch.zeros(count, REGIONS, 4)))
    return batch, torch.from_numpy(colours[np.arange(count), asked])


def accuracy(kind: str, prior: str, seed: int, folder: Path, form: str = "additive") -> float:
    """In percent, on new images. All three priors get the same data, starting weights and updates."""
    rng = np.random.default_rng(seed)
    glove = folder / "vectors.txt"
    glove.write_text("".join(f"{w} {' '.join(map(str, rng.normal(size=16)))}\n" for w in [*QUESTION.split(), *THINGS]))
    options = {
        "task": "baseline",
        "mlm_head": "dpt_classifier",
        "head_dropout": 0.0,
        "gap": {"prior": "none" if prior == "none" else "uniform", "form": form},  # A batch's priors replace it.
        "backbone": {"type": kind, "glove": str(glove), "hidden_size": SIZE, "dropout": 0.0},
    }
    torch.manual_seed(seed)
    model = build_model(COLOURS, options, feature_size=len(THINGS) + len(COLOURS))
    training, _ = generate(TRAINING, model, rng, prior == "true")
    scored, truths = generate(SCORED, model, rng, prior == "true")
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    for _ in range(UPDATES):
        optimizer.zero_grad()
        model(training)["dpt_mlm"].backward()
        optimizer.step()
    answers = model.infer(scored, model.refiner(scored)).answers
    return 100 * (answers == truths).float().mean().item()


def main() -> None:
    print("| backbone | form |", " | ".join(PRIORS), "|")
    with TemporaryDirectory() as folder:
        for kind in ("updn", "mac", "ban"):
            for form in ("additive", "multiplicative"):
                means = [mean(accuracy(kind, p, seed, Path(folder), form) for seed in range(3)) for p in PRIORS]
                print(f"| {kind} | {form} |", " | ".join(f"{value:.1f}" for value in means), "|", flush=True)


if __name__ == "__main__":
    main()
