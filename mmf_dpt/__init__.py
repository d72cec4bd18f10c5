"""Declaration-based prompt tuning for visual question answering, as a plugin for MMF.

Importing this package loads neither MMF nor torch. `import mmf_dpt.plugins` does, and registers everything.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmf_dpt.errors import UserError

if TYPE_CHECKING:
    from mmf_dpt.answering.answerer import Answerer

__all__ = ["Answerer", "UserError"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name != "Answerer":
        raise AttributeError(f"module 'mmf_dpt' has no attribute '{name}'")
    return import_module("mmf_dpt.answering.answerer").Answerer
