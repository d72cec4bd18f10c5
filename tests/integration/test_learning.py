"""Every backbone learns the tiny GQA in a plain PyTorch loop: plain, with DPT, with GAP and with both."""

import pytest
import torch

from tests.support.models import METHODS, accuracy, gqa_examples, scores, step, tiny_model
from tests.support.tiny import BACKBONES

MOST_UPDATES = 200


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", [*BACKBONES, "blip"])
def test_it_learns_from_the_image(kind, method, weights, gqa, trained_grounder):
    """A model that ignores the image gets under half."""
    dpt, gap = METHODS[method]
    backbone = {"tuned_layers": None} if kind == "blip" else None
    grounder = trained_grounder if gap else None
    model = tiny_model(weights[kind], kind, grounder, backbone, task="mlm_itm" if dpt else "baseline")
    photos = model.backbone.processor.reads_photos
    training = gqa_examples(gqa, "train", photos)
    batches = [model.batch(training[start : start + 27]) for start in (0, 27, 54)]  # Each has all nine pictures.
    test = model.batch(gqa_examples(gqa, "testdev", photos))
    optimizer = torch.optim.AdamW(model.parameter_groups(0.004), lr=0.004, fused=True)
    for update in range(1, MOST_UPDATES + 1):
        step(model, batches[update % len(batches)], optimizer)
        if update % 6 == 0 and accuracy(model, test) >= 85:
            break
    assert accuracy(model, test) >= 85
    assert test.questions[1] == test.questions[10] == "What is on the table?"
    on_one_image, on_another = scores(model, test)[[1, 10]]
    assert (on_one_image - on_another).abs().max() > 0.1
