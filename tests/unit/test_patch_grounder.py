"""GAP with no detector: the grounder reads the patches of an image tower."""

import shutil

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mmf_dpt import Answerer, Example, UserError, build_grounder, grounder_batch, load_model, save_model
from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.scoring.grounding import queries
from tests.support.models import gqa_examples, scores, tiny_model


@pytest.fixture(scope="module")
def examples(gqa):
    return [Example(found.image, found.question, found.answer) for found in gqa_examples(gqa, "val", photos=True)[:5]]


def patch_grounder(bert, blip, examples):
    torch.manual_seed(0)
    return build_grounder(
        examples, {"weights": str(bert), "layers": 1, "tower": {"type": "blip", "weights": str(blip)}}
    )


@pytest.mark.parametrize("kind", ["blip", "vilt"])
def test_it_needs_only_photos_and_exports_with_one_tower(weights, bert, examples, tmp_path, kind):
    blip = shutil.copytree(weights["blip"], tmp_path / "blip")
    grounder = patch_grounder(bert, blip, examples)
    assert grounder(grounder_batch(grounder, examples)).isfinite()
    model = tiny_model(blip if kind == "blip" else weights[kind], kind, grounder)
    batch = model.batch(examples)
    assert batch.priors.regions.shape == (5, 16)
    assert_close(batch.priors.regions.sum(1)[:2], torch.ones(2), atol=2e-3, rtol=0)

    save_model(model, tmp_path / "export")
    shutil.rmtree(blip)
    save_model(load_model(tmp_path / "export"), tmp_path / "again")
    shutil.rmtree(tmp_path / "export")
    again = Answerer.load(tmp_path / "again")
    asked = again.batch([example.image for example in examples], [example.question for example in examples])
    assert_close(scores(again.model, asked), scores(model, batch), atol=1e-6, rtol=0)
    assert (tmp_path / "again/grounder/tower").exists() == (kind == "vilt")


def test_blip_takes_a_prior_on_its_own_patches_as_it_is(weights, bert, examples):
    model = tiny_model(weights["blip"], "blip", patch_grounder(bert, weights["blip"], examples))
    batch = model.batch(examples)
    arguments = (batch.priors.regions, batch.priors.boxes, batch.prompts, model.backbone.encode_images(batch.images))
    assert_close(model.backbone.map_box_prior(*arguments), Backbone.map_box_prior(model.backbone, *arguments))


def test_a_patch_is_a_hit_if_it_lies_on_the_object():
    boxes = np.array([[0, 0, 0, 0], *([left, 0, left + 10, 10] for left in (0, 10, 20, 30))], np.float32)
    patches = Regions("a", np.ones((5, 2)), boxes, 40, 10).patches()
    [query] = queries(patches, {"bus": np.array([[0.2, 0, 0.95, 1]])}, max_regions=2)
    assert query.hits == {1, 2, 3}


def test_it_is_rejected_where_there_are_no_photos_or_no_tower(weights, bert, gqa, examples):
    model = tiny_model(bert, grounder=patch_grounder(bert, weights["blip"], examples))
    with pytest.raises(UserError, match="reads photos, but the backbone vinvl does not"):
        model.batch(gqa_examples(gqa, "val")[:1])
    with pytest.raises(UserError, match="vilt, which has no tower"):
        build_grounder(examples, {"weights": str(bert), "tower": {"type": "vilt", "weights": str(weights["vilt"])}})
