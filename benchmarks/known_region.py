"""What a true prior is worth when examples are few: python benchmarks/known_region.py

An image is some things in random colours, and a question asks for the colour of one. A model must learn both where to
look and how to name what it sees; the true prior, on the thing's word and region, tells it the first.
"""

from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.nn import functional as F

from mmf_dpt.backbones import parse_backbone
from mmf_dpt.backbones.batching import ImageBatcher
from mmf_dpt.backbones.interface import Backbone, RegionBatch, TextBatch
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.dpt.heads import ClassifierHead
from mmf_dpt.dpt.model import Dpt
from mmf_dpt.dpt.prompts import PromptBuilder, batch_prompts
from mmf_dpt.gap.model import Gap, Priors, Refiner

THINGS, COLOURS = [f"thing{number}" for number in range(20)], [f"colour{number}" for number in range(6)]
QUESTION = "what color is the"
REGIONS, NOISE, SIZE = 8, 0.1, 32
TRAINING, SCORED, UPDATES = 96, 1000, 80
PRIORS = ("none", "uniform", "true")


def generate(
    count: int, backbone: Backbone, rng: np.random.Generator
) -> tuple[TextBatch, RegionBatch, Priors, torch.Tensor]:
    things = rng.permuted(np.tile(np.arange(len(THINGS)), (count, 1)), axis=1)[:, :REGIONS]
    colours, asked = (
        rng.integers(len(COLOURS), size=things.shape),
        (np.arange(count), rng.integers(REGIONS, size=count)),
    )
    features = np.concatenate([np.eye(len(THINGS))[things], np.eye(len(COLOURS))[colours]], axis=-1)
    features, boxes = 3 * rng.normal(features, NOISE), np.tile([0.0, 0, 1, 1], (REGIONS, 1))
    images = ImageBatcher(None, None)([Regions("", own, boxes, 1, 1) for own in features])
    prompts = PromptBuilder(backbone.tokenizer, 0).plain([f"{QUESTION} {THINGS[thing]}" for thing in things[asked]])
    joint = torch.zeros(count, len(QUESTION.split()) + 1, REGIONS)
    joint[:, -1] = F.one_hot(torch.from_numpy(asked[1]), REGIONS)
    priors = Priors(joint, joint.sum(2), joint.sum(1), images.boxes)
    return batch_prompts(prompts), images, priors, torch.from_numpy(colours[asked])


def accuracy(kind: str, prior: str, seed: int, folder: Path, form: str = "additive") -> float:
    """In percent, on new images. All three priors get the same data, starting weights and updates."""
    rng, glove = np.random.default_rng(seed), folder / "vectors.txt"
    glove.write_text("".join(f"{w} {' '.join(map(str, rng.normal(size=16)))}\n" for w in [*QUESTION.split(), *THINGS]))
    section = {"type": kind, "glove": str(glove), "hidden_size": SIZE, "dropout": 0.0}
    backbone_class, options = parse_backbone(section, "backbone")
    torch.manual_seed(seed)
    backbone = backbone_class.load(options, len(THINGS) + len(COLOURS))
    model = Dpt(backbone, COLOURS, ClassifierHead(backbone, COLOURS, ["summary"], 0.0), uses_mask=False)
    gap = Gap(backbone, form, "auto", steps=1)

    def logits(texts: TextBatch, images: RegionBatch, priors: Priors) -> torch.Tensor:
        refine = None if prior == "none" else Refiner(gap, backbone, priors if prior == "true" else None)
        return model(texts, images, refine=refine).mlm_logits

    training, scored = (generate(count, backbone, rng) for count in (TRAINING, SCORED))
    optimizer = torch.optim.Adam([*model.parameters(), *gap.parameters()], lr=3e-3)
    for _ in range(UPDATES):
        optimizer.zero_grad()
        F.cross_entropy(logits(*training[:3]), training[3]).backward()
        optimizer.step()
    return 100 * (logits(*scored[:3]).argmax(1) == scored[3]).float().mean().item()


def main() -> None:
    print("| backbone | form |", " | ".join(PRIORS), "|")
    with TemporaryDirectory() as folder:
        for kind in ("updn", "mac", "ban"):
            for form in ("additive", "multiplicative"):
                means = [mean(accuracy(kind, p, seed, Path(folder), form) for seed in range(3)) for p in PRIORS]
                print(f"| {kind} | {form} |", " | ".join(f"{value:.1f}" for value in means), "|", flush=True)


if __name__ == "__main__":
    main()
