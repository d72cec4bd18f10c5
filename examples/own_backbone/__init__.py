"""MMF imports this folder as `env.user_dir`, which registers the backbone."""

from . import conv_gru  # noqa: F401
