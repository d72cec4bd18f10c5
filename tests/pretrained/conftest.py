"""A picture that is drawn here."""

import pytest
from PIL import Image, ImageDraw


@pytest.fixture(scope="session")
def photo():
    picture = Image.new("RGB", (480, 320), "white")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((40, 80, 200, 240), "red")
    draw.rectangle((280, 80, 440, 240), "blue")
    return picture
