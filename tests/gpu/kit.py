"""`make gpu-kit`: MMF and the wheels that a usual image of PyTorch lacks, for a GPU machine with no network."""

import shutil
import subprocess
import sys
from pathlib import Path

from mmf_dpt.mmf_compat.locate import find_host

KIT = Path(__file__).parents[2] / ".gpu-kit"
PURE = ["easy-vqa", "jmespath", "lemminflect", "omegaconf>=2.4", "platformdirs", "pydicom"]
PURE += ["fvcore", "iopath", "termcolor", "yacs"]
PURE += ["textblob", "nltk", "defusedxml", "openpyxl", "et-xmlfile"]
PURE += ["ssf", "babel", "convertdate", "pymeeus", "pytz", "ummalqura"]
PURE += ["pytorch-transformers", "boto3", "botocore", "s3transfer", "sacremoses"]  # VinVL's oracle.
COMPILED = ["ijson", "lmdb", "pillow-heif"]
PLATFORMS = [f"--platform=manylinux{version}_x86_64" for version in ("_2_28", "_2_27", "_2_17", "2014")]


def main(python_version):
    shutil.rmtree(KIT, ignore_errors=True)
    shutil.copytree(find_host(), KIT / "mmf", ignore=shutil.ignore_patterns("__pycache__"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", f"--wheel-dir={KIT}", *PURE], check=True)
    target = ["--only-binary=:all:", f"--python-version={python_version}", *PLATFORMS]
    subprocess.run([*pip, "download", "--no-deps", f"--dest={KIT}", *target, *COMPILED], check=True)
    size = sum(file.stat().st_size for file in KIT.rglob("*"))
    print(f"The kit for Python {python_version} is in {KIT}, and takes {size / 2**20:.0f} MiB.")


if __name__ == "__main__":
    main(sys.argv[1])
