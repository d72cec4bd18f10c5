"""A BERT and a GQA that are small enough to train in a second, made on the spot."""

import json
import shutil

import h5py
import numpy as np
import torch
from PIL import Image
from transformers import BertConfig, BertForPreTraining, BertTokenizer

from mmf_dpt.backbones import registry
from mmf_dpt.data.images.regions import Regions

WORDS = """[PAD] [UNK] [CLS] [SEP] [MASK] ? . : [ ] answer what color is the there a an it yes no mask sep
red green blue light cube ball cone fire truck ##s ##ish big on table"""
VOCABULARY = WORDS.split()
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
FEATURE_SIZE = 10
BACKBONES = ("vinvl", "uniter", "vilt", "lxmert", "updn", "mac", "ban")
RECURRENT = ("updn", "mac", "ban")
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


def backbone_section(weights, kind):
    if kind == "blip":
        return {"type": kind, "weights": str(weights), "tuned_layers": 1}
    if kind == "vlm":
        return {"type": kind, "weights": str(weights), "lora_rank": 2}
    own = {"hidden_size": 24} if kind in RECURRENT else {"attention_dropout": 0.0}
    quiet = {"notice_if_text_only": False}
    own |= {"vinvl": quiet, "uniter": quiet, "vilt": {"shorter_side": 32}, "ban": {"glimpses": 2}}.get(kind, {})
    return {"type": kind, "weights": str(weights), "dropout": 0.0, **own}


def load_backbone(weights, kind="vinvl", feature_size=FEATURE_SIZE, **changes):
    torch.manual_seed(0)
    return registry.load_backbone({**backbone_section(weights, kind), **changes}, feature_size).eval()


def random_photo(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def random_regions(count, tags=(), seed=0, image_id="image"):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(1, 100, (count, 2))], axis=1).astype(np.float32)
    return Regions(image_id, rng.normal(size=(count, FEATURE_SIZE)).astype(np.float16), boxes, 300, 200, tags)


def batch_images(backbone, images):
    return backbone.processor.batch_images(images)


def write_gqa(root):
    """Each image shows one thing in one colour, in its features, its tags and its photo. testdev has 29 questions."""
    (root / "questions").mkdir(parents=True)
    (root / "features").mkdir()
    (root / "images").mkdir()
    (root / "features/objects_vocab.txt").write_text("cube,block\nball\nfire truck\n")
    (root / "features/attributes_vocab.txt").write_text("\n".join(COLOURS) + "\n")
    for split, images in {"train": range(30), "val": range(30, 36), "testdev": range(36, 46)}.items():
        questions = {}
        for number in images:
            colour, thing, image_id = number % 3, number // 3 % 3, f"n{number}"
            _write_npz(root / f"features/{image_id}.npz", number, colour, thing)
            _write_photo(root / f"images/{image_id}.jpg", number, colour, thing)
            asked = {
                f"What color is the {THINGS[thing]}?": COLOURS[colour],
                "What is on the table?": THINGS[thing],
                "Is it red?": "no" if colour else "yes",
            }
            # "036" and "36" are two questions, as in GQA.
            for zeros, (text, answer) in enumerate(asked.items()):
                questions["0" * zeros + str(number + 1)] = {
                    "imageId": image_id,
                    "question": text,
                    "answer": answer,
                    "fullAnswer": [f"The {THINGS[thing]} is {answer}.", f"The {answer} is on the table.", "Maybe."][
                        zeros
                    ],
                    "types": {"structural": "verify" if zeros == 2 else "query", "semantic": "attr", "detailed": "x"},
                }
        if split == "testdev":
            questions.popitem()
        (root / f"questions/{split}_balanced_questions.json").write_text(json.dumps(questions))
    graphs = {f"n{number}": _scene_graph(root / f"features/n{number}.npz") for number in range(30, 36)}
    (root / "val_sceneGraphs.json").write_text(json.dumps(graphs))
    return root


def _scene_graph(path):
    """The thing is where the first region is."""
    image = np.load(path)
    x1, y1, x2, y2 = image["boxes"][0].round().astype(int).tolist()
    thing = {"name": THINGS[image["objects_id"][0]], "x": x1, "y": y1, "w": x2 - x1, "h": y2 - y1}
    return {"width": 300, "height": 200, "objects": {"1": thing}}


def _write_npz(path, seed, colour, thing):
    regions = random_regions(2 + seed % 4, seed=seed)
    features, count = regions.features / 10, len(regions.features)
    features[:, [colour, 3 + thing]] += 2
    labels = {"objects_id": np.full(count, thing), "attrs_id": np.full(count, colour)}
    np.savez(path, features=features, boxes=regions.boxes, img_w=300, img_h=200, **labels)


def _write_photo(path, seed, colour, thing):
    """The upper half tells the colour, and the lower the thing."""
    pixels = np.zeros((32 + 8 * (seed % 2), 48, 3), np.uint8)
    pixels[:16, :, colour], pixels[16:, :, thing] = 255, 128
    Image.fromarray(pixels).save(path)


def write_vqa(root, gqa):
    """The same images under COCO's names, as VQA v2 and as VQA-CP v2.

    Two of ten people call any colour red, and one any thing a cone.
    """
    (root / "features").mkdir()
    for split, theirs in {"train2014": "train", "val2014": "testdev", "test2015": "val"}.items():
        (root / split).mkdir()
        questions, annotations = [], []
        for number, record in enumerate(
            json.loads((gqa / f"questions/{theirs}_balanced_questions.json").read_text()).values()
        ):
            image, answer = int(record["imageId"][1:]), record["answer"]
            name, ids = f"COCO_{split}_{image:012}", {"image_id": image, "question_id": 1000 * image + number}
            shutil.copy(gqa / f"images/n{image}.jpg", root / f"{split}/{name}.jpg")
            shutil.copy(gqa / f"features/n{image}.npz", root / f"features/{name}.npz")
            others = ["Red."] * 2 if answer in COLOURS else ["a cone"] if answer in THINGS else []
            people = [{"answer": said} for said in [*others, *[answer] * 10][:10]]
            kinds = {"answer_type": "other" if others else "yes/no", "question_type": record["question"].split()[0]}
            questions.append({**ids, "question": record["question"]})
            annotations.append({**ids, **kinds, "multiple_choice_answer": answer, "answers": people})
        (root / f"v2_OpenEnded_mscoco_{split}_questions.json").write_text(json.dumps({"questions": questions}))
        if split != "test2015":
            (root / f"v2_mscoco_{split}_annotations.json").write_text(json.dumps({"annotations": annotations}))
        if changed := {"train2014": "train", "val2014": "test"}.get(split):
            for kind, records in {"questions": questions, "annotations": annotations}.items():
                bare = [{**record, "coco_split": split} for record in records]
                (root / f"vqacp_v2_{changed}_{kind}.json").write_text(json.dumps(bare))
    for vocabulary in gqa.glob("features/*.txt"):
        shutil.copy(vocabulary, root / "features")
    return root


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
