"""The tiny GQA again, as MMF's zoo lays out VQA v2, VizWiz and GQA: imdb .npy files, an LMDB, and photos."""

import json
import pickle
import shutil

import lmdb
import numpy as np

from tests.support.tiny import COLOURS, THINGS

ANSWERS = ["<unk>", "yes", "no", *COLOURS, *THINGS]
SPLITS = {"train": "train", "val": "testdev", "test": "val"}
COCO = {"train": "train2014", "val": "val2014", "test": "test2015"}


def layout(dataset, role):
    """The imdb, the LMDB, the photos' folder, and the form of an image's name."""
    return {
        "vqa2": (
            f"vqa2/defaults/annotations/imdb_{COCO[role]}.npy",
            f"coco/defaults/features/{'test2015' if role == 'test' else 'trainval2014'}.lmdb",
            f"coco/defaults/images/{COCO[role]}",
            f"COCO_{COCO[role]}_{{image:012}}",
        ),
        "vizwiz": (
            f"vizwiz/v2019/annotations/imdb_vizwiz_{role}.npy",
            "vizwiz/v2019/features/detectron.lmdb",
            f"vizwiz/v2019/images/{role}",
            f"VizWiz_{role}_{{question:08}}",
        ),
        "gqa": (
            f"gqa/defaults/annotations/{role}_balanced_questions.npy",
            "gqa/defaults/features/gqa.lmdb",
            "gqa/defaults/images",
            "{image}",
        ),
    }[dataset]


VOCABULARIES = [
    "vqa2/defaults/extras/vocabs/answers_vqa.txt",
    "vizwiz/v2019/extras/vocabs/answers_vizwiz_7k.txt",
    "gqa/defaults/vocabs/answers_gqa.txt",
]


def write_zoo(data_dir, gqa, regions=None):
    """val has 29 questions, and test 18 without answers. In VQA and VizWiz two of ten people say an unlisted word.

    With `regions`, every image has that many, as in the real zoo.
    """
    root = data_dir / "datasets"
    for name in VOCABULARIES:
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text("\n".join(ANSWERS) + "\n")
    for dataset in ("vqa2", "vizwiz", "gqa"):
        for role, theirs in SPLITS.items():
            *places, form = layout(dataset, role)
            imdb, database, photos = (root / place for place in places)
            for folder in (imdb.parent, database, photos):
                folder.mkdir(parents=True, exist_ok=True)
            records = json.loads((gqa / f"questions/{theirs}_balanced_questions.json").read_text()).values()
            entries, features = [{"dataset_name": dataset}], {}
            for number, record in enumerate(records):
                image = int(record["imageId"][1:])
                name = form.format(image=image, question=number)
                entries.append(_entry(record, name, image, number, dataset, role))
                features[str(image) if dataset == "vqa2" else name] = _features(gqa / f"features/n{image}.npz", regions)
                shutil.copy(gqa / f"images/n{image}.jpg", photos / f"{name}.jpg")
            np.save(imdb, np.array(entries))
            _add(database, features)
            (database.parent / "objects_vocab.txt").write_text("\n".join(THINGS) + "\n")
    return data_dir


def _entry(record, name, image, number, dataset, role):
    entry = {"image_name": name, "image_id": image, "question_id": 1000 * image + number, "feature_path": f"{name}.npy"}
    entry |= {"question_str": record["question"], "question_tokens": record["question"].lower().strip("?").split()}
    others = [] if dataset == "gqa" else ["blurry"] * 2
    valid = [record["answer"]] * (10 - len(others))
    return entry if role == "test" else {**entry, "all_answers": others + valid, "valid_answers": valid}


def _features(path, count):
    image = {name: values[:count] for name, values in np.load(path).items() if values.ndim}
    chances = np.eye(1 + len(THINGS), dtype=np.float32)[image["objects_id"] + 1]
    regions = {"features": image["features"].astype(np.float32), "bbox": image["boxes"], "cls_prob": chances}
    return {
        **regions,
        "objects": image["objects_id"],
        "num_boxes": len(chances),
        "image_width": 300,
        "image_height": 200,
    }


def _add(path, features):
    with lmdb.open(str(path)) as database, database.begin(write=True) as writer:
        keys = pickle.loads(writer.get(b"keys", pickle.dumps([])))
        for key, record in features.items():
            writer.put(key.encode(), pickle.dumps(record))
        writer.put(b"keys", pickle.dumps([*keys, *(key.encode() for key in features)]))


def pool_coco(data_dir):
    """Give each of COCO's folders and databases all images, as configs pair them with splits in many ways."""
    coco = data_dir / "datasets/coco/defaults"
    for photo in list(coco.glob("images/*/*.jpg")):
        for folder in coco.glob("images/*"):
            if folder != photo.parent:
                shutil.copy(photo, folder)
    with lmdb.open(str(coco / "features/test2015.lmdb")) as database, database.begin() as reader:
        features = {key.decode(): pickle.loads(record) for key, record in reader.cursor() if key != b"keys"}
    _add(coco / "features/trainval2014.lmdb", features)
    return data_dir
