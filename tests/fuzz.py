"""Fuzz one of our parsers of tables or features, guided by coverage. It needs the extra `fuzz`.

    python -m tests.fuzz PARSER [SECONDS]

Any error but a UserError ends it, as does an input that takes 20 seconds. That input is saved in the working folder,
and is run again if it is named in place of SECONDS.

An input's first byte picks a part of a sound sample, and the rest replaces that part: a file, a member of a zip
archive, or an entry of a database. Changes to an archive's own bytes would only fail its checksums.
"""

import json
import os
import shutil
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile, is_zipfile

import atheris

with atheris.instrument_imports(include=["mmf_dpt"]):
    from mmf_dpt import console
    from mmf_dpt.data.datasets.own_questions import read_own_questions
    from mmf_dpt.data.datasets.own_splits import Reading
    from mmf_dpt.data.images.features import open_features
    from mmf_dpt.data.images.finder import ImageFinder
    from mmf_dpt.data.images.photos import Photos
    from mmf_dpt.data.sheets.columns import Columns
    from mmf_dpt.errors import UserError

import lmdb
import numpy as np
from openpyxl import Workbook

from tests.support import tiny
from tests.unit import test_feature_files as formats
from tests.unit import test_layouts as layouts

ROWS = [
    {"image": "42.jpg", "question": "What is it?", "answers": ["red", "dark red"], "split": "train", "id": 1},
    {"image": "a/7", "question": "How many, roughly?", "answers": [{"answer": 2.5}], "split": "test", "id": "x"},
]


def write_delimited(folder):
    (folder / "q.csv").write_text(
        'Title\nimage,question,answer,split\n42.jpg,"What, it?","[\'a\', 2]",train\n7,Is it?,no,dev\n'
    )
    (folder / "q.tsv").write_text("file\tquestion\tanswers\tid\r\n42\tWhat?\tred|blue\t1\r\n7\tWho?\t[1, 2]\t2\r\n")


def write_json(folder):
    turns = [{"from": "human", "value": "<image> What?"}, {"from": "gpt", "value": "red"}]
    (folder / "list.json").write_text(json.dumps({"data": ROWS}))
    (folder / "map.json").write_text(json.dumps({"1": {"img_id": 42, "sent": "What?", "label": {"red": 0.9}}}))
    (folder / "lines.jsonl").write_text(f"{json.dumps({'image': '7', 'conversations': turns})}\n{json.dumps(ROWS[0])}")


def write_nested(folder):
    for kind, records in layouts.NESTED.items():
        (folder / f"{kind}.json").write_text(json.dumps(records).replace("p0.png", "42.jpg"))
    asked = {"role": "user", "content": "Which?\nA. red\nB. blue"}
    chat = {"image": "data:image/png;base64,AAAA", "messages": [asked, {"role": "gpt", "content": "B"}]}
    (folder / "chat.jsonl").write_text(json.dumps(chat))
    (folder / "options.csv").write_text("image,question,A,B,answer\n42,Which?,A: red,B: blue,0\n7,Who?,me,you,1\n")
    (folder / "cell.csv").write_text("image,messages\n42,\"[{'role': 'user', 'content': 'Which?'}]\"\n")


def write_workbook(folder):
    sheet = (workbook := Workbook()).active
    for row in [["image", "question", "answer"], ["42.jpg", "How much?", 0.05], [7, "Is it?", True]]:
        sheet.append(row)
    sheet["C2"].number_format = '[$€-407]#,##0.0% "cm";-0'
    workbook.save(folder / "q.xlsx")


def write_gqa_objects(folder):
    (folder / "features").mkdir()
    for image in formats.IMAGES:
        np.savez(folder / f"features/{image.image_id}.npz", features=image.features, boxes=image.boxes)
    tiny.convert_to_hdf5(folder)
    for file in list(folder.glob("objects/*")):
        file.rename(folder / file.name)
    (folder / "objects").rmdir()


def write_own_npz(folder):
    image = formats.IMAGES[0]
    labels = {"objects_id": [0] * len(image.boxes), "img_w": 300, "img_h": 200}
    np.savez(folder / "42.npz", features=image.features, boxes=image.boxes, **labels)
    (folder / "objects_vocab.txt").write_text("cube\n")


def read_table(path):
    read_own_questions({path: None}, Columns(), ImageFinder(["42", "a/7"], path.parent), Reading("none"), dict)


def read_features(path):
    shutil.rmtree(os.environ["MMF_DPT_CACHE"], ignore_errors=True)
    store = open_features([path.parents[path.name == "data.mdb"]], None, Photos({}))
    store.read(store.image_ids)


PARSERS = {
    "delimited": (read_table, [write_delimited]),
    "json": (read_table, [write_json]),
    "nested": (read_table, [write_nested]),
    "workbook": (read_table, [write_workbook]),
    "tsv": (read_features, [formats.bottom_up, formats.lxmert, formats.vinvl_tsv, formats.vinvl_captioning]),
    "pt": (read_features, [formats.vinvl_pt]),
    "npz": (read_features, [write_own_npz, formats.uniter_npz]),
    "npy": (read_features, [formats.mmf_npy, formats.mmf_vinvl, formats.mmf_gqa]),
    "lmdb": (read_features, [formats.mmf_lmdb, formats.uniter_lmdb]),
    "gqa_objects": (read_features, [write_gqa_objects]),
}


def read_parts(path):
    """A file's parts by their names. A plain file is one part."""
    if path.name == "data.mdb":
        with lmdb.open(str(path.parent)) as database, database.begin() as reader:
            return {key.decode(): value for key, value in reader.cursor()}
    if is_zipfile(path):
        with ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    return {"": path.read_bytes()}


def write_parts(path, parts):
    if path.name == "data.mdb":
        shutil.rmtree(path.parent)
        formats.write_lmdb(path.parent, parts)
    elif "" in parts:
        path.write_bytes(parts[""])
    else:
        with ZipFile(path, "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, content)


def main(parser, seconds_or_input="600"):
    read, writers = PARSERS[parser]
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as name:
        root = Path(name)
        os.environ["MMF_DPT_CACHE"] = str(root / "cache")
        (corpus := root / "corpus").mkdir()
        for write in writers:
            (root / write.__name__).mkdir()
            write(root / write.__name__)
        # HDF5 and LMDB's own files are read by their libraries alone.
        paths = [path for path in sorted(root.rglob("*.*")) if path.is_file() and not path.match("*.h5")]
        samples = {path: read_parts(path) for path in paths if path.name != "lock.mdb"}
        parts = [(path, part) for path in samples for part in samples[path] if "theme" not in part]
        for number, (path, part) in enumerate(parts):
            with console.silenced():
                read(path)
            (corpus / str(number)).write_bytes(bytes([number]) + samples[path][part])

        @atheris.instrument_func
        def try_input(content):
            path, part = parts[content[0] % len(parts) if content else 0]
            write_parts(path, {**samples[path], part: content[1:]})
            with suppress(UserError), console.silenced():
                read(path)
            write_parts(path, samples[path])

        is_input = Path(seconds_or_input).is_file()
        task = [seconds_or_input] if is_input else [str(corpus), f"-max_total_time={seconds_or_input}"]
        atheris.Setup(
            [parser, *task, "-timeout=20", "-seed=1", "-rss_limit_mb=4096", "-print_final_stats=1"], try_input
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
