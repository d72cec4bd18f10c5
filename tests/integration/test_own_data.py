"""From photos and a table to a model and its report, by the documented commands."""

import json
import os
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from openpyxl import load_workbook
from PIL import Image

from mmf_dpt import Answerer, UserError
from mmf_dpt.answering.explanations import explain, highlight
from mmf_dpt.cli import ask
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.report.statistics import compare
from tests.support.own_data import write_own_data, write_workbook
from tests.support.runs import Saved, mmf_dpt, run_here

MARKUP = """<script>document.title='run'</script> & $x^{$ "so"?"""
ROOT = Path(__file__).parents[2]
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


def follow(page, heading, folder, small):
    """Run the commands under a heading of the manual in `folder`, each with the arguments that `small` adds."""
    lines = re.search(rf"## {heading}.*?```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1].splitlines()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for words in (shlex.split(line, comments=True) for line in lines):
            if "=" in words[0]:
                patch.setenv(*words.pop(0).split("="))
            if words[0] == "mmf_run":
                run_here(words[1:] + small["mmf_run"])
            else:
                mmf_dpt(*words[1:], *small.get(words[1], ()))


@pytest.fixture(scope="module")
def place(gqa, bert, extractors, tmp_path_factory):
    """Where the manual's commands have run, with tiny models in place of the hub's."""
    folder = tmp_path_factory.mktemp("own")
    with (write_own_data(folder / "data", gqa) / "questions.csv").open("a") as file:
        file.write('n45.jpg,"{}",<b>red</b>,test\n'.format(MARKUP.replace('"', '""')))
    shutil.copy(gqa / "images/n37.jpg", folder / "photo.jpg")
    small = {"mmf_run": [f"model_config.dpt.backbone.{option}" for option in (f"weights={bert}", "layers=2")]}
    small["mmf_run"] += ["training.max_epochs=40", "optimizer.params.lr=3e-3", "training.evaluation_interval=40"]
    small["mmf_run"] += ["training.precision=fp32", "model_config.dpt.backbone.feature_scale=1"]
    small["extract"] = ["--model", extractors["vit"], "--size", "32"]
    follow("docs/own_data.md", "A small model on features", folder, small)
    return folder


def test_the_readmes_commands_tune_blip_answer_and_train_on(gqa, weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ask.__globals__, "DEFAULT_MODEL", str(weights["blip"]))
    photos = Path(shutil.copytree(gqa / "images", "data/images"))
    shutil.copy(photos / "n37.jpg", "photo.jpg")
    rows = [[f"n{number % 40}.jpg", f"Is thing {number} red?", "yes" if number % 3 else "no"] for number in range(200)]
    write_workbook("data/questions.xlsx", [["Image", "Question", "Answer"], *rows])
    write_workbook("new.xlsx", [["Photo", "Question"], ["n41.jpg", "Is it red?"], ["n42.jpg", "What is on the table?"]])
    small = [f"model_config.dpt.backbone.{option}" for option in (f"weights={weights['blip']}", "image_size=32")]
    small = {"mmf_run": [*small, "training.max_updates=2"], "report": ["--examples", 2]}
    assert "Answer: " in mmf_dpt("ask", "photo.jpg", "What is on the table?")
    follow("README.md", "Your own photos", tmp_path, small)
    header, *answered = load_workbook("answers.xlsx").active.values
    assert (header[:4], len(answered)) == (("Photo", "Question", "prediction", "confidence"), 2)

    rows += [[f"n{number}.jpg", "What color is the cube?", "green"] for number in range(40, 45)]
    write_workbook("data/questions.xlsx", [["Image", "Question", "Answer"], *rows])
    follow("README.md", "More rows and new answers", tmp_path, small)
    assert Answerer.load("save2").model.answers == ["yes", "no", "green"]
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1])
    answers = [Answerer.load(model)("photo.jpg", "Is it red?") for model in ("save/export", "save")]
    of_export, of_run = ({each.answer: each.score for each in answer.candidates} for answer in answers)
    assert of_export == pytest.approx(of_run, abs=1e-6)
    assert Image.open("why.png").width > 1000
    assert "data:image" in Path("report.html").read_text()


def test_it_learns_from_the_photos_and_a_photo_gets_the_answer_of_its_features(place):
    saved, answerer = Saved(place / "save"), Answerer.load(place / "save/export")
    assert (saved.metrics["questions"], saved.metrics["accuracy"] > 70) == (30, True)
    questions = ["What color is the cube?", "What is on the table?", "Is it red?"]
    answers = [answer.answer for answer in answerer(place / "photo.jpg", questions)]
    assert answers == [entry["answer"] for entry in saved.predictions[3:6]]
    assert Image.open(place / "why.png").width > 1000


def test_a_run_finds_its_data_from_any_folder(place):
    assert Answerer.load(place / "save")("n37", "Is it red?") == Answerer.load(place / "save")(
        place / "photo.jpg", "Is it red?"
    )


def test_without_features_it_says_how_to_make_them(gqa, tmp_path):
    data = f"dataset_config.dpt_custom.data_dir={write_own_data(tmp_path, gqa)}"
    with pytest.raises(UserError, match=r"^There are no features in .* mmf-dpt extract \S+/images \S+/features$"):
        run_here(["config=projects/dpt/custom.yaml", data])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture(scope="module")
def report(place, bert, grounder_config):
    """Of that run, and of UpDn with GAP."""
    model = ["task=baseline", "backbone.type=updn", f"backbone.weights={bert}", "backbone.hidden_size=8"]
    model += ["gap.prior=grounder", f"gap.grounder={grounder_config}"]
    options = [f"dataset_config.dpt_custom.data_dir={place / 'data'}", f"env.save_dir={place / '<gap>'}"]
    options += ["model=dpt", "dataset=dpt_custom", "training.max_updates=2", "training.num_workers=0"]
    run_here([*options, *(f"model_config.dpt.{option}" for option in model)])
    mmf_dpt("report", place / "save", place / "<gap>", "--examples", 30, "--by", "answer", "-o", place / "both.html")
    return place / "both.html"


def check_page(page, place):
    runs = [Saved(place / name).metrics["accuracy"] for name in ("save", "<gap>")]
    wanted = [*(f"{accuracy:.2f}" for accuracy in runs), f"{runs[1] - runs[0]:+.1f}", "By length in words"]
    wanted += [MARKUP, "<b>red</b>", "<gap>", "the cube is [MASK].", "Before reranking", "After reranking", "the cube"]
    wanted += ["The commonest confusions", "cannot give that answer", "calibration error", "By answer"]
    assert [text for text in wanted if text not in page.texts] == []
    pictures = [attributes for tag, attributes in page.tags if tag == "img"]
    shown = {
        "Training loss",
        "Validation accuracy",
        "[CLS] attention",
        "[MASK] attention",
        "GAP's prior",
        "Attention after GAP",
    }
    assert shown <= {picture["alt"] for picture in pictures}
    assert all(picture["src"].startswith("data:") for picture in pictures)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "gap"}


def test_the_report_holds_the_figures_the_pictures_and_users_text_as_text(report, place):
    check_page(Page(report.read_text(encoding="utf-8")), place)


@pytest.mark.skipif(not BROWSER, reason="There is no Chromium.")
def test_a_browser_sees_the_same(report, place, tmp_path):
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += [
        "disable-component-update",
        "host-resolver-rules=MAP * ~NOTFOUND",
        f"user-data-dir={tmp_path}",
        "dump-dom",
    ]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    arguments = [BROWSER, *(f"--{flag}" for flag in flags), report.as_uri()]
    dom = subprocess.run(arguments, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    check_page(Page(dom), place)
    assert "<title>save, &lt;gap&gt;</title>" in dom


def test_a_report_on_gqa_has_its_question_types_and_a_run_without_weights(trained, tmp_path):
    (folder := shutil.copytree(trained.folder, tmp_path / "run")).joinpath("dpt_final.pth").unlink()
    mmf_dpt("report", folder, "-o", tmp_path / "report.html")
    assert {"By structural type", "verify", "query"} <= {*Page((tmp_path / "report.html").read_text()).texts}
    with pytest.raises(UserError, match="is no run that scored"):
        mmf_dpt("report", tmp_path)


def test_a_gain_on_every_image_is_sure_however_much_the_images_differ():
    images, first = [str(number // 4) for number in range(160)], np.tile([0, 0, 0, 0, 1, 1, 1, 0.0], 20)
    [_, cell] = compare("all", np.stack([first, np.maximum(first, np.tile([0, 0, 0, 1], 40))]), images).cells
    assert (cell.gain, cell.gain_interval[0] > 10, cell.interval[1] - cell.interval[0] > 20) == (25, True, True)


def test_a_picture_is_bright_where_the_weight_is():
    boxes = np.array([[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5]])
    picture = highlight(Image.new("RGB", (40, 20), "white"), boxes, np.array([0.25, 0.75]))
    assert [picture.getpixel(point)[0] for point in ((10, 5), (30, 5), (30, 15))] == [127, 255, 63]
    assert picture.getpixel((39, 5)) == (255, 59, 48)


def test_gap_changes_the_picture(report, place):
    pictures = explain(Answerer.load(place / "<gap>"), place / "photo.jpg", "What color is the cube?").pictures
    assert pictures["Attention before GAP"] != pictures["Attention after GAP"] == pictures["[CLS] attention"]


def test_tensorboard_gets_the_loss_and_the_validation_score(run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = ["training.max_updates=2", "training.log_interval=1", "dataset_config.dpt_gqa.held_out=0.25"]
    folder = run("training.tensorboard=true", *options).folder
    events = EventAccumulator(str(next(folder.rglob("events.out.*")))).Reload()
    assert {"train/total_loss", "val/dpt_gqa/dpt_accuracy"} <= {*events.Tags()["scalars"]}
    points = [json.loads(line) for line in (folder / "curves.jsonl").read_text().splitlines()]
    assert events.Scalars("val/dpt_gqa/dpt_accuracy")[-1].value == pytest.approx(points[-1]["dpt_accuracy"])


def test_a_photo_that_changed_since_extract_is_named(place, tmp_path):
    data = shutil.copytree(place / "data", tmp_path / "data")
    Custom(data).require(["train"], "regions")
    shutil.copy(data / "images/n1.jpg", data / "images/n2.jpg")
    with pytest.raises(UserError, match=r"changed since their features were made: \S*images/n2\.jpg\. Run"):
        Custom(data).require(["train"], "regions")
