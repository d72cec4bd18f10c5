import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmf_dpt.files.cache import cached_folder


def test_of_many_at_once_one_builds_and_all_see_the_whole():
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "file").write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: (cached_folder("test", "race", build) / "file").read_text(), range(4)))
    assert (seen, len(builds)) == (["whole"] * 4, 1)


def test_a_failed_build_leaves_nothing_behind():
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("test", "failure", fail)
    folder = cached_folder("test", "failure", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]
