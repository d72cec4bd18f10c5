"""UpDn, MAC and BAN against their equations, written out for one question; and their word vectors."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from mmf_dpt.backbones.attention import Site
from mmf_dpt.backbones.checkpoints.glove import Glove
from mmf_dpt.backbones.prompts import PromptBuilder, batch_prompts
from mmf_dpt.errors import UserError
from mmf_dpt.gap.model import Gap, Refiner
from mmf_dpt.gap.priors import Priors
from mmf_dpt.gap.rubi import Rubi
from tests.support.tiny import batch_images, load_backbone, random_regions

GLOVE = "the 0.5 1\nred -1 2\n? 3 4\n. . . 7 8\ncube 5 6\n"


def inputs(backbone):
    texts = batch_prompts(PromptBuilder(backbone.processor.tokenizer, 0).plain(["Is the cube red?"]))
    return texts, backbone.encode_images(batch_images(backbone, [random_regions(3)]))


def parts(bert, kind):
    """The backbone, its summary, and the supplement's L, q and V."""
    model = load_backbone(bert, kind).requires_grad_(False)
    texts, images = inputs(model)
    words, half = model.lstm(model.word_embeddings(texts.ids))[0][0], model.hidden_size // 2
    x1, y1, x2, y2 = (images.boxes[0] / torch.tensor([300, 200] * 2)).T
    box = torch.stack([x1, y1, x2, y2, x2 - x1, y2 - y1, (x2 - x1) * (y2 - y1)], dim=1)
    both = (
        F.elu(model.regions.features(torch.tensor(random_regions(3).features).float())),
        F.elu(model.regions.box(box)),
    )
    regions = F.elu(model.regions.joint(torch.cat(both, dim=1)))
    return model, model(texts, images).pooled[0], words, torch.cat([words[-1, :half], words[0, half:]]), regions


def test_updn(bert):
    model, summary, _, q, regions = parts(bert, "updn")
    attention = model.score(model.region_key(regions) * model.question_key(q))[:, 0].softmax(0)
    assert_close(summary, model.region_value(attention @ regions) * model.text_value(q))


def test_mac(bert):
    model, summary, words, q, regions = parts(bert, "mac")
    memory, knowledge = model.first_memory, model.knowledge(regions)
    first_layer = torch.cat([model.combine.weight, model.combine_knowledge.weight], dim=1)
    for step in range(6):
        control = model.word_score(model.goals[step](model.question(q).tanh()) * words)[:, 0].softmax(0) @ words
        both = torch.cat([knowledge * model.recall(memory), knowledge], dim=1)
        related = model.relate(F.elu(F.linear(both, first_layer, model.combine.bias)))
        read = model.region_score(F.elu(related * control))[:, 0].softmax(0) @ regions
        memory = model.write(torch.cat([memory, read]))
    assert_close(summary, F.elu(model.output(torch.cat([memory, model.text(q)]))))


def test_ban(bert):
    model, summary, words, _, regions = parts(bert, "ban")
    pairs = model.region_key(regions)[:, None] * model.word_key(words)
    for weights, glimpse in zip(model.pair_weights, model.glimpses, strict=True):
        attention = (pairs @ weights).flatten().softmax(0)
        words = words + glimpse.output(
            attention @ (glimpse.regions(regions)[:, None] * glimpse.words(words)).flatten(0, 1)
        )
    assert_close(summary, words.sum(0))


def refined_at(model, priors, monkeypatch):
    """Each attention that GAP changed, with the gates wholly on the prior's side."""
    monkeypatch.setattr("mmf_dpt.gap.refinement.Gate.forward", lambda *_: torch.tensor([-1e4]))
    refiner, found = Refiner(Gap(model, "additive", "auto", steps=1), model, priors), {}

    def refine(site, log_attention, *rest):
        if (refined := refiner(site, log_attention, *rest)) is not log_attention:
            found[site] = refined.exp()
        return refined

    model(*inputs(model), refine)
    return found


def test_a_prior_lands_on_its_word_and_region_and_in_mac_only_at_the_first_step(bert, monkeypatch):
    joint = torch.zeros(1, 4, 3)
    joint[0, 2, 1] = 1  # "cube" is token 3 of 7.
    priors = Priors(joint, joint.sum(2), joint.sum(1), torch.zeros(1, 3, 4))
    in_mac, in_ban = (refined_at(load_backbone(bert, kind), priors, monkeypatch) for kind in ("mac", "ban"))
    assert {site: own.argmax().item() for site, own in in_mac.items()} == {Site("words"): 3, Site("regions"): 1}
    assert in_ban[Site("joint")].view(2, 3, 7)[:, 1, 3].tolist() == pytest.approx([1, 1], abs=1e-3)


def test_rubi_does_not_teach_the_question_encoder():
    logits, question = torch.randn(2, 3, requires_grad=True), torch.randn(2, 4, requires_grad=True)
    masked, own = (rubi := Rubi(4, 3))(logits, question)
    (masked.sum() + own.sum()).backward()
    assert question.grad is None
    assert_close(logits.grad, rubi.bias(question).sigmoid())


@pytest.mark.parametrize(
    "text", [GLOVE, "\ufeff" + GLOVE, GLOVE.replace("\n", " \r\n\r\n"), GLOVE.strip(), GLOVE + "the 9 9\n"]
)
def test_glove_gives_the_words_and_their_vectors(bert, tmp_path, text, capsys):
    (tmp_path / "glove.txt").write_bytes(text.encode())
    model = load_backbone(bert, "updn", glove=str(tmp_path / "glove.txt"))
    unknown, *known = model.processor.tokenizer.encode(["Is The cube red?"])[0].ids
    assert (unknown, model.word_embeddings.weight[known].tolist()) == (
        model.processor.tokenizer.unk_id,
        [[0.5, 1], [5, 6], [-1, 2], [3, 4]],
    )
    assert "GloVe" not in capsys.readouterr().err


def test_without_glove_they_are_berts_with_a_notice(bert, capsys):
    ours, theirs = (load_backbone(bert, kind).word_embeddings.weight for kind in ("updn", "vinvl"))
    assert_close(ours / ours.std(), theirs / theirs.std())
    assert "There is no GloVe file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no word vectors"),
        (b"the 1 2\nred 1\n", "line 2"),
        (b"the 1 2\nred 1 2 3\n", "line 2"),
        (b"the 1 2\nred 1 nan\n", "line 2"),
        (b"400000 300\nthe 1 2\n", "line 1"),
        (GLOVE.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_glove_file_is_named(tmp_path, content, message):
    (tmp_path / "glove.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        Glove(str(tmp_path / "glove.txt"), 100)
