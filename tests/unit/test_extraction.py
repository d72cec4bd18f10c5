"""`mmf-dpt extract`."""

import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import DetrForObjectDetection

from mmf_dpt import Answerer, build_model, load_model, save_model
from mmf_dpt.data.images.features import open_features
from mmf_dpt.data.images.photos import Photos, open_photo, to_upright_rgb
from mmf_dpt.errors import UserError
from mmf_dpt.extraction.extractors import Extractor
from mmf_dpt.extraction.folders import extract_folder
from tests.support import tiny
from tests.support.tiny import THINGS, random_photo


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "images" / "more").mkdir(parents=True)
    for seed, (name, size) in enumerate({"a": (96, 64), "b": (99, 66), "more/a": (40, 90)}.items()):
        random_photo(*size, seed).save(folder.parent / f"{name}.png")
    return folder.parent


def extracted(photos, extractor, name="features", batch_size=4):
    extract_folder(photos, photos.parent / name, extractor, batch_size)
    store = open_features([photos.parent / name], None, Photos({}))
    return {image.image_id: image for image in store.read(store.image_ids)}


def test_a_detectors_objects_are_those_of_transformers_surest_first(photos, extractors):
    image = extracted(photos, Extractor.of(extractors["detr"], 64, 4))["a"]
    pixels = (torch.from_numpy(np.array(Image.open(photos / "a.png"))).permute(2, 0, 1) / 255 - 0.4) / 0.2
    with torch.no_grad():
        output = DetrForObjectDetection.from_pretrained(extractors["detr"])(pixels[None])
    chances = output.logits[0].softmax(1)[:, :3]
    order = chances.amax(1).argsort(descending=True)[:4]
    assert_close(torch.tensor(np.array(image.features)), output.last_hidden_state[0, order].half())
    x, y, width, height = output.pred_boxes[0, order[0]].tolist()
    corners = np.clip([x - width / 2, y - height / 2, x + width / 2, y + height / 2], 0, 1) * [96, 64, 96, 64]
    assert image.boxes[0] == pytest.approx(corners, abs=1e-3)
    assert image.tags == [THINGS[row.argmax()] for row in chances[order] if row.max() >= 0.5] != []


@pytest.mark.parametrize(("kind", "regions"), [("detr", 5), ("resnet", 4), ("vit", 4)])
def test_a_photos_features_do_not_depend_on_its_batch(photos, extractors, kind, regions):
    extractor = Extractor.of(extractors[kind], 64, 5)
    together, alone = extracted(photos, extractor), extracted(photos, extractor, "alone", 1)
    assert {name: len(image.boxes) for name, image in together.items()} == dict.fromkeys(["a", "b", "more/a"], regions)
    for name, image in together.items():
        np.testing.assert_allclose(image.features, alone[name].features, atol=2e-3, rtol=2e-3)
    assert Extractor.from_name(together["a"].detector) == extractor
    if kind != "detr":
        assert together["more/a"].boxes[1].tolist() == [20, 0, 40, 45]


def test_a_photo_is_read_as_a_viewer_shows_it(tmp_path):
    colour, exif = random_photo(6, 4), Image.Exif()
    exif[274] = 6
    colour.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    (grey := colour.convert("L")).save(tmp_path / "grey.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.new("RGBA", (6, 4)).save(tmp_path / "clear.png")
    Image.new("P", (6, 4)).save(tmp_path / "clear.gif", transparency=0)
    white = Image.new("RGB", (6, 4), "white")
    shown = {"turned.png": colour, "grey.png": grey, "deep.png": grey, "clear.png": white, "clear.gif": white}
    for name, expected in shown.items():
        with open_photo(tmp_path / name) as photo:
            assert np.array_equal(to_upright_rgb(photo), expected.convert("RGB")), name


def test_it_goes_on_redoes_what_changed_and_names_what_it_cannot_read(photos, extractors, capsys, monkeypatch):
    extractor, features = Extractor.of(extractors["vit"], 32), photos.parent / "features"
    before = extracted(photos, extractor)
    random_photo(96, 64, seed=9).save(photos / "a.png")
    (features / "b.npz").write_bytes(b"PK\3\4")
    for name in ("broken.jpg", "notes.txt", "._a.png"):
        (photos / name).write_text("x")
    random_photo(200, 100).save(photos / "vast.png")
    monkeypatch.setattr("mmf_dpt.limits.IMAGE_PIXELS", 10_000)
    with pytest.raises(UserError, match=r"2 photos have no features.*broken\.jpg") as error:
        extract_folder(photos, features, extractor, 4)
    assert "vast.png has 20,000 pixels, and the limit is 10,000" in str(error.value)
    assert re.search(r"not read as photos: notes.txt\.\nExtracted 2 photos .*; 1 were there", capsys.readouterr().err)
    after = open_features([features], None, Photos({})).read(["a", "b"])
    assert [np.allclose(image.features, before[image.image_id].features, atol=1e-2) for image in after] == [False, True]


def test_another_extractors_files_are_neither_replaced_nor_joined(photos, extractors):
    extracted(photos, Extractor.of(extractors["vit"], 32))
    with pytest.raises(UserError, match=r"was made by .*--size 32 .*, and not by .*--size 64"):
        extracted(photos, Extractor.of(extractors["vit"], 64))


def test_two_photos_of_one_name_are_refused(photos):
    shutil.copy(photos / "a.png", photos / "a.jpg")
    with pytest.raises(UserError, match="would both be the image 'a'"):
        Photos.under(photos)


def test_a_model_that_is_no_extractor_or_is_not_whole_is_refused(photos, extractors, bert, tmp_path):
    with pytest.raises(UserError, match="neither a DETR nor an image model"):
        Extractor.of(str(bert))._network  # noqa: B018
    folder = shutil.copytree(extractors["detr"], tmp_path / "detr")
    tensors = {key: value for key, value in load_file(folder / "model.safetensors").items() if "bbox" not in key}
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(UserError, match="lacks the weights bbox_predictor"):
        extracted(photos, Extractor.of(str(folder), 64))


def test_a_newer_format_is_refused(photos, extractors):
    extracted(photos, Extractor.of(extractors["vit"], 32))
    path = photos.parent / "features/a.npz"
    np.savez(path, **{**np.load(path), "format_version": 2})
    with pytest.raises(UserError, match="needs a newer mmf-dpt"):
        open_features([path], None, Photos({}))


def test_the_published_detrs_resnet_keys_all_have_a_place():
    """Its checkpoint has timm's names, which are torchvision's."""
    from transformers import ResNetConfig, ResNetModel

    from mmf_dpt.extraction.models import DEPTHS, resnet_key

    blocks = [f"layer{stage}.{block}" for stage, depth in enumerate(DEPTHS["resnet50"], 1) for block in range(depth)]
    names = ["conv1", "bn1", *(f"{block}.{part}{at}" for block in blocks for part in ("conv", "bn") for at in "123")]
    names += [f"layer{stage}.0.downsample.{at}" for stage in "1234" for at in "01"]
    with torch.device("meta"):
        wanted = {key for key in ResNetModel(ResNetConfig()).state_dict() if key.endswith(".weight")}
    prefix = "model.backbone.conv_encoder.model."
    assert {resnet_key(f"{prefix}{name}.weight").removeprefix(prefix) for name in names} == wanted


@pytest.mark.parametrize("kind", ["detr", "vit"])
def test_an_export_holds_its_extractor(extractors, bert, tmp_path, capsys, kind):
    source = shutil.copytree(extractors[kind], tmp_path / "extractor")
    extractor = Extractor.of(str(source), 32, 4)
    photo = random_photo(48, 32)
    [regions] = extractor.extract([""], [photo.size], [extractor.preprocess(photo)])
    options = {"backbone": tiny.backbone_section(bert, "vinvl")}
    model = build_model(tiny.COLOURS, options, feature_size=regions.features.shape[1], detector=extractor.name)
    save_model(model, tmp_path / "export")
    shutil.rmtree(source)
    save_model(load_model(tmp_path / "export"), tmp_path / "again")
    shutil.rmtree(tmp_path / "export")
    answerer = Answerer.load(tmp_path / "again")
    assert answerer(photo, "What color is it?") == answerer(regions, "What color is it?")

    save_model(model, tmp_path / "without")
    assert "The export lacks its extractor" in capsys.readouterr().err
