"""Converts nested dataclasses of arrays to the flat state of a checkpoint, and back."""

from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

from abcboard_worker.engine.messages import State


def flatten_state(value: Any, name: str) -> State:
    """The names of the fields become part of the data format."""
    if isinstance(value, list):
        children = {"length": len(value)} | {str(index): item for index, item in enumerate(value)}
    elif is_dataclass(value):
        children = {each.name: getattr(value, each.name) for each in fields(value)}
    else:
        return {name: value}
    parts = (flatten_state(child, f"{name}.{key}") for key, child in children.items())
    return {key: array for part in parts for key, array in part.items()}


def restore_state(value_type: Any, state: State, name: str) -> Any:
    """Invert `flatten_state` for a value of `value_type`."""
    if get_origin(value_type) is list:
        (item_type,) = get_args(value_type)
        indices = range(int(state[f"{name}.length"]))
        return [restore_state(item_type, state, f"{name}.{index}") for index in indices]
    if isinstance(value_type, type) and is_dataclass(value_type):
        hints = get_type_hints(value_type).items()
        return value_type(
            **{key: restore_state(hint, state, f"{name}.{key}") for key, hint in hints}
        )
    return state[name]
