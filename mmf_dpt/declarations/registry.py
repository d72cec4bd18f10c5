"""Declarers by name."""

from mmf_dpt.declarations.interface import Declarer
from mmf_dpt.errors import UserError
from mmf_dpt.registry import Choice, Registry

RULES = "rules"

# Users' declarers. A name that is neither here nor "rules" is the folder or hub name of a T5.
DECLARERS: Registry[Declarer] = Registry("declarer", built_in={})

register_declarer = DECLARERS.register


def is_registered(choice: Choice) -> bool:
    """Whether `choice` names a user's declarer."""
    return not isinstance(choice, str) or choice in DECLARERS


def is_t5(choice: Choice) -> bool:
    """Whether `choice` is the folder or hub name of a T5."""
    return choice != RULES and not is_registered(choice)


def load_declarer(choice: Choice, device: str | None = None) -> Declarer:
    """The declarer that `choice` names. Only a T5 takes the time to import torch, and runs on `device`."""
    if is_registered(choice):
        cls, options = DECLARERS.parse(choice, "declarer")
        if not issubclass(cls, Declarer):
            raise UserError(f"The declarer {cls.__name__} must be a subclass of mmf_dpt.extend.Declarer.")
        return cls(**options)
    if choice == RULES:
        from mmf_dpt.declarations.rules import RuleDeclarer

        return RuleDeclarer()
    from mmf_dpt.declarations.t5 import T5Declarer

    return T5Declarer(str(choice), device)
