"""DPT and GAP for visual question answering: as a plugin for MMF, and in plain PyTorch.

Importing this package loads neither MMF nor torch. `import mmf_dpt.plugins` does, and registers everything.
`mmf_dpt.extend` has what a part of your own needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmf_dpt.errors import UserError

if TYPE_CHECKING:
    from mmf_dpt.answering.answerer import Answerer
    from mmf_dpt.data.images.regions import Regions
    from mmf_dpt.evaluation.evaluate import evaluate
    from mmf_dpt.model.answers import Answer
    from mmf_dpt.model.batch import Example
    from mmf_dpt.model.build import build_model
    from mmf_dpt.model.grounding import build_grounder, grounder_batch
    from mmf_dpt.model.module import VqaModel
    from mmf_dpt.model.saving import load_model, save_model

__all__ = [
    "Answer",
    "Answerer",
    "Example",
    "Regions",
    "UserError",
    "VqaModel",
    "build_grounder",
    "build_model",
    "evaluate",
    "grounder_batch",
    "load_model",
    "save_model",
]
__version__ = "0.3.0"

# Each name's module, which is imported on first use.
_MODULES = {
    "Answer": "model.answers",
    "Answerer": "answering.answerer",
    "Example": "model.batch",
    "Regions": "data.images.regions",
    "VqaModel": "model.module",
    "build_grounder": "model.grounding",
    "build_model": "model.build",
    "evaluate": "evaluation.evaluate",
    "grounder_batch": "model.grounding",
    "load_model": "model.saving",
    "save_model": "model.saving",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mmf_dpt' has no attribute '{name}'")
    return getattr(import_module(f"mmf_dpt.{_MODULES[name]}"), name)
