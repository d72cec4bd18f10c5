"""The same two images in every published format."""

import io
import json
import pickle
from base64 import b64decode, b64encode

import lmdb
import msgpack
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from mmf_dpt.data.images.features import open_features
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.errors import UserError
from mmf_dpt.files.pickles import load_plain
from tests.support.tiny import random_photo, random_regions

IMAGES = [random_regions(12, image_id="42", seed=1), random_regions(11, image_id="7", seed=2)]


def coco(image):
    return f"COCO_val2014_{int(image.image_id):012}"


def text(array, dtype=np.float32):
    return b64encode(np.asarray(array, dtype).tobytes()).decode()


def shares(image):
    corners = image.boxes / np.float32([300, 200, 300, 200])
    return np.hstack([corners, corners[:, 2:] - corners[:, :2]])


def with_boxes(image):
    return np.hstack([image.features, shares(image)])


def write_tsv(path, columns):
    path.write_text("".join("\t".join(map(str, columns(image))) + "\n" for image in IMAGES))


def write_lmdb(path, entries):
    with lmdb.open(str(path)) as database, database.begin(write=True) as writer:
        for key, value in entries.items():
            writer.put(key.encode(), value)


def mmf_record(image):
    return {"features": image.features, "bbox": image.boxes, "image_width": np.int64(300), "image_height": 200}


def uniter_record(image):
    """With three more regions, which are below UNITER's threshold."""
    real = {"features": image.features, "norm_bb": shares(image), "conf": np.ones(len(image.boxes))}
    return {name: np.concatenate([array, array[:3] * 0.1]) for name, array in real.items()}


def bottom_up(folder):
    write_tsv(folder / "val.tsv.0", lambda i: [i.image_id, 300, 200, len(i.boxes), text(i.boxes), text(i.features)])


def lxmert(folder):
    def columns(image):
        count = len(image.boxes)
        labels = [text([1] * count, np.int64), text([1] * count), text([0] * count, np.int64), text([1] * count)]
        return [coco(image), 200, 300, *labels, count, text(image.boxes), text(image.features)]

    write_tsv(folder / "obj36.tsv", columns)
    (folder / "objects_vocab.txt").write_text("cube\nball\n")
    (folder / "attributes_vocab.txt").write_text("red\n")


def vinvl_tsv(folder):
    write_tsv(folder / "features.tsv", lambda i: [i.image_id, len(i.boxes), text(with_boxes(i))])
    found = {"image_w": 300, "image_h": 200, "objects": [{"class": "ball"}]}
    write_tsv(folder / "predictions.tsv", lambda i: [i.image_id, json.dumps(found)])


def vinvl_captioning(folder):
    write_tsv(
        folder / "val.feature.tsv",
        lambda i: [i.image_id, json.dumps({"num_boxes": len(i.boxes), "features": text(with_boxes(i))})],
    )
    write_tsv(folder / "val.label.tsv", lambda i: [i.image_id, '[{"class": "ball"}]'])


def vinvl_pt(folder):
    torch.save({int(image.image_id): torch.tensor(with_boxes(image)) for image in IMAGES}, folder / "val_feats.pt")
    (folder / "val2014_qla_mrcnn.json").write_text(
        json.dumps([{"img_id": int(i.image_id), "o": "ball;"} for i in IMAGES])
    )
    (folder / "gqa_bal_qla_val_declarative.json").write_text("the ball is [MASK].\n")


def uniter_npz(folder):
    for image in IMAGES:
        np.savez(folder / f"{coco(image).lower()}.npz", **uniter_record(image))


def uniter_lmdb(folder):
    """One entry compressed, and one as msgpack-numpy writes it."""
    np.savez_compressed(compressed := io.BytesIO(), **uniter_record(IMAGES[0]))
    arrays = uniter_record(IMAGES[1]).items()
    packed = {name: {b"nd": True, b"type": a.dtype.str, b"shape": a.shape, b"data": a.tobytes()} for name, a in arrays}
    names = [f"{coco(image).lower()}.npz" for image in IMAGES]
    entries = {names[0]: compressed.getvalue(), names[1]: msgpack.packb(packed), "__keys__": json.dumps(names).encode()}
    write_lmdb(folder / "feat_th0.2_max100_min10", entries)


def mmf_npy(folder):
    """One image in two files, and one in a single file."""
    np.save(folder / f"{coco(IMAGES[0])}.npy", (info := mmf_record(IMAGES[0])).pop("features"))
    np.save(folder / f"{coco(IMAGES[0])}_info.npy", info)
    np.save(folder / f"{coco(IMAGES[1])}.npy", mmf_record(IMAGES[1]))


def mmf_vinvl(folder):
    for image in IMAGES:
        np.save(folder / f"{image.image_id}.npy", with_boxes(image))
        np.save(folder / f"{image.image_id}_info.npy", {"bbox": shares(image), "image_width": 300, "image_height": 200})


def mmf_gqa(folder):
    for image in IMAGES:
        feats, boxes = (np.pad(array, [(0, 5), (0, 0)]) for array in (image.features, image.boxes))
        record = {"feats": feats, "boxes": boxes, "width": 300, "height": 200, "n_objects": len(image.boxes)}
        np.save(folder / f"{image.image_id}.npy", record)


def mmf_lmdb(folder):
    entries = {f"val/{coco(image)}": pickle.dumps(mmf_record(image), 2 + 3 * n) for n, image in enumerate(IMAGES)}
    write_lmdb(folder / "trainval2014.lmdb", {**entries, "keys": pickle.dumps([key.encode() for key in entries])})


def store_of(*places, detector=None, photos=None):
    return open_features(places, detector, Photos(photos or {}))


@pytest.mark.parametrize(
    ("write", "detector", "tags"),
    [
        *[(write, "bottom_up", set()) for write in (bottom_up, uniter_npz, uniter_lmdb)],
        (lxmert, "bottom_up", {"ball"}),
        *[(write, "vinvl", {"ball"}) for write in (vinvl_tsv, vinvl_captioning, vinvl_pt)],
        *[(write, "mmf", set()) for write in (mmf_npy, mmf_lmdb)],
        (mmf_vinvl, "vinvl", set()),
        (mmf_gqa, "gqa_objects", set()),
    ],
)
def test_every_format_gives_the_same_regions_in_pixels(tmp_path, write, detector, tags):
    write(tmp_path)
    random_photo(300, 200).save(tmp_path / "photo.png")
    photos = {} if write is vinvl_tsv else dict.fromkeys(["42", "7"], tmp_path / "photo.png")
    store = store_of(tmp_path, photos=photos)
    for ours, image in zip(store.read(["42", "7"]), IMAGES, strict=True):
        assert_array_equal(ours.features, image.features)
        assert_allclose(ours.boxes, image.boxes, rtol=1e-5)
        assert (ours.width, ours.height, set(ours.tags), store.detector) == (300, 200, tags, detector)


def test_without_photos_a_boxs_shares_are_kept(tmp_path):
    vinvl_pt(tmp_path)
    [ours] = store_of(tmp_path / "val_feats.pt").read(["7"])
    assert_allclose(ours.boxes / ([ours.width, ours.height] * 2), shares(IMAGES[1])[:, :4], rtol=1e-5)
    assert ours.tags == ["ball"], "the files beside a named file are read too"


@pytest.mark.parametrize(
    ("name", "image", "size"), [("bottom_up_36", "150367", (640, 480)), ("lxmert_obj36", "132417", (500, 333))]
)
def test_real_rows(shared, name, image, size):
    path = shared / f"formats/{name}.tsv"
    [ours] = store_of(path).read([image])
    assert (ours.features.shape, (ours.width, ours.height)) == ((36, 2048), size)
    assert_allclose(ours.boxes.max(0)[2:], size, atol=2)
    assert_allclose(
        ours.features.ravel(),
        np.frombuffer(b64decode(path.read_text().split("\n")[0].split()[-1]), "f4"),
        atol=1e-4,
        rtol=1e-3,
    )


def test_a_tsv_as_windows_saves_it(tmp_path):
    bottom_up(tmp_path)
    path = tmp_path / "val.tsv.0"
    path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert_array_equal(store_of(path).read(["42"])[0].features, IMAGES[0].features)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s[:-20], "line 2 of"),
        (lambda s: s.replace("\t200", "", 1), "line 1 of .* has 5 columns"),
        (lambda s: "a\tb\tc\td\te\tf\n" + s, "line 1 of"),
    ],
    ids=["cut", "columns", "header"],
)
def test_a_bad_line_is_named(tmp_path, change, message):
    bottom_up(tmp_path)
    (tmp_path / "val.tsv.0").write_text(change((tmp_path / "val.tsv.0").read_text()))
    with pytest.raises(UserError, match=message):
        store_of(tmp_path)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"features": np.full((12, 10), "a")}, "not arrays of numbers"),
        ({"features": np.zeros((12, 0))}, "hold no regions"),
        ({"tags": np.arange(3)}, "not text"),
        ({"img_w": np.nan}, "the size nan x 200"),
        ({"img_w": [1, 2]}, "has the size"),
    ],
)
def test_a_field_of_another_kind_is_named(tmp_path, change, said):
    fields = {"features": IMAGES[0].features, "boxes": IMAGES[0].boxes, "img_w": 300, "img_h": 200, "tags": ["ball"]}
    np.savez(tmp_path / "42.npz", **fields | change, image_id="42", detector="mine", format_version=1)
    with pytest.raises(UserError, match=said):
        store_of(tmp_path)


def test_vinvls_tags_keep_their_words_and_what_is_amiss_is_told(tmp_path, capsys):
    vinvl_pt(tmp_path)
    (tmp_path / "val2014_qla_mrcnn.json").write_text('[{"img_id": 42, "o": "dining table;cup"}]')
    assert store_of(tmp_path).read(["42"])[0].tags == ["dining table", "cup"]
    assert "1 of the 2 images have no tags: 7" in capsys.readouterr().err
    rows = with_boxes(IMAGES[0])
    for last_two, is_told in ((rows[:, [-1, -2]], False), (rows[:, -2:] + 0.5, True)):
        torch.save({42: torch.tensor(np.hstack([rows[:, :-2], last_two]))}, tmp_path / "val_feats.pt")
        store_of(tmp_path)
        assert ("are not its box's width and height" in capsys.readouterr().err) == is_told


def test_of_overlapping_files_the_first_counts(tmp_path, capsys):
    bottom_up(tmp_path)
    lxmert(tmp_path)
    assert (store_of(tmp_path).folder / "boxes.bin").stat().st_size == 23 * 4 * 4
    np.savez(tmp_path / "7.npz", features=IMAGES[0].features, boxes=IMAGES[0].boxes, img_w=300, img_h=200)
    assert_array_equal(store_of(tmp_path).read(["7"])[0].features, IMAGES[0].features)
    assert "1 images have different features in two files" in capsys.readouterr().err


def test_formats_of_two_detectors_need_the_detectors_name(tmp_path):
    bottom_up(tmp_path)
    mmf_npy(tmp_path)
    with pytest.raises(UserError, match="format of the bottom_up detector; the images before it are in mmf's"):
        store_of(tmp_path)
    assert store_of(tmp_path, detector="mine").detector == "mine"


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["1.npy", "1.pt"])
def test_pickled_code_is_not_run(tmp_path, name):
    content = {"features": Touch(tmp_path / "touched")}
    np.save(tmp_path / name, content) if name.endswith("npy") else torch.save(content, tmp_path / name)
    with pytest.raises(UserError, match=name):
        store_of(tmp_path)
    assert not (tmp_path / "touched").exists()


def test_a_damaged_index_in_a_pickle_takes_no_memory(tmp_path):
    np.save(tmp_path / "1.npy", {"features": IMAGES[0].features})
    sound = (tmp_path / "1.npy").read_bytes()
    (tmp_path / "1.npy").write_bytes(sound[:-1] + pickle.LONG_BINPUT + (10**7).to_bytes(4, "little") + pickle.STOP)
    with pytest.raises(UserError, match=r"1\.npy: it is damaged"):
        store_of(tmp_path)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_kind_of_pickled_array_and_scalar_is_read(protocol):
    block = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    arrays = [block, block.T, block.transpose(1, 0, 2), block.astype(">f8"), np.array(["a", "çé"]), np.array([{}, 1])]
    values = [*arrays, block[:0], np.int64(7), np.float16(0.5), np.bool_(True), np.str_("é"), np.str_("")]
    for read, written in zip(load_plain(pickle.dumps(values, protocol)), values, strict=True):
        assert np.array_equal(read, written)
        assert read.dtype.newbyteorder("=") == written.dtype.newbyteorder("=")


def test_damage_on_which_numpy_would_crash_is_survived():
    short_dtype = pickle.dumps(np.arange(3.0), 3).replace(b"NNNJ", b"NJ")
    assert load_plain(short_dtype).tolist() == [0, 1, 2]
    too_few_objects = pickle.dumps(np.array([{}] * 3), 3).replace(b"K\x03\x85", b"K\xff\x85")
    with pytest.raises(pickle.UnpicklingError, match="damaged"):
        load_plain(too_few_objects)


def test_a_cut_off_database_and_a_missing_info_file_are_named(tmp_path):
    mmf_lmdb(tmp_path)
    path = tmp_path / "trainval2014.lmdb/data.mdb"
    path.write_bytes(path.read_bytes()[:-4096])
    with pytest.raises(UserError, match=r"data\.mdb"):
        store_of(path.parent)
    np.save(tmp_path / "1.npy", IMAGES[0].features)
    with pytest.raises(UserError, match=r"Cannot read .*1_info\.npy"):
        store_of(tmp_path / "1.npy")
