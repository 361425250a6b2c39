"""Functions that make tensors, or that take several."""

import numbers
from collections.abc import Sequence
from typing import Any

from lockstep import _core, _state
from lockstep._core import ops
from lockstep._dims import DType, Length
from lockstep._tensor import Operand, Tensor, listed, operands
from lockstep.errors import InvalidArgumentError

_MOST_AXES = 64  # Only to end the walk of a list that holds itself.


def from_dlpack(array: Any) -> Tensor:
    """A copy of an array on the CPU. Other floats become float32, and other integers int64."""
    copy = _core.from_array(array)
    if copy is None:
        described = f"{type(array).__name__} of {getattr(array, 'dtype', 'no dtype')}"
        raise TypeError(
            f"a tensor cannot be made from this {described}: it takes an array of floats, integers "
            "or bools that is on the CPU and needs no gradient"
        )
    return copy


from_numpy = from_dlpack


def _from_lists(data: Any) -> Tensor:
    shape: list[int] = []
    level = [data]
    while True:
        level = [item.tolist() if hasattr(item, "tolist") else item for item in level]
        lengths = {len(item) if isinstance(item, list | tuple | range) else None for item in level}
        if len(lengths) > 1 or len(shape) > _MOST_AXES:
            raise InvalidArgumentError(f"the lists of axis {len(shape)} differ in length")
        if not lengths or (length := lengths.pop()) is None:
            break
        shape.append(length)
        level = [item for items in level for item in items]
    kinds = set(map(type, level))
    if other := [kind for kind in kinds if not issubclass(kind, numbers.Real)]:
        raise TypeError(f"a tensor holds numbers, not a {other[0].__name__}")
    if not kinds or not all(issubclass(kind, int) for kind in kinds):
        return _core.from_floats(shape, list(map(float, level)))
    if not -(2**63) <= min(level) <= max(level) < 2**63:
        raise OverflowError("an integer does not fit int64")
    ints = _core.from_ints(shape, list(map(int, level)))
    return ints.to(DType.bool) if kinds == {bool} else ints


def tensor(data: Any, dtype: DType | None = None, *, requires_grad: bool = False) -> Tensor:
    """A copy of a number, nested lists, or an array of NumPy, PyTorch or the like."""
    copy = from_dlpack(data) if hasattr(data, "__dlpack__") else _from_lists(data)
    return (copy if dtype is None else copy.to(dtype)).requires_grad_(requires_grad)


def full(shape: Sequence[Length], value: float, *, dtype: DType = DType.float32) -> Tensor:
    return ops.full(shape, value, dtype)


def zeros(*shape: Length | Sequence[Length], dtype: DType = DType.float32) -> Tensor:
    return ops.full(listed(shape), 0, dtype)


def ones(*shape: Length | Sequence[Length], dtype: DType = DType.float32) -> Tensor:
    return ops.full(listed(shape), 1, dtype)


def arange(length: Length) -> Tensor:
    """0, 1, ..., length - 1, as int64."""
    return ops.arange(length)


def randn(*shape: int | Sequence[int]) -> Tensor:
    """Standard normal values, which follow from the seed and the count of earlier calls."""
    _state.refuse_in_trace("randn()")
    seeds = _state.seeds
    root = _core.Module(_core.Place.root(seeds.seed))
    name = f"randn.{next(seeds.draws)}"
    return from_dlpack(root.add_parameter(name, listed(shape), _core.Initializer.normal(1)))


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ops.concat(tensors, dim)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ops.concat([x.unsqueeze(dim) for x in tensors], dim)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return ops.where(condition, *operands(a, b))


def maximum(a: Operand, b: Operand) -> Tensor:
    return ops.maximum(*operands(a, b))


def minimum(a: Operand, b: Operand) -> Tensor:
    return ops.minimum(*operands(a, b))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return ops.matmul(a, b)
