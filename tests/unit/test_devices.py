"""Every part gives on a GPU what it gives on a CPU. Without a GPU, a fake one shows any tensor that stays behind."""

import shutil

import pytest
import torch

from mmf_dpt import Answerer, save_model
from mmf_dpt.declarations.t5 import T5Text, load_t5
from mmf_dpt.extraction.extractors import Extractor
from tests.support.models import gqa_examples, tiny_model
from tests.support.tiny import BACKBONES, random_photo

WAYS = [
    *((kind, True, {}) for kind in (*BACKBONES, "blip")),
    ("vinvl", False, {"mlm_head": "dpt_mlm_tags", "prompt": "dynamic", "rubi": True, "backbone": {"tags": "links"}}),
    ("vinvl", False, {"mlm_head": "dpt_mlm_pretrained", "itm_head": "dpt_itm_pretrained", "calibration": 0.5}),
    ("blip", False, {"answer_from": "both", "backbone": {"tower": "tuned", "lora_rank": 2}}),
    ("vlm", False, {"answer_from": "both", "backbone": {"tower": "cached"}}),
    ("vlm", False, {"answer_from": "free", "itm_head": "dpt_itm_pretrained"}),
]


def test_a_tensor_that_stays_behind_is_refused(gpu):
    with gpu():
        layer = torch.nn.Linear(2, 2).to("cuda")
        assert layer(torch.ones(2, device=layer.weight.device))[torch.tensor([0])].is_cuda
        with pytest.raises(RuntimeError, match="device"):
            layer(torch.ones(2))
        with pytest.raises(RuntimeError, match="device"):
            torch.ones(2)[torch.tensor([0]).cuda()]
        with pytest.raises(TypeError, match="numpy"):
            layer.weight.detach().numpy()


@pytest.mark.parametrize(("kind", "has_gap", "options"), WAYS)
def test_a_model_gives_its_losses_and_answers(gpu, weights, gqa, trained_grounder, kind, has_gap, options):
    model = tiny_model(weights[kind], kind, trained_grounder if has_gap else None, **options)
    examples = gqa_examples(gqa, "val", photos=model.backbone.processor.reads_photos)[:4]

    def results():
        batch = model.batch(examples)
        loss = sum(model(batch).values())
        loss.backward()
        pruned = model.eval().outputs(batch, prune=True)["confidence"].tolist()
        model.train()
        return [loss.item(), *pruned, *(answer.candidates[0].score for answer in model.answer(batch))]

    on_cpu = results()
    with gpu():
        assert model.to("cuda").batch(examples).prompts.ids.is_cuda
        assert results() == pytest.approx(on_cpu, abs=2e-2)


def test_an_answerer_takes_its_t5_and_its_tower_along(gpu, weights, gqa, tmp_path):
    t5 = shutil.copytree(weights["t5"], tmp_path / "t5")
    text = T5Text(str(t5))
    load_t5(str(t5), text).save_pretrained(t5)
    text.tokenizer.save_pretrained(t5)
    save_model(tiny_model(weights["blip"], "blip", declarer=str(t5)), tmp_path / "export")
    asked = (gqa / "images/n1.jpg", "What color is the cube?")
    on_cpu = Answerer.load(tmp_path / "export", "cpu")(*asked)
    with gpu():
        answerer = Answerer.load(tmp_path / "export", "cuda")
        on_gpu = answerer(*asked)
        assert answerer.model.pipeline.declarer._model.device.type == "cuda"
    assert (on_gpu.declaration, on_gpu.answer) == (on_cpu.declaration, on_cpu.answer)


@pytest.mark.parametrize("name", ["detr", "resnet", "vit"])
def test_an_extractor_gives_its_regions(gpu, extractors, name):
    def features(device):
        extractor = Extractor(extractors[name], 64, 4, device=torch.device(device))
        photo = random_photo(80, 64)
        return extractor.extract(["photo"], [photo.size], [extractor.preprocess(photo)])[0].features

    on_cpu = features("cpu")
    with gpu():
        assert features("cuda") == pytest.approx(on_cpu, abs=2e-2)
