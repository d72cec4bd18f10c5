import numpy as np
from PIL import Image

from mmf_dpt.data.datasets.easy_vqa import EasyVqa, pixel_regions


def test_the_regions_are_the_picture_and_the_box_around_its_shape():
    picture = Image.new("RGB", (64, 48), (240, 235, 250))
    picture.paste((255, 0, 0), (0, 0, 20, 30))
    regions = pixel_regions("image", picture)
    assert regions.boxes.tolist() == [[0, 0, 64, 48], [0, 0, 20, 30]]
    np.testing.assert_array_equal(regions.features[1], [1, -1, -1] * 64)


def test_the_splits_share_no_image():
    train, test = (EasyVqa().questions([split]).arrow["image_id"].to_pylist() for split in ("train", "test"))
    assert (len(train), len(test), set(train) & set(test)) == (38_575, 9_673, set())
