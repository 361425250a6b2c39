"""Tensors in nested dicts, tuples and lists, and the names that a program has for them."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from lockstep._tensor import Tensor
from lockstep.errors import InvalidArgumentError


def map_leaves(value: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """The same structure, with change(name, leaf) for each leaf. A name is a path, as in batch.ids."""
    if isinstance(value, Tensor | str):  # The usual leaves, ahead of the slower checks.
        return change(name, value)
    prefix = f"{name}." if name else ""
    if isinstance(value, Mapping):
        return {key: map_leaves(item, f"{prefix}{key}", change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_leaves(item, f"{prefix}{i}", change) for i, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    return change(name, value)


def split_leaves(value: Any, name: str) -> tuple[dict[str, Tensor], dict[str, Hashable]]:
    """The tensors, and the other leaves."""
    tensors: dict[str, Tensor] = {}
    others: dict[str, Any] = {}

    def take(path: str, leaf: Any) -> None:
        if path in tensors or path in others:
            raise InvalidArgumentError(f"two values have the name '{path}'")
        (tensors if isinstance(leaf, Tensor) else others)[path] = leaf

    map_leaves(value, name, take)
    return tensors, others
