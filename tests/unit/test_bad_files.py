"""Damaged and unusual files, and a disk that takes no more: each is read rightly, or named in one line."""

import errno
import io
import json
import os
import resource
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image

from mmf_dpt import UserError, save_model
from mmf_dpt.data.images.photos import Photos, read_photo
from mmf_dpt.data.questions.table import question_table
from mmf_dpt.data.sheets.cell_lists import parse_nested
from mmf_dpt.errors import exit_on_user_error, file_errors
from tests.support.models import tiny_model
from tests.support.own_data import read_records

RAMP = np.linspace(0, 1, 32)[None].repeat(8, 0)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("12_bits.png", (4095 * RAMP).astype(np.uint16)),
        ("16_bits.png", (65535 * RAMP).astype(np.uint16)),
        ("shares.tif", RAMP.astype(np.float32)),
        ("signed.tif", (200 * RAMP - 100).astype(np.int32)),
    ],
)
def test_a_scan_keeps_its_range(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_allclose(np.asarray(read_photo(tmp_path / name))[..., 0], 255 * RAMP, atol=2)


def test_a_png_that_ends_in_zeros_is_named(tmp_path):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)).save(buffer, "PNG")
    content = buffer.getvalue()
    (tmp_path / "cut.png").write_bytes(content[:60_000].ljust(len(content), b"\0"))
    with pytest.raises(UserError, match=r"Cannot read the photo .*cut\.png"):
        read_photo(tmp_path / "cut.png")


def test_a_name_that_is_not_utf8_is_named(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    with pytest.raises(UserError, match=r"caf\\xe9\.jpg' is not UTF-8"):
        Photos({name: tmp_path / f"{name}.jpg"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps([{"image": "a", "question": "q \ud83d"}]), "entry 1 has half of a character in its question"),
        ("[" * 101 + "]" * 101, "nested deeper than the limit of 100"),
        ("[" * 100_000, "nested deeper than the limit of 100"),
    ],
    ids=["surrogate", "nested", "bottomless"],
)
def test_odd_json_is_named(tmp_path, text, message):
    (tmp_path / "questions.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_records(tmp_path / "questions.json")


@pytest.mark.parametrize(
    ("text", "items"),
    [
        (json.dumps(["café", '12" tray', "a\\b"]), ["café", '12" tray', "a\\b"]),
        (str(["red", "it's blue", "a\\b"]), ["red", "it's blue", "a\\b"]),
        (str(np.array(["light green"] * 30)), ["light green"] * 30),
        ("[2, 3.50]", ["2", "3.50"]),
        ("[" + "'a' " * 60 + "x]", None),
        ("[" * 5000 + "]" * 5000, None),
        ("[unclear]", None),
    ],
    ids=["json", "python", "numpy", "numbers", "nearly", "deep", "text"],
)
def test_a_list_in_a_cell(text, items):
    assert parse_nested(text) == items


def test_only_a_list_of_texts_is_several_answers_in_the_singular(tmp_path):
    (tmp_path / "questions.csv").write_text("image,question,answer\na,q,\"['red', 'pink']\"\na,q,\"[2, 3]\"\n")
    assert [record.answers for record in read_records(tmp_path / "questions.csv")] == [["red", "pink"], ["[2, 3]"]]


@contextmanager
def files_of_at_most(size):
    """A write past this size fails, as on a full disk. Python ignores the signal that comes with that."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_named_and_leaves_nothing_half_written(bert, tmp_path, monkeypatch):
    monkeypatch.setenv("MMF_DPT_CACHE", str(tmp_path / "cache"))
    model = tiny_model(bert)
    rows = [{"id": str(number), "question": "Is it red?"} for number in range(5000)]
    with files_of_at_most(20_000):
        with pytest.raises(UserError, match="cache/questions: File too large"):
            question_table("full", lambda: rows)
        with pytest.raises(UserError, match=r"/export: (a write failed|File too large)"):
            save_model(model, tmp_path / "export")
        with pytest.raises(UserError, match="save: a write failed"), file_errors("save"):
            torch.save(model.state_dict(), tmp_path / "model.pth")
    assert not [*tmp_path.glob("*export*"), *tmp_path.glob("cache/*/*.partial")]


def test_a_command_ends_on_any_file_error_with_one_line_but_hides_no_other():
    with pytest.raises(SystemExit, match=r"Error: save/train\.log: Read-only file system"), exit_on_user_error():
        raise OSError(errno.EROFS, "failed", "save/train.log")
    with pytest.raises(ConnectionError), file_errors("save"):
        raise ConnectionRefusedError(errno.ECONNREFUSED, "refused")
