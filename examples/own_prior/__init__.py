"""MMF imports this folder as `env.user_dir`, which registers the prior."""

from . import colour_words  # noqa: F401
