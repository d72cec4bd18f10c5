"""MMF imports this folder as `env.user_dir`, which registers the score."""

from . import colour_share  # noqa: F401
