"""`tensor[...]`, in slices, reshapes and lookups."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from lockstep._core import ops
from lockstep._dims import Dim, DType, Length

if TYPE_CHECKING:
    from lockstep._tensor import Tensor


def _slice(x: Tensor, axis: int, part: slice) -> Tensor:
    length = x.shape[axis]
    if part.step not in (None, 1):
        raise IndexError("a slice of a tensor has a step of 1")
    if part.start is None and part.stop is None:
        return x
    start: Length = 0 if part.start is None else part.start
    stop: Length = length if part.stop is None else part.stop
    if not (isinstance(start, Dim) or isinstance(stop, Dim) or isinstance(length, Dim)):
        start, stop, _ = part.indices(length)
        stop = max(start, stop)
    return ops.slice(x, axis, start, stop)


def _select(x: Tensor, axis: int, index: Any) -> Tensor:
    shape = x.shape
    length = shape[axis]
    if hasattr(index, "requires_grad"):
        raise IndexError("a tensor can index only the first axis, alone; for another, use gather()")
    if isinstance(index, bool):
        raise TypeError("a tensor has no index of the type bool")
    if not isinstance(index, Dim):
        index = operator.index(index)
        if isinstance(length, int) and not -length <= index < length:
            raise IndexError(f"the index {index} is outside axis {axis} of the shape {shape}")
        if index < 0:
            index += length
    return ops.reshape(ops.slice(x, axis, index, index + 1), shape[:axis] + shape[axis + 1 :])


def look_up(table: Tensor, ids: Tensor) -> Tensor:
    if ids.dtype != DType.int64:
        raise IndexError("a tensor that is an index must be int64; for a mask, use lockstep.where")
    rows = ops.embedding(table if table.ndim == 2 else table.reshape(table.shape[0], -1), ids)
    return rows if table.ndim == 2 else rows.reshape(ids.shape + table.shape[1:])


def index(x: Tensor, key: Any) -> Tensor:
    parts = key if isinstance(key, tuple) else (key,)
    named = sum(part is not None and part is not ... for part in parts)
    if named > x.ndim or sum(part is ... for part in parts) > 1:
        raise IndexError(f"too many indices for the shape {x.shape}")
    skipped = x.ndim - named
    axis = 0
    for part in parts:
        if part is ...:
            axis += skipped
        elif part is None:
            x = ops.unsqueeze(x, axis)
            axis += 1
        elif isinstance(part, slice):
            x = _slice(x, axis, part)
            axis += 1
        else:
            x = _select(x, axis, part)
    return x
