import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import LxmertForPreTraining

from mmf_dpt.errors import UserError
from tests.support.published import head_outputs
from tests.support.tiny import load_backbone
from tests.unit.test_vinvl import IMAGES, read


def test_it_matches_transformers_with_both_heads(weights):
    backbone, model = (
        load_backbone(weights["lxmert"], "lxmert"),
        LxmertForPreTraining.from_pretrained(weights["lxmert"]),
    )
    prompts, reading = read(backbone)
    words, matches = head_outputs(backbone, reading)
    for row, (prompt, image) in enumerate(zip(prompts, IMAGES, strict=True)):
        features, boxes = (
            torch.tensor(part).float()[None] for part in (image.features, image.boxes / ([300, 200] * 2))
        )
        output = model(torch.tensor([prompt["ids"]]), features, boxes)
        theirs = output.prediction_logits[0, prompt["blank"]], output.cross_relationship_score.softmax(-1)[0, 1]
        assert_close((words[row], matches[row]), theirs, atol=1e-4, rtol=0)


def test_what_does_not_fit_is_named(weights, tmp_path):
    folder = shutil.copytree(weights["lxmert"], tmp_path / "lxmert")
    with pytest.raises(UserError, match="features of size 10, but the dataset's are 7"):
        load_backbone(folder, "lxmert", feature_size=7)
    tensors = load_file(weights["lxmert"] / "model.safetensors")
    del tensors["lxmert.encoder.visn_fc.box_fc.bias"]
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"Missing: lxmert\.encoder\.visn_fc\.box_fc\.bias\."):
        load_backbone(folder, "lxmert")
