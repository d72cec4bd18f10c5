import re

import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from transformers import ViltForMaskedLM, ViltImageProcessorPil

from mmf_dpt import Example
from mmf_dpt.backbones.patches import PatchGrid
from mmf_dpt.backbones.prompts import PromptBuilder, batch_prompts
from mmf_dpt.errors import UserError
from tests.support.models import tiny_model
from tests.support.published import head_outputs, renamed, tiny_vilt
from tests.support.tiny import batch_images, load_backbone, random_photo
from tests.unit.test_vinvl import DECLARATIONS, QUESTIONS, read

PHOTOS = [random_photo(90, 60, 1), random_photo(41, 77, 2), random_photo(200, 31, 3)]


def theirs(model, prompts):
    """transformers' own resizing, padding and model. Returns the states of [CLS] and [MASK]."""
    pixels = ViltImageProcessorPil(size={"shortest_edge": 32}, size_divisor=8)(PHOTOS, return_tensors="pt")
    assert not pixels["pixel_mask"].all(), "the photos need padding"
    texts = batch_prompts(prompts)
    states = model.vilt(texts.ids, texts.mask.long(), **pixels).last_hidden_state
    return states[:, 0], states[range(3), texts.output_positions[:, 0]]


def test_it_matches_transformers_on_padded_photos_of_any_shape(weights):
    backbone, model = load_backbone(weights["vilt"], "vilt"), ViltForMaskedLM.from_pretrained(weights["vilt"])
    prompts, output = read(backbone, PHOTOS)
    summary, blank = theirs(model, prompts)
    heads = backbone.pretrained_heads()
    ours = output.pooled, output.states[:, 0], heads.mlm(output.states[:, 0])
    assert_close(ours, (summary, blank, model.mlm_score(blank)), atol=1e-4, rtol=0)
    assert heads.itm is None, "the hub's checkpoints have lost it"


class Callback:
    """Lightning stores such objects beside the weights."""


def as_original(state):
    tensors = renamed(
        state,
        {
            "vilt.embeddings.text_embeddings": "text_embeddings",
            "vilt.embeddings.token_type": "token_type",
            "vilt.embeddings.patch_embeddings.projection": "transformer.patch_embed.proj",
            "vilt.embeddings.position_embeddings": "transformer.pos_embed",
            "vilt.embeddings": "transformer",
            "vilt.encoder.layer": "transformer.blocks",
            "vilt.layernorm": "transformer.norm",
            "vilt.": "",
            "matcher": "itm_score.fc",
        },
    )
    inner = {
        "layernorm_before": "norm1",
        "layernorm_after": "norm2",
        "attention.output.dense": "attn.proj",
        "intermediate.dense": "mlp.fc1",
        "output.dense": "mlp.fc2",
    }
    tensors = {re.sub("|".join(inner), lambda found: inner[found[0]], key): value for key, value in tensors.items()}
    for key in [key for key in tensors if ".query." in key]:
        thirds = [tensors.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        tensors[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(thirds)
    tensors["mlm_score.bias"] = tensors.pop("mlm_score.decoder.bias")
    return {"state_dict": tensors, "callbacks": {Callback: Callback()}}


def as_mmf(state):
    """MMF has a table of modalities for the text and one for the image, and reads one row of each."""
    table = state["vilt.embeddings.token_type_embeddings.weight"]
    return renamed(
        state,
        {
            "vilt.embeddings.text_embeddings": "text_embeddings.text_embeddings",
            "vilt.embeddings": "image_embeddings.embedding",
            "vilt.pooler": "heads_dict.heads.coco.1.pooler",
            "vilt": "encoder.module",
            "mlm_score": "heads_dict.heads.coco.0.cls.predictions",
            "matcher": "heads_dict.heads.coco.1.cls.seq_relationship",
        },
    ) | {
        "text_embeddings.token_type_embeddings.weight": table * torch.tensor([[1], [0]]),
        "image_embeddings.token_type_embeddings.weight": table * torch.tensor([[0], [1]]),
    }


@pytest.mark.parametrize(("convert", "norm_eps"), [(as_original, 1e-6), (as_mmf, 1e-12)])
def test_the_other_layouts_match_too_and_have_both_heads(bert, tmp_path, convert, norm_eps):
    model = tiny_vilt(hidden_size=128, num_attention_heads=2)
    model.matcher = torch.nn.Linear(128, 2)
    torch.save(convert(model.state_dict()), tmp_path / "vilt.ckpt")
    backbone = load_backbone(tmp_path / "vilt.ckpt", "vilt", tokenizer=str(bert))
    prompts, output = read(backbone, PHOTOS)
    summary, blank = theirs(model, prompts)
    match = model.matcher(model.vilt.pooler(summary[:, None])).softmax(-1)[:, 1]
    assert_close(head_outputs(backbone, output), (model.mlm_score(blank), match), atol=2e-4, rtol=0)
    assert (backbone.bert.encoder.norm.eps, backbone.bert.embeddings.norm.eps) == (norm_eps, 1e-12)


def test_a_prompt_fits_the_40_positions(weights):
    tokenizer = load_backbone(weights["vilt"], "vilt", max_text_length=100).processor.tokenizer
    [prompt] = PromptBuilder(tokenizer, 3).declared([QUESTIONS[0] * 9], [DECLARATIONS[0]])
    assert len(prompt["ids"]) + 3 - 1 == 40


@pytest.mark.parametrize(
    ("size", "shape"),
    [((640, 480), (16, 12)), ((333, 500), (12, 18)), ((2000, 500), (19, 5)), ((5000, 10), (19, 1)), ((3, 3), (12, 12))],
)
def test_the_published_grid(size, shape):
    assert PatchGrid(384, 32).shape(*size) == shape


def test_a_photo_is_cut_upright_and_in_colour(weights, tmp_path):
    grey, exif = random_photo(48, 32).convert("L"), Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    grey.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    model = tiny_model(weights["vilt"], "vilt")
    batch = model.batch([Example(photo, "What is it?") for photo in (tmp_path / "turned.png", grey.convert("RGB"))])
    assert torch.equal(*batch.images.features)


def test_a_prior_on_a_box_goes_to_the_patches_under_it(weights):
    backbone = load_backbone(weights["vilt"], "vilt")
    images = backbone.encode_images(batch_images(backbone, [random_photo(64, 64)]))
    texts = batch_prompts(backbone.processor.encode_questions(["What is it?"]))
    shares = backbone.map_box_prior(torch.ones(1, 1), torch.tensor([[[12.0, 16, 28, 32]]]), texts, images).view(4, 4)
    assert (shares[1, :2].tolist(), shares.sum().item()) == ([0.25, 0.75], 1)


def test_other_weights_are_refused(weights):
    with pytest.raises(UserError, match="is a lxmert model; this backbone needs a vilt"):
        load_backbone(weights["lxmert"], "vilt")
    with pytest.raises(UserError, match="holds no ViLT"):
        load_backbone(weights["uniter"] / "uniter-base.pt", "vilt")
