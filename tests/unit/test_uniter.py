import pytest
import torch
from torch.testing import assert_close

from mmf_dpt.errors import UserError
from tests.support.published import head_outputs, renamed
from tests.support.tiny import load_backbone
from tests.support.uniter import CASED_VOCABULARY, Reference
from tests.unit.test_vinvl import IMAGES, read

TO_MMF = {
    "uniter.embeddings": "uniter.uniter.text_embeddings",
    "uniter.img_embeddings.LayerNorm": "uniter.uniter.img_embeddings.final_layer_norm",
    "uniter.pooler": "uniter.heads.itm.pooler",
    "uniter.": "uniter.uniter.",
    "cls.": "uniter.heads.mlm.cls.",
    "itm_output": "uniter.heads.itm.cls.seq_relationship",
}


@pytest.fixture
def load(weights, tmp_path):
    def from_tensors(tensors, **changes):
        torch.save(tensors, tmp_path / "weights.pt")
        return load_backbone(tmp_path / "weights.pt", "uniter", **{"tokenizer": str(weights["uniter"]), **changes})

    return from_tensors


@pytest.mark.parametrize("layout", ["folder", "original", "tensorflow names", "mmf"])
def test_it_matches_the_reference(weights, load, layout):
    reference, folder = Reference(), weights["uniter"]
    state = reference.state_dict()
    unused = {"uniter.uniter.pooler.dense.weight": torch.zeros(128, 128)}
    backbone = {
        "folder": lambda: load_backbone(folder, "uniter"),
        "original": lambda: load_backbone(folder / "uniter-base.pt", "uniter", tokenizer=str(folder)),
        "tensorflow names": lambda: load({key.replace("Norm.weight", "Norm.gamma"): state[key] for key in state}),
        "mmf": lambda: load({"model": {**unused, **renamed(state, TO_MMF)}}),
    }[layout]()
    prompts, output = read(backbone)
    words, matches = head_outputs(backbone, output)
    for row, (prompt, image) in enumerate(zip(prompts, IMAGES, strict=True)):
        states = reference(prompt["ids"], image)
        blank, match = states[0, prompt["blank"]], reference.itm_output(reference.uniter.pooler(states)).softmax(-1)
        theirs = states[0, 0], blank, reference.cls(blank), match[0, 1]
        assert_close((output.pooled[row], output.states[row, 0], words[row], matches[row]), theirs, atol=1e-4, rtol=0)


def test_the_tokenizer_keeps_case(weights):
    [pieces] = load_backbone(weights["uniter"], "uniter").processor.tokenizer.encode(["What what"])
    assert [CASED_VOCABULARY[index] for index in pieces.ids] == ["What", "what"]


def test_another_tokenizer_is_refused(load, bert):
    with pytest.raises(UserError, match=r"has 37 tokens, but .* has 40"):
        load(Reference().state_dict(), tokenizer=str(bert))


def test_a_fine_tuned_checkpoint_has_no_heads(load):
    heads = load({key: value for key, value in Reference().state_dict().items() if "uniter" in key}).pretrained_heads()
    assert (heads.mlm, heads.itm) == (None, None)


def test_what_does_not_fit_is_named(load, weights):
    state = Reference().state_dict()
    with pytest.raises(UserError, match="features of size 10, but the dataset's are 2048"):
        load(state, feature_size=2048)
    with pytest.raises(UserError, match="VinVL's or Oscar's weights"):
        load_backbone(weights["vinvl"], "uniter")
    with pytest.raises(UserError, match="UNITER's weights"):
        load_backbone(weights["uniter"], "vinvl")
    del state["uniter.img_embeddings.pos_layer_norm.bias"]
    with pytest.raises(UserError, match=r"Missing: uniter\.img_embeddings\.pos_layer_norm\.bias\.$"):
        load(state)


def test_it_starts_from_a_plain_bert_with_a_notice(bert, capsys):
    assert load_backbone(bert, "uniter", notice_if_text_only=True).detector is None
    assert "needs UNITER's weights" in capsys.readouterr().err
