import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import BertForPreTraining

from mmf_dpt.backbones.prompts import PromptBuilder, batch_prompts
from mmf_dpt.errors import UserError
from mmf_dpt.modules.tensors import box_shares
from tests.support.oscar import Reference
from tests.support.published import head_outputs, renamed
from tests.support.tiny import VOCABULARY, batch_images, load_backbone, random_regions, write_bert

QUESTIONS = ["What color is the big fire truck on the table?", "Is it red?", "What is it?"]
DECLARATIONS = ["the truck is [MASK].", "[MASK]", "it is a [MASK]."]
# Fewer tags than regions, none, and more.
IMAGES = [
    random_regions(6, ["red fire truck", "table"], seed=1),
    random_regions(2, [], seed=2),
    random_regions(1, ["cubes", "ball", "light blue cone"], seed=3),
]


def read(backbone, images=IMAGES):
    prompts = PromptBuilder(backbone.processor.tokenizer, 1).declared(QUESTIONS, DECLARATIONS)
    return prompts, backbone(batch_prompts(prompts), backbone.encode_images(batch_images(backbone, images)))


def tag_segment(image):
    words = " ".join(image.tags).replace("cubes", "cube ##s").split()
    return [VOCABULARY.index(word) for word in [*words, "[SEP]"]] if words else []


@pytest.mark.parametrize(("has_norm", "match_classes"), [(True, 3), (False, 2)], ids=["vinvl", "oscar"])
def test_it_matches_the_reference(tmp_path, has_norm, match_classes):
    reference = Reference(has_norm, match_classes)
    backbone = load_backbone(reference.save(tmp_path))
    assert backbone.detector == ("vinvl" if has_norm else "bottom_up")
    prompts, reading = read(backbone)
    heads = backbone.pretrained_heads()
    for row, (prompt, image) in enumerate(zip(prompts, IMAGES, strict=True)):
        states = reference(prompt["ids"], tag_segment(image), image)
        words, matches = reference.cls(states, reference.bert.pooler(states))
        pairs = [
            (reading.pooled[row], states[0, 0]),
            (reading.states[row, 0], states[0, prompt["blank"]]),
            (heads.mlm(reading.states[row, 0]), words[0, prompt["blank"]]),
            (heads.itm(reading.pooled[row]).sigmoid(), matches.softmax(-1)[0, 0]),
        ]
        for ours, theirs in pairs:
            assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("layers", [None, 1])
def test_without_an_image_it_is_transformers_bert(bert, layers):
    backbone, theirs = load_backbone(bert, layers=layers), BertForPreTraining.from_pretrained(bert)
    prompts, reading = read(backbone, [random_regions(0)] * 3)
    output = theirs(torch.tensor([prompts[0]["ids"]]), output_hidden_states=True)
    assert_close(reading.pooled[0], output.hidden_states[layers or 2][0, 0], atol=1e-4, rtol=0)
    heads = backbone.pretrained_heads()
    assert_close(heads.mlm(output.hidden_states[2]), output.prediction_logits, atol=1e-4, rtol=0)
    assert heads.itm is None, "BERT's next-sentence head has never seen an image"


def test_box_encoding():
    encoded = box_shares(torch.tensor([[[20.0, 10, 120, 40]]]), torch.tensor([[200.0, 100]]))
    assert encoded.flatten().tolist() == pytest.approx([0.1, 0.1, 0.6, 0.4, 0.5, 0.3])


@pytest.mark.parametrize(("tags", "matter"), [("text", True), ("links", True), ("none", False)])
def test_the_tags_option(bert, tags, matter):
    backbone = load_backbone(bert, tags=tags)
    retagged = [replace(image, tags=["is"]) for image in IMAGES]
    assert torch.allclose(read(backbone)[1].pooled, read(backbone, retagged)[1].pooled, atol=1e-5) != matter


def test_tags_give_way_to_the_prompt(bert):
    backbone = load_backbone(bert, max_text_length=14)
    short, long = ([random_regions(2, ["red"] * count)] * 3 for count in (4, 60))
    # The second prompt has 9 tokens, which leaves room for 4 tags and a [SEP].
    assert_close(read(backbone, long)[1].pooled[1], read(backbone, short)[1].pooled[1])


def test_a_bare_bert_with_tensorflow_names_loads(bert, tmp_path):
    folder = write_bert(tmp_path)
    tensors = load_file(bert / "model.safetensors")
    bare = {
        key.removeprefix("bert.").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for key, value in tensors.items()
        if key.startswith("bert.")
    }
    save_file(bare, folder / "model.safetensors")
    backbone = load_backbone(folder)
    assert_close(read(backbone)[1].pooled, read(load_backbone(bert))[1].pooled)
    assert backbone.pretrained_heads().mlm is None


@pytest.fixture
def vinvl(tmp_path):
    return Reference(has_norm=True, match_classes=3).save(tmp_path)


def test_mmfs_layout_gives_the_same(tmp_path):
    reference = Reference(has_norm=True, match_classes=3, num_attention_heads=1)  # A bare file's heads are 64 wide.
    head = "vinvl.contrast_head.contrast_head"
    renames = {
        "bert.img_embedding": "vinvl.bert.img_embedding.0",
        "bert.LayerNorm": "vinvl.bert.img_embedding.1",
        "bert.pooler": f"{head}.pooler",
        "cls.seq_relationship": f"{head}.classifier.0",
        "cls.": "vinvl.mlm_head.cls.",
        "bert.": "vinvl.bert.",
    }
    torch.save({"model": renamed(reference.state_dict(), renames), "config": {}}, tmp_path / "best.ckpt")
    original = load_backbone(folder := reference.save(tmp_path / "original"))
    ours = load_backbone(tmp_path / "best.ckpt", tokenizer=str(folder))
    assert_close(head_outputs(ours, read(ours)[1]), head_outputs(original, read(original)[1]))


def test_missing_and_misshapen_weights_are_named_together(vinvl):
    tensors = torch.load(vinvl / "pytorch_model.bin")
    del tensors["bert.encoder.layer.1.output.dense.bias"], tensors["bert.LayerNorm.weight"]
    tensors["bert.img_embedding.weight"] = torch.zeros(32, 7)
    torch.save(tensors, vinvl / "pytorch_model.bin")
    with pytest.raises(UserError) as refusal:
        load_backbone(vinvl)
    assert "Missing: bert.encoder.layer.1.output.dense.bias, bert.LayerNorm.weight." in str(refusal.value)
    assert "Misshapen: bert.img_embedding.weight is [32, 7], not [32, 16]." in str(refusal.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"img_feature_dim": None}, "holds bert.img_embedding.weight"),
        ({"use_img_layernorm": 0}, "holds bert.LayerNorm.weight"),
        ({"num_hidden_layers": 1}, "holds bert.encoder.layer.1"),
        ({"img_feature_dim": 2054}, "features of size 2048, but the dataset's are 10"),
        ({"model_type": "roberta"}, "is a roberta model"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(vinvl, changes, message):
    config = {**json.loads((vinvl / "config.json").read_text()), **changes}
    (vinvl / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not None}))
    with pytest.raises(UserError, match=message):
        load_backbone(vinvl)


@pytest.mark.parametrize("name", ["config.json", "vocab.txt", "pytorch_model.bin"])
def test_a_missing_file_is_named(vinvl, name):
    (vinvl / name).unlink()
    with pytest.raises(UserError, match=f"has no .*{name}"):
        load_backbone(vinvl)


def test_a_cut_off_download_is_named(vinvl):
    (vinvl / "pytorch_model.bin").write_bytes((vinvl / "pytorch_model.bin").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"pytorch_model\.bin is damaged"):
        load_backbone(vinvl)


def test_a_mistyped_folder_is_named():
    with pytest.raises(UserError, match="'/no/such/folder' is neither a file, a folder nor"):
        load_backbone("/no/such/folder")


def test_only_text_only_weights_get_the_notice(vinvl, bert, capsys):
    load_backbone(vinvl, notice_if_text_only=True)
    assert "VinVL's weights" not in capsys.readouterr().err
    load_backbone(bert, notice_if_text_only=True)
    said = capsys.readouterr().err
    assert all(part in said for part in ("needs VinVL's weights", "gqa_vilt.yaml", "gqa_lxmert.yaml"))


def test_frozen_words_do_not_train(bert):
    trains = [load_backbone(bert, freeze_words=frozen).embed_tokens(torch.tensor(5)).requires_grad for frozen in (0, 1)]
    assert trains == [True, False]


def test_the_feature_scale_multiplies_the_features_and_not_the_boxes(bert):
    halved = [replace(image, features=image.features / 2) for image in IMAGES]
    assert_close(read(load_backbone(bert, feature_scale=0.5))[1].image, read(load_backbone(bert), halved)[1].image)
