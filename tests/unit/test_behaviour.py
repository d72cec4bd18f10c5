"""One suite for every backbone, plain, with DPT, with GAP and with both, built and trained by the real launcher."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from mmf_dpt.backbones import BACKBONES
from mmf_dpt.gap.refinement import FORMS, Gate
from mmf_dpt.plugins.datasets.fields import IMAGE_FIELDS, model_inputs
from tests.support.runs import Saved
from tests.support.trainers import batch_of, launch, learning_settings, scores

METHODS = {"plain": (False, False), "dpt": (True, False), "gap": (False, True), "both": (True, True)}
CASES = [(kind, method) for kind in BACKBONES if kind != "mmf" for method in METHODS]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, weights, gqa, grounder_run, tmp_path_factory):
    kind, (dpt, gap) = request.param[0], METHODS[request.param[1]]
    settings = learning_settings(kind, weights[kind], gqa, dpt, grounder_run if gap else None)
    folder = tmp_path_factory.mktemp("behaviour")
    return SimpleNamespace(settings=settings, folder=folder, trainer=launch(settings, folder), dpt=dpt, gap=gap)


def test_it_learns_a_tiny_task(case):
    """A model that ignores the image gets under half."""
    assert Saved(case.folder).metrics["accuracy"] >= 85


def test_it_ignores_padding(case):
    batch = batch_of(case.trainer, list(range(12)))
    assert not (batch["input_mask"].all() or batch["region_mask"].all())
    batch["region_features"][~batch["region_mask"]] = 99
    batch["input_ids"][~batch["input_mask"]] = 7
    alone = torch.cat([scores(case.trainer, batch_of(case.trainer, [row])) for row in range(12)])
    assert_close(scores(case.trainer, batch), alone, atol=1e-4, rtol=0)


def test_it_changes_with_the_image(case):
    batch, other = batch_of(case.trainer, [1]), batch_of(case.trainer, [10])  # "What is on the table?"
    assert torch.equal(batch["input_ids"], other["input_ids"])
    before = scores(case.trainer, batch)
    batch.update({field: other[field] for field in IMAGE_FIELDS.values()})
    assert (scores(case.trainer, batch) - before).abs().max() > 0.1


def test_it_reloads_to_the_same_scores(case, tmp_path):
    again = launch(case.settings, tmp_path, "run_type=test", f"checkpoint.resume_file={case.folder / 'dpt_final.pth'}")
    rows = list(range(29))
    assert torch.equal(scores(again, batch_of(again, rows)), scores(case.trainer, batch_of(case.trainer, rows)))


def test_with_the_methods_off_it_is_the_plain_model(case, tmp_path):
    """Their options may stay in the config. The backbone and the head are then all there is, read the bare way."""
    off = ["model_config.dpt.task=baseline", "model_config.dpt.gap.prior=none", "run_type=test"]
    trainer = launch(case.settings, tmp_path, *off)
    model, batch = trainer.model, batch_of(trainer, list(range(6)))
    texts, images = model_inputs(batch)
    with torch.no_grad():
        encoded = model.dpt.backbone.encode_images(images)
        reading = model.dpt.backbone.read(replace(texts, asked=texts.asked[:, :0]), encoded)
    assert torch.equal(scores(trainer, batch), model.dpt.mlm_head(reading, texts, images).softmax(1))
    assert {name.split(".")[1] for name, _ in model.named_parameters()} == {"backbone", "mlm_head"}
    assert not (batch["input_ids"] == model.dpt.backbone.tokenizer.mask_id).any()


def test_the_prior_counts_until_the_gates_shut_it_out(case, monkeypatch):
    model, batch = case.trainer.model, batch_of(case.trainer, list(range(6)))

    def with_gates_at(logit):
        monkeypatch.setattr(Gate, "forward", lambda _, image, *__: torch.full([len(image)], logit))
        return model.forward(batch)["mlm_logits"]

    with torch.no_grad():
        unrefined = model.dpt(*model_inputs(batch)).mlm_logits
        assert torch.equal(with_gates_at(0.0), unrefined) != case.gap
        assert_close(with_gates_at(1e4), unrefined, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_bf16_gives_every_weight_a_finite_gradient(case, form, monkeypatch):
    """Distributed training stalls on a weight that gets none."""
    model, batch = case.trainer.model, batch_of(case.trainer, list(range(12)))
    if case.gap:
        monkeypatch.setattr(model.gap, "mix", FORMS[form])
    with torch.autocast("cpu", torch.bfloat16):
        output = model.forward(batch)
    loss = output["mlm_logits"].square().mean() + (output["itm_logits"].mean() if case.dpt else 0)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, list(model.parameters())))
