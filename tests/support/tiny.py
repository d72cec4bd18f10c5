"""A BERT and a GQA that are small enough to train in a second, made on the spot."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import torch
from transformers import BertConfig, BertForPreTraining, BertTokenizer

from mmf_dpt.backbones.batching import ImageBatcher
from mmf_dpt.backbones.vinvl import Vinvl, VinvlOptions
from mmf_dpt.data.regions import Regions

WORDS = """[PAD] [UNK] [CLS] [SEP] [MASK] ? . : [ ] answer what color is the there a an it yes no mask sep
red green blue light cube ball cone fire truck ##s ##ish big on table"""
VOCABULARY = WORDS.split()
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
FEATURE_SIZE = 10
COLOURS = ["red", "green", "light blue"]
THINGS = ["cube", "ball", "fire truck"]


def write_vocabulary(folder):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")


def write_bert(folder):
    write_vocabulary(folder)
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(VOCABULARY), max_position_embeddings=64, initializer_range=0.2, **SIZES)
    BertForPreTraining(config).save_pretrained(folder)
    BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


def load_backbone(weights, feature_size=FEATURE_SIZE, **changes):
    torch.manual_seed(0)
    options = VinvlOptions(
        weights=str(weights),
        layers=None,
        tags="text",
        max_text_length=64,
        dropout=0.0,
        attention_dropout=0.0,
        freeze_words=False,
        feature_scale=1.0,
        notice_if_text_only=False,
    )
    return Vinvl.load(replace(options, **changes), feature_size).eval()


def random_regions(count, tags=(), seed=0, image_id="image"):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(1, 100, (count, 2))], axis=1).astype(np.float32)
    return Regions(image_id, rng.normal(size=(count, FEATURE_SIZE)).astype(np.float16), boxes, 300, 200, tags)


def batch_images(backbone, images):
    return ImageBatcher(backbone.tokenizer, max_regions=100)(images)


def write_gqa(root):
    """Each image shows one thing in one colour, in its features and its tags. testdev has 29 questions."""
    (root / "questions").mkdir(parents=True)
    (root / "features").mkdir()
    (root / "features/objects_vocab.txt").write_text("cube,block\nball\nfire truck\n")
    (root / "features/attributes_vocab.txt").write_text("\n".join(COLOURS) + "\n")
    for split, images in {"train": range(30), "val": range(30, 36), "testdev": range(36, 46)}.items():
        questions = {}
        for number in images:
            colour, thing, image_id = number % 3, number // 3 % 3, f"n{number}"
            _write_npz(root / f"features/{image_id}.npz", number, colour, thing)
            asked = {
                f"What color is the {THINGS[thing]}?": COLOURS[colour],
                "What is on the table?": THINGS[thing],
                "Is it red?": "no" if colour else "yes",
            }
            # "036" and "36" are two questions, as in GQA.
            for zeros, (text, answer) in enumerate(asked.items()):
                questions["0" * zeros + str(number + 1)] = {"imageId": image_id, "question": text, "answer": answer}
        if split == "testdev":
            questions.popitem()
        (root / f"questions/{split}_balanced_questions.json").write_text(json.dumps(questions))
    return root


def _write_npz(path, seed, colour, thing):
    regions = random_regions(2 + seed % 4, seed=seed)
    features, count = regions.features / 10, len(regions.features)
    features[:, [colour, 3 + thing]] += 2
    labels = {"objects_id": np.full(count, thing), "attrs_id": np.full(count, colour)}
    np.savez(path, features=features, boxes=regions.boxes, img_w=300, img_h=200, **labels)


def convert_to_hdf5(root):
    """Replace features/ by the official objects/: two files, each image padded to 100 regions."""
    (root / "objects").mkdir()
    paths, info = sorted(root.glob("features/*.npz")), {}
    for number, group in enumerate([paths[::2], paths[1::2]]):
        features, boxes = (np.full((len(group), 100, size), -7, np.float32) for size in (FEATURE_SIZE, 4))
        for index, path in enumerate(group):
            image = np.load(path)
            count = len(image["boxes"])
            features[index, :count], boxes[index, :count] = image["features"], image["boxes"]
            info[path.stem] = {"file": number, "idx": index, "objectsNum": count, "width": 300, "height": 200}
        with h5py.File(root / f"objects/gqa_objects_{number}.h5", "w") as file:
            file.update(features=features, bboxes=boxes)
    (root / "objects/gqa_objects_info.json").write_text(json.dumps(info))
    shutil.rmtree(root / "features")
