"""The tests are offline, unless they are those of tests/pretrained. The hub's client reads this when it is imported."""

import os

os.environ.setdefault("HF_HUB_OFFLINE", "1")
