"""`export --format transformers`, model cards, and exports on the hub."""

import json
import re
import shutil

import pytest
import torch
from huggingface_hub import ModelCard

from mmf_dpt import Answerer, UserError, load_model
from tests.support.chat_models import write_chat_model
from tests.support.hub import COMMIT, mock_hub
from tests.support.own_data import read_table
from tests.support.runs import forked, mmf_dpt

TUNED_ALONE = [f"model_config.dpt.{each}" for each in ("combiner=sum", "fitted_head=null", "answer_from=free")]
TUNED_ALONE += ["model_config.dpt.task=baseline", "optimizer.params.lr=0.01", "dataset_config.dpt_custom.max_scored=6"]
TUNED_ALONE += ["training.max_updates=6", "training.validate=false"]
WITHOUT_THIS_PACKAGE = "import sys\nsys.modules['mmf_dpt'] = None\n"


def lines_of(folder):
    [lines] = re.findall(r"```python\n(.*?)\n```", (folder / "README.md").read_text(), re.DOTALL)
    return lines.replace('"path/to/this/folder"', repr(str(folder)))


def assert_the_cards_lines_give_what_was_scored(saved, folder, data, **environment):
    scored = read_table(saved.folder / "transformers_scored.csv")
    asked = [(str(data / f"images/{row['image']}.jpg"), row["question"]) for row in scored]
    more = f"\nimport json\nprint(json.dumps([vqa.answer(*each) for each in {asked!r}]))"
    (saved.folder / "card.py").write_text(WITHOUT_THIS_PACKAGE + lines_of(folder) + more)
    shutil.copy(data / "images/n1.jpg", saved.folder / "photo.jpg")
    result = forked("python", saved.folder / "card.py", cwd=saved.folder, **environment)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == [row["answer"] for row in scored]


def assert_answers_as_the_run(saved):
    """Where the run has only the tuned decoder."""
    plain = {row["id"]: row["answer"].lower() for row in read_table(saved.folder / "transformers_scored.csv")}
    assert plain == {row["id"]: row["answer"].lower() for row in saved.scored}


def assert_tells_nothing_private(folder, tmp_path):
    for file in folder.rglob("*"):
        if file.is_file() and file.suffix in (".md", ".json", ".jinja"):
            assert str(tmp_path.parent) not in file.read_text(), file
    assert not re.search(r"cube|n\d+\.jpg", (folder / "README.md").read_text())


@pytest.mark.parametrize("backbone", [[], ["lora_rank=0", "tower=tuned", "image_size=48"]])
def test_a_tuned_blip_answers_with_transformers_alone(tune, data, tmp_path, backbone):
    saved = tune("run", *TUNED_ALONE, *(f"model_config.dpt.backbone.{each}" for each in backbone))
    said = mmf_dpt("export", saved.folder, "--format", "transformers")
    accuracy = f"{saved.metrics['accuracy']:.1f}%"
    assert f"This folder gets {accuracy} of 6 held-out questions right.\nThe whole run gets {accuracy} of those" in said
    folder = saved.folder / "transformers"
    assert said.splitlines()[0] in (folder / "README.md").read_text()
    assert_answers_as_the_run(saved)
    assert_tells_nothing_private(folder, tmp_path)
    assert_the_cards_lines_give_what_was_scored(saved, folder, data)

    asked = (data / "images/n1.jpg", "What color is the cube?")
    ours, again = (Answerer.load(each, precision="fp32")(*asked).candidates[0] for each in (saved.folder, folder))
    assert (again.answer, again.mlm) == (ours.answer, pytest.approx(ours.mlm, abs=2e-2))


@pytest.mark.parametrize("family", ["smolvlm", "qwen3"])
def test_a_chat_model_on_local_weights_is_merged(run, vlm_config, data, tmp_path, family):
    shutil.rmtree(tmp_path / "chat")
    write_chat_model(tmp_path / "chat", family)
    saved = run(*TUNED_ALONE, "model_config.dpt.backbone.tower=frozen", config=vlm_config)
    mmf_dpt("export", saved.folder, tmp_path / "merged", "--format", "transformers")
    shutil.rmtree(tmp_path / "chat")
    assert_answers_as_the_run(saved)
    assert_tells_nothing_private(tmp_path / "merged", tmp_path)
    assert_the_cards_lines_give_what_was_scored(saved, tmp_path / "merged", data)


def test_a_chat_model_on_the_hubs_weights_is_an_adapter_with_their_licence(run, vlm_config, data, tmp_path):
    (tmp_path / "chat/README.md").write_text("---\nlicense: apache-2.0\n---\nA model.")
    with mock_hub(tmp_path / "hub", {"lab/chat": tmp_path / "chat"}):
        saved = run(*TUNED_ALONE, "model_config.dpt.backbone.weights=lab/chat", config=vlm_config)
        for name, options in {"merged": ["--merge"], "adapter": []}.items():
            mmf_dpt("export", saved.folder, tmp_path / name, "--format", "transformers", *options)
            assert_answers_as_the_run(saved)
            assert_tells_nothing_private(tmp_path / name, tmp_path)
            card = ModelCard.load(tmp_path / name / "README.md").data
            assert (card.base_model, card.license) == ("lab/chat", "apache-2.0")
    assert [file.name for file in tmp_path.glob("adapter/*.safetensors")] == ["adapter_model.safetensors"]
    assert json.loads((tmp_path / "adapter/adapter_config.json").read_text())["revision"] == COMMIT
    assert not (tmp_path / "merged/adapter_config.json").exists()


@pytest.mark.parametrize("options", [["training.max_updates=0"], [*TUNED_ALONE, "optimizer.params.lr=0"]])
def test_an_untuned_backbone_is_refused_and_nothing_is_written(tune, data, options):
    saved = tune("run", *options, "dataset_config.dpt_custom.max_scored=3")
    with pytest.raises(UserError, match=r"No weight of the backbone was trained.*ordinary export"):
        mmf_dpt("export", saved.folder, "--format", "transformers")
    assert not list(saved.folder.glob("*transformers*")) + list(saved.folder.glob(".export*"))


def test_other_backbones_and_idle_options_are_refused(trained, tmp_path):
    with pytest.raises(UserError, match="is for BLIP with its decoder, and for chat models"):
        mmf_dpt("export", trained.folder, tmp_path / "out", "--format", "transformers")
    with pytest.raises(UserError, match="are for --format transformers"):
        mmf_dpt("export", trained.folder, tmp_path / "out", "--merge")


def test_an_exports_card_has_the_verdict_and_its_lines_load_it_from_the_hub_too(
    tune, data, tmp_path, monkeypatch, capsys
):
    saved = tune("run", "dataset_config.dpt_custom.max_scored=6")
    mmf_dpt("export", saved.folder, export := tmp_path / "export")
    card = (export / "README.md").read_text()
    assert [line for line in saved.metrics["verdict"] if line not in card] == []
    assert re.search(r"\d+ different questions on \d+ photos", card)
    assert_tells_nothing_private(export, tmp_path)

    monkeypatch.chdir(tmp_path)
    shutil.copy(data / "images/n1.jpg", "photo.jpg")
    expected = Answerer.load(saved.folder)("photo.jpg", "What is this?")
    (export / "README.md").write_text(f"{card}\nIts owner may add to it.")
    exec(lines_of(export))
    assert capsys.readouterr().out.splitlines()[-1] == expected.answer
    (export / "other.bin").write_bytes(b"not of the export")
    with mock_hub(tmp_path / "hub", {"lab/tuned": export}):
        assert Answerer.load("lab/tuned")("photo.jpg", "What is this?").answer == expected.answer
        assert torch.equal(*(load_model(each).dpt.answer_ids for each in ("lab/tuned", export)))
    assert not list(tmp_path.glob("hub/**/other.bin"))

    mmf_dpt("export", saved.folder / "current.ckpt", tmp_path / "last")
    assert "No score of these weights was recorded" in (tmp_path / "last/README.md").read_text()
