"""A frozen image tower's states are computed once for each photo."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from mmf_dpt import UserError
from mmf_dpt.data.images.photos import Photos, read_photo
from mmf_dpt.model.tower_cache import TowerCache
from tests.support.own_parts import ENCODED, VitTower
from tests.support.tiny import random_photo

CPU = torch.device("cpu")


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("MMF_DPT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "images").mkdir()
    for number in range(20):
        random_photo(40, 20, number).save(tmp_path / f"images/{number}.png")
    return tmp_path / "images"


def fill(folder, weights, size=16):
    """The cache of the photos in `folder`, and how many of them had to be encoded."""
    ENCODED.clear()
    photos = Photos.under(folder)
    cache = TowerCache(VitTower(str(weights), size), photos, CPU)
    cache.require(photos.paths, folder)
    return cache, sum(ENCODED)


def test_the_states_are_the_towers_and_are_mapped(photos, extractors):
    cache, _ = fill(photos, extractors["vit"])
    [cached] = pickle.loads(pickle.dumps(cache)).read(["7"])
    [direct] = cache.tower.encode([read_photo(photos / "7.png")], CPU)
    np.testing.assert_allclose(cached.features, direct.features, atol=2e-3)
    assert (cached.features.dtype, isinstance(cached.features, np.memmap)) == (np.float16, True)
    assert (cached.width, cached.height, cached.boxes[1].tolist()) == (40, 20, [20, 0, 40, 10])
    assert len(pickle.dumps(cache.tower)) < 1000, "a worker gets no weights"


def test_only_new_content_is_encoded(photos, extractors, tmp_path):
    first, count = fill(photos, extractors["vit"])
    assert (count, fill(photos, extractors["vit"])[1]) == (20, 0)
    moved = shutil.copytree(photos, tmp_path / "moved")
    (moved / "3.png").rename(moved / "renamed.png")
    random_photo(40, 20, 98).save(moved / "4.png")
    random_photo(40, 20, 99).save(moved / "added.png")
    second, count = fill(moved, extractors["vit"])
    assert count == 2
    assert np.array_equal(second.read(["renamed"])[0].features, first.read(["3"])[0].features)
    assert not np.array_equal(second.read(["4"])[0].features, first.read(["4"])[0].features)


def test_other_weights_and_another_size_have_their_own_states(photos, extractors, tmp_path):
    cache, _ = fill(photos, extractors["vit"])
    copy = shutil.copytree(extractors["vit"], tmp_path / "vit")
    assert (fill(photos, copy)[1], fill(photos, copy, size=24)[1]) == (0, 20)
    network = cache.tower.load()
    network.layernorm.bias.data += 1
    network.save_pretrained(copy)
    assert fill(photos, copy)[1] == 20


def test_jobs_at_once_share_the_work(photos, extractors):
    ENCODED.clear()
    found = Photos.under(photos)
    network = VitTower(extractors["vit"], 16).load()
    caches = [TowerCache(VitTower(extractors["vit"], 16), found, CPU) for _ in range(3)]
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(3) as pool:
        patch.setattr(VitTower, "load", lambda _: network)
        list(pool.map(lambda cache: cache.require(found.paths, photos), caches))
    assert (sum(ENCODED), [len(cache.read(list(found.paths))) for cache in caches]) == (20, [20] * 3)


def test_a_damaged_photo_is_named_and_costs_the_others_nothing(photos, extractors):
    (photos / "9.png").write_bytes(b"half a download")
    with pytest.raises(UserError, match=r"Cannot read the photo .*9\.png"):
        fill(photos, extractors["vit"])
    (photos / "9.png").unlink()
    assert fill(photos, extractors["vit"])[1] == 3
