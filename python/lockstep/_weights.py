"""Named tensors, such as a model's parameters and an optimizer's state, in a safetensors file."""

import collections
from collections.abc import Iterable, Mapping

from lockstep import _core, _state
from lockstep._programs import StrPath, path_text
from lockstep._tensor import Tensor
from lockstep.errors import InvalidArgumentError


def named(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Refuses tensors that their names do not tell apart."""
    if isinstance(tensors, Mapping):
        raise TypeError("give model.parameters(), and not a state_dict(); tensors have their names")
    tensors = list(tensors)
    for name, count in collections.Counter(tensor.name for tensor in tensors).items():
        if not name:
            raise InvalidArgumentError("a tensor has no name; make it a Parameter of a module")
        if count > 1:
            raise InvalidArgumentError(f"two tensors are named '{name}'; put them in one module")
    return tensors


def save_weights(path: StrPath, tensors: Iterable[Tensor]) -> None:
    """The file appears whole or not at all. All ranks call it, and rank 0 writes."""
    _state.refuse_in_trace("save_weights()")
    _core.save_weights(path_text(path), named(tensors))


def load_weights(path: StrPath, tensors: Iterable[Tensor]) -> None:
    """Overwrites each tensor with the stored one of its name. Call it before parallelize()."""
    _state.refuse_in_trace("load_weights()")
    tensors = named(tensors)
    with _state.exclusive("load_weights()"):
        _core.load_weights(path_text(path), tensors)
