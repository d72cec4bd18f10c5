"""Ships configs/ and projects/ inside the wheel, so that the same command works from any folder."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            for folder in ("configs", "projects"):
                shutil.copytree(folder, Path(self.build_lib, "mmf_dpt", folder), dirs_exist_ok=True)


setup(cmdclass={"build_py": BuildWithConfigs})
