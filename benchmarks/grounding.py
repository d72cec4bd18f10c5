"""Where BLIP looks: python -m benchmarks.grounding GQA_DIR MODEL... [--layers 6 8 10]

For the questions of GQA's val that name an object of their scene graph, it prints how often the top patch lies on such
an object. A MODEL is a run, an export or a hub name. One with GAP also gives its prior, and its refined attention.
With `--layers`, each half of the photos gets the picture of the layer that is best on the other half.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from mmf_dpt import Answerer
from mmf_dpt.answering.explanations import evidence_for
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.datasets.scene_graphs import read_objects
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.gap.priors import batch_priors
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.tower_cache import TowerCache
from mmf_dpt.scoring.grounding import lies_on, named_boxes

OF_A_LAYER = "the picture of layer"


def weights_on_patches(
    model: VqaModel, states: Regions, questions: Sequence[str], layers: Sequence[int]
) -> Iterator[tuple[str, Tensor]]:
    """By name, each question's weights on one photo's patches. The attention is the mean over its tokens."""
    pipeline = model.pipeline
    priors = None
    if pipeline.info.grounder:
        patches = [states.patches()] * len(questions)
        priors = batch_priors(pipeline.priors(pipeline.asked(questions, patches)))
        yield "the prior", priors.regions
    prompts = pipeline.encode_prompts(questions, pipeline.declare(questions))
    batch = pipeline.collate(prompts, [states], [0] * len(questions), priors).to(model.device)
    images = model.backbone.encode_images(batch.images)
    yield "its own attention", model.backbone(batch.prompts, images).attention[:, 0, 1:]
    if model.gap:
        yield "after GAP", model.backbone(batch.prompts, images, model.refiner(batch)).attention[:, 0, 1:]
    output = model.infer(batch, model.refiner(batch))
    answers = pipeline.names.decode(pipeline.names.encode(output, output.answers))
    yield "the picture", evidence_for(model, batch, answers)[:, 1:]
    for layer in layers:
        with patch.object(model.backbone, "attention_layer", layer - 1):
            yield f"{OF_A_LAYER} {layer}", evidence_for(model, batch, answers)[:, 1:]


@torch.no_grad()
def hits(source: Gqa, model: VqaModel, layers: Sequence[int]) -> dict[str, list[float]]:
    """For each way to pick a patch, whether it hit for each question. A random patch counts by its chance."""
    tower = model.pipeline.processor.tower
    if tower is None:
        raise SystemExit("The model must be a BLIP with a cached tower.")
    questions: dict[str, list[str]] = defaultdict(list)
    for row in source.questions(["val"]).arrow.to_pylist():
        questions[row["image_id"]].append(row["question"])
    graphs = read_objects(source.scene_graph_files(["val"]), set(questions))
    cache = TowerCache(tower, source.photos(), model.device)
    cache.require(graphs, source)

    found: dict[str, list[float]] = defaultdict(list)
    in_first_half = []
    for number, (image_id, objects) in enumerate(sorted(graphs.items())):
        naming = [question for question in questions[image_id] if len(named_boxes(question, objects))]
        if not naming:
            continue
        in_first_half += [number % 2 == 0] * len(naming)
        [states] = cache.read([image_id])
        boxes = states.patches().boxes / np.tile([states.width, states.height], 2)
        is_hit = np.stack([lies_on(boxes, named_boxes(question, objects)) for question in naming])
        centre = np.abs(boxes[:, :2] - 0.5).sum(1).argmin()
        found["a random patch"] += is_hit.mean(1).tolist()
        found["the centre patch"] += is_hit[:, centre].tolist()
        for name, weights in weights_on_patches(model, states, naming, layers):
            found[name] += is_hit[np.arange(len(naming)), weights.argmax(1).tolist()].tolist()
    if layers:
        by_layer = np.array([found[f"{OF_A_LAYER} {layer}"] for layer in layers])
        for half in (np.array(in_first_half), ~np.array(in_first_half)):
            best = by_layer[:, ~half].mean(1).argmax()
            print(f"  One half of the photos picks layer {layers[best]}.")
            found["the picture, in the layer that the other half picks"] += by_layer[best, half].tolist()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gqa_dir", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--layers", nargs="+", type=int, default=[])
    arguments = parser.parse_args()
    for name in arguments.models:
        print(name)
        for way, values in hits(Gqa(arguments.gqa_dir), Answerer.load(name).model, arguments.layers).items():
            print(f"  {way}: {np.mean(values):.1%} of {len(values)} questions")


if __name__ == "__main__":
    main()
