"""The stored table, through which runs, `evaluate` and `predict` score."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmf_dpt import UserError
from mmf_dpt.evaluation.table import Entry, open_table


@given(st.lists(st.integers(0, 6), max_size=30), st.integers(1, 9), st.integers(0, 4))
def test_each_question_is_answered_once_image_by_image_and_read_in_order(images, size, steps_before_a_stop):
    steps = []

    def fill(path, most_steps):
        def answer(questions, _bar):
            if len(steps) == most_steps:
                raise KeyboardInterrupt
            steps.append(questions)
            return [Entry({"number": number}, {"half": np.float32([number / 2])}) for number in questions]

        with open_table(path) as table:
            for number, image in enumerate(images):
                table.add(number, image)
            table.fill("Answering", size, lambda: answer)
            return [(entry.fields["number"], entry.arrays["half"].item()) for entry in table]

    with TemporaryDirectory() as folder:
        with suppress(KeyboardInterrupt):
            fill(Path(folder, "table"), steps_before_a_stop)
            steps.clear()  # It has ended before the stop.
        assert fill(Path(folder, "table"), None) == [(number, number / 2) for number in range(len(images))]
        assert not list(Path(folder).iterdir())
    assert [number for step in steps for number in step] == np.argsort(images, kind="stable").tolist()
    for image in set(images):
        assert sum(image in [images[number] for number in step] for step in steps) == 1 or images.count(image) > size


def test_a_second_job_is_refused_and_an_error_of_the_job_stays_its_own(tmp_path):
    with pytest.raises(FileNotFoundError, match="photo"), open_table(tmp_path / "table"):
        with pytest.raises(UserError, match="running already"), open_table(tmp_path / "table"):
            pass
        (tmp_path / "photo").read_bytes()


@pytest.mark.parametrize("locks", [False, True])
def test_any_folders_name_holds_it(tmp_path, locks):
    folder = tmp_path / "50% café?mode=memory#1"
    with open_table(folder / "table", locks):
        assert [path.name for path in folder.glob("table")] == ["table"]
