"""The tiny GQA as a user's folder, and tiny extractors."""

import csv
import json
import shutil

import torch
from openpyxl import Workbook
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from transformers import (
    BertConfig,
    BertModel,
    DetrConfig,
    DetrForObjectDetection,
    Dinov2Config,
    Dinov2Model,
    ResNetConfig,
    ResNetModel,
    SiglipConfig,
    SiglipModel,
    ViTConfig,
    ViTModel,
)

from mmf_dpt import UserError
from mmf_dpt.data.sheets.columns import Columns
from mmf_dpt.data.sheets.questions import QuestionReader
from tests.support import tiny

RESNET = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}


def read_records(path, layout=None, **columns):
    rows = list(QuestionReader([path], Columns.of(columns, layout)).rows(path))
    if problems := [row.problem for row in rows if row.problem]:
        raise UserError(problems[0])
    return [record for row in rows for record in row.records]


def write_workbook(path, rows, **more_sheets):
    """A cell may be a pair of a value and its number format."""
    workbook = Workbook()
    workbook.remove(workbook.active)
    for title, content in {"Sheet1": rows, **more_sheets}.items():
        sheet = workbook.create_sheet(title)
        for line, row in enumerate(content, 1):
            for column, given in enumerate(row, 1):
                cell = sheet.cell(line, column, given[0] if isinstance(given, tuple) else given)
                cell.number_format = given[1] if isinstance(given, tuple) else cell.number_format
    workbook.save(path)


def write_own_data(root, gqa):
    shutil.copytree(gqa / "images", root / "images")
    with (root / "questions.csv").open("w", newline="") as file:
        (writer := csv.writer(file)).writerow(["image", "question", "answer", "split"])
        for split, name in {"train": "train", "val": "val", "testdev": "test"}.items():
            records = json.loads((gqa / f"questions/{split}_balanced_questions.json").read_text()).values()
            writer.writerows(
                [f"{record['imageId']}.jpg", record["question"], record["answer"], name] for record in records
            )
    return root


def with_distinct_photos(root):
    """Give each photo a pixel of its own. They stay named .jpg, but are saved without loss."""
    for number, path in enumerate(sorted(root.glob("images/*"))):
        photo = Image.open(path)
        photo.putpixel((0, 0), (number, 0, 0))
        photo.save(path, "PNG")
    return root


def write_extractors(root):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "num_queries": 6, "id2label": dict(enumerate(tiny.THINGS)), "init_std": 0.5}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
    models = {
        "detr": DetrForObjectDetection(
            DetrConfig(backbone_config=ResNetConfig(**RESNET, out_features=["stage4"]), **sizes)
        ),
        "resnet": ResNetModel(ResNetConfig(**RESNET)),
        "vit": ViTModel(ViTConfig(**tiny.SIZES, image_size=32, patch_size=8, initializer_range=0.2)),
    }
    models["detr"].class_labels_classifier.bias.data[1] = 10  # Sure enough for tags.
    for name, model in models.items():
        model.save_pretrained(root / name)
        (root / name / "preprocessor_config.json").write_text(
            json.dumps({"image_mean": [0.4] * 3, "image_std": [0.2] * 3})
        )
    return {name: str(root / name) for name in models}


def write_head_encoders(root):
    """The variables that name a tiny encoder of each kind in the recipes."""
    torch.manual_seed(0)
    vision = {**tiny.SIZES, "image_size": 224, "patch_size": 56, "initializer_range": 0.2}
    Dinov2Model(Dinov2Config(**vision)).save_pretrained(root / "dinov2")
    text = {**tiny.SIZES, "vocab_size": 8, "bos_token_id": 1, "eos_token_id": 2}
    SiglipModel(SiglipConfig(vision_config=vision, text_config=text)).save_pretrained(root / "siglip")
    sentences = tiny.write_bert(root / "sentences")
    bag_of_words = BertModel(
        BertConfig.from_pretrained(sentences, num_hidden_layers=0)
    )  # Random layers blur all texts.
    with torch.no_grad():
        for table in (bag_of_words.embeddings.position_embeddings, bag_of_words.embeddings.token_type_embeddings):
            table.weight.zero_()
    bag_of_words.save_pretrained(sentences)
    return {"QUESTION_ENCODER": sentences, "DINOV2_WEIGHTS": root / "dinov2", "SIGLIP_WEIGHTS": root / "siglip"}


def write_table(path, rows, header=("image", "question", "answer")):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_photos(folder, numbers):
    """p0.png and so on, of which no two are alike."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        tiny.random_photo(16, 16, seed=number).save(folder / f"p{number}.png")


def save_again_with_a_tag(path, new_path=None):
    """The same pixels in other bytes."""
    tag = PngInfo()
    tag.add_text("Software", "another viewer")
    with Image.open(path) as photo:
        photo.copy().save(new_path or path, pnginfo=tag)
