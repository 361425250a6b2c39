"""The Tensor class. Each method is an op or two of the library."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from lockstep import _core, _indexing, _state
from lockstep._core import ops
from lockstep._dims import Dim, DType, Length, product, with_rest
from lockstep.errors import InvalidArgumentError

type Operand = Tensor | float | Dim
type Axes = int | Sequence[int] | None
type _Binary = Callable[[Tensor, Operand], Tensor]

_DLPACK_CPU = (1, 0)
_FLOATS = (DType.float32, DType.float16, DType.bfloat16)
_MOST_SHOWN = 200  # Elements in a repr.


def listed[T](items: tuple[T | Sequence[T], ...]) -> Any:
    """The items of f(2, 3) and of f((2, 3)) alike."""
    return items[0] if len(items) == 1 and isinstance(items[0], Sequence) else items


def operands(a: Operand, b: Operand) -> tuple[Tensor | float, Tensor | float]:
    """With an open length as a tensor like the other."""

    def fit(value: Operand, other: Operand) -> Tensor | float:
        if not isinstance(value, Dim):
            return value
        is_int = isinstance(other, Tensor) and other.dtype == DType.int64
        return ops.length_as_tensor(value, DType.int64 if is_int else DType.float32)

    return fit(a, b), fit(b, a)


def _binary(op: Callable[..., Tensor], reflected: bool = False) -> _Binary:
    def method(self: Tensor, other: Operand) -> Any:
        if not isinstance(other, Tensor):
            if isinstance(other, Dim):
                other = operands(self, other)[1]
            elif getattr(other, "ndim", 0) > 0:  # It would take over, and drop the gradient.
                raise TypeError(f"make a lockstep.tensor() of the {type(other).__name__} first")
            elif not hasattr(other, "__float__"):
                return NotImplemented
        return op(other, self) if reflected else op(self, other)

    return method


def _in_place(binary: _Binary) -> _Binary:
    """Writes to a weight, as `weight -= change` means to. Any other name gets a new tensor."""

    def method(self: Tensor, other: Operand) -> Any:
        result = binary(self, other)
        if result is NotImplemented:
            return result
        if getattr(self, "_copy_of", "") == "a gradient":
            self.copy_(result)  # It raises.
        is_weight = self.name or (self.requires_grad and not result.requires_grad)
        return self.copy_(result) if is_weight else result

    return method


def _as_copy[Result: Tensor | None](tensor: Result, of: str) -> Result:
    """Marks what PyTorch would give as a view, so that a write to it is not lost unnoticed."""
    if tensor is not None:
        tensor._copy_of = of
    return tensor


def _unary(op: Callable[..., Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda self: op(self)


def _axes(dim: Axes) -> Sequence[int]:
    return () if dim is None else dim if isinstance(dim, Sequence) else (dim,)


def _nest(values: list[Any], shape: Sequence[Any]) -> Any:
    if len(shape) <= 1:
        return values if shape else values[0]
    each = math.prod(shape[1:])
    return [_nest(values[i * each : (i + 1) * each], shape[1:]) for i in range(shape[0])]


class Tensor:
    """A dense array: real in eager mode, and a stand-in for a value while a function is traced."""

    __slots__ = ("_copy_of", "_handle")
    _copy_of: str
    __array_priority__ = 1000  # NumPy's scalars leave `number * tensor` to this class.

    def __init__(self) -> None:
        raise TypeError("make a tensor with lockstep.tensor(), zeros() or the like")

    @property
    def dtype(self) -> DType:
        return DType(_core.dtype(self))

    @property
    def shape(self) -> tuple[Any, ...]:
        """Ints, but for a Dim where a compiled function leaves the length open."""
        return tuple(_core.shape(self))

    @property
    def ndim(self) -> int:
        return len(_core.shape(self))

    @property
    def name(self) -> str:
        """A parameter's full name. Empty for most other tensors."""
        return _core.name(self)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return product(self.shape)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor with no axes has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        described = f"shape={self.shape}, dtype={self.dtype!r}"
        count = self.numel()
        if isinstance(count, int) and 0 < count <= _MOST_SHOWN:
            try:
                return f"tensor({self.tolist()}, {described})"
            except InvalidArgumentError:  # It is traced, or other ranks have some of it.
                pass
        return f"tensor({described})"

    # Values on the host. Each of these is a copy, and is refused while tracing.

    def _values(self) -> list[Any]:
        dtype = _core.dtype(self)
        values: list[Any] = _core.to_floats(self) if dtype in _FLOATS else _core.to_ints(self)
        return list(map(bool, values)) if dtype == DType.bool else values

    def tolist(self) -> Any:
        return _nest(self._values(), self.shape)

    def item(self) -> Any:
        if any(isinstance(length, Dim) or length != 1 for length in _core.shape(self)):
            raise InvalidArgumentError(f"a tensor of the shape {self.shape} is not one number")
        return self._values()[0]

    def tobytes(self) -> bytes:
        return _core.to_bytes(self)

    def numpy(self) -> Any:
        import numpy

        if self.dtype == DType.bfloat16:
            raise TypeError("NumPy has no bfloat16; call float() first")
        return numpy.asarray(_core.to_array(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a tensor leaves Lockstep only as a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise BufferError("a tensor leaves Lockstep only as a copy")
        return _core.to_array(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> builtins.float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return _core.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, value: bool = True) -> Self:
        """Turning it off freezes a weight."""
        if value != self.requires_grad:
            with _state.exclusive("requires_grad_()"):
                _core.set_requires_grad(self, value)
            if self.name or not value:
                _state.invalidate_traces()
        return self

    @property
    def grad(self) -> Tensor | None:
        """What backward() has added to a leaf since it was last cleared, in float32."""
        return _as_copy(_core.gradient(self), "a gradient")

    @grad.setter
    def grad(self, value: None) -> None:
        if value is not None:
            raise TypeError("a gradient can only be set to None; change one with register_hook()")
        with _state.exclusive("clearing a gradient"):
            _core.clear_gradient(self)

    def backward(self, *, gradient_sum: str = "exact") -> None:
        """Adds this loss's gradient to each leaf that it depends on, and frees the graph."""
        chosen = _state.choose(_core.GradientSum, gradient_sum, "gradient_sum")
        with _state.exclusive("backward()"):
            _state.count_backward()
            _core.backward(self, chosen)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> None:
        """`hook` gets the gradient, and may return another. For eager mode only."""

        def checked(gradient: Tensor) -> Tensor | None:
            result = hook(gradient)
            if not isinstance(result, Tensor | None):
                raise TypeError(f"a hook returns a tensor or None, not a {type(result).__name__}")
            return result

        with _state.exclusive("register_hook()"):
            _core.add_hook(self, checked)

    def remove_hooks(self) -> None:
        with _state.exclusive("remove_hooks()"):
            _core.remove_hooks(self)

    detach = _unary(ops.detach)

    def copy_(self, value: Tensor) -> Self:
        """Overwrites this tensor. If it requires a gradient, do so under no_grad()."""
        if what := getattr(self, "_copy_of", ""):
            raise InvalidArgumentError(
                f"{what} is a copy here, so writing to it would change nothing; write a whole "
                "tensor, as in w.copy_(where(mask, new, w)), or change a gradient in a hook"
            )
        ops.assign(self, value)
        return self

    def clone(self) -> Tensor:
        """The same values in new memory. A gradient passes through."""
        return ops.where(ops.full((), 1, DType.bool), self, self)

    def __deepcopy__(self, memo: object = None) -> Tensor:
        return self.detach().clone()

    __copy__ = __deepcopy__

    # Elementwise

    __add__, __radd__ = _binary(ops.add), _binary(ops.add, True)
    __sub__, __rsub__ = _binary(ops.subtract), _binary(ops.subtract, True)
    __mul__, __rmul__ = _binary(ops.multiply), _binary(ops.multiply, True)
    __truediv__, __rtruediv__ = _binary(ops.divide), _binary(ops.divide, True)
    __pow__, __rpow__ = _binary(ops.pow), _binary(ops.pow, True)
    __iadd__, __isub__ = _in_place(__add__), _in_place(__sub__)
    __imul__, __itruediv__ = _in_place(__mul__), _in_place(__truediv__)
    __ipow__ = _in_place(__pow__)
    __lt__, __gt__ = _binary(ops.less), _binary(ops.less, True)
    __le__, __ge__ = _binary(ops.less_equal), _binary(ops.less_equal, True)
    __eq__ = _binary(ops.equal)  # type: ignore[assignment]
    __ne__ = _binary(ops.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__
    pow = __pow__

    __neg__ = _unary(ops.negate)
    __abs__ = abs = _unary(ops.abs)
    sign = _unary(ops.sign)
    exp = _unary(ops.exp)
    log = _unary(ops.log)
    sqrt = _unary(ops.sqrt)
    sin = _unary(ops.sin)
    cos = _unary(ops.cos)
    tanh = _unary(ops.tanh)
    sigmoid = _unary(ops.sigmoid)
    relu = _unary(ops.relu)

    def __and__(self, other: Tensor) -> Tensor:
        return ops.where(self, other, self)

    def __or__(self, other: Tensor) -> Tensor:
        return ops.where(self, self, other)

    def __invert__(self) -> Tensor:
        return ops.where(self, ops.full((), 0, DType.bool), ops.full((), 1, DType.bool))

    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        x = self if min is None else ops.maximum(*operands(self, min))
        return x if max is None else ops.minimum(*operands(x, max))

    def masked_fill(self, mask: Tensor, value: Operand) -> Tensor:
        return ops.where(mask, *operands(value, self))

    def __matmul__(self, other: Tensor) -> Tensor:
        return ops.matmul(self, other) if isinstance(other, Tensor) else NotImplemented

    # Shapes

    def reshape(self, *shape: Length | Sequence[Length]) -> Tensor:
        lengths = listed(shape)
        if any(isinstance(length, Dim) for length in lengths) and -1 in lengths:
            lengths = with_rest(lengths, self.shape)
        return ops.reshape(self, lengths)

    view = reshape

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        shape = self.shape or (1,)
        start, end = range(len(shape))[start_dim], range(len(shape))[end_dim] + 1
        return self.reshape(*shape[:start], product(shape[start:end]), *shape[end:])

    def unsqueeze(self, dim: int) -> Tensor:
        return ops.unsqueeze(self, dim)

    def squeeze(self, dim: int) -> Tensor:
        shape = list(self.shape)
        return self.reshape(shape) if shape.pop(dim) == 1 else self

    def permute(self, *dims: int | Sequence[int]) -> Tensor:
        return _as_copy(ops.permute(self, listed(dims)), "a transpose")

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        return _as_copy(ops.transpose(self, dim0, dim1), "a transpose")

    @property
    def T(self) -> Tensor:
        return self.permute(range(self.ndim)[::-1])

    def contiguous(self) -> Self:
        """Every tensor is."""
        return self

    def broadcast_to(self, *shape: Length | Sequence[Length]) -> Tensor:
        return ops.broadcast_to(self, listed(shape))

    def split(self, size: int | Sequence[Length], dim: int = 0) -> list[Tensor]:
        """Into parts of these lengths, or of this length but for the last."""
        if not isinstance(size, Sequence):
            if size < 1:
                raise InvalidArgumentError(f"the parts must have a length above 0, not {size}")
            whole, rest = divmod(operator.index(self.shape[dim]), size)
            size = [size] * whole + [rest] * (rest > 0)
        return [_as_copy(part, "a slice") for part in ops.split(self, dim, size)]

    def chunk(self, chunks: int, dim: int = 0) -> list[Tensor]:
        return self.split(-(-operator.index(self.shape[dim]) // chunks), dim)

    def gather(self, dim: int, index: Tensor) -> Tensor:
        return ops.gather(self, dim, index)

    def __getitem__(self, key: Any) -> Tensor:
        part = (
            _indexing.look_up(self, key) if isinstance(key, Tensor) else _indexing.index(self, key)
        )
        return part if part is self else _as_copy(part, "a slice")

    # Reductions, and ops along one axis

    def sum(self, dim: Axes = None, keepdim: bool = False) -> Tensor:
        return ops.sum(self, _axes(dim), keepdim)

    def mean(self, dim: Axes = None, keepdim: bool = False) -> Tensor:
        return ops.mean(self, _axes(dim), keepdim)

    def amax(self, dim: Axes = None, keepdim: bool = False) -> Tensor:
        return ops.max(self, _axes(dim), keepdim)

    def argmax(self, dim: int | None = None) -> Tensor:
        if dim is None:
            return ops.argmax(self.flatten())
        order = list(range(self.ndim))
        order.append(order.pop(dim))
        return ops.argmax(self if order == sorted(order) else self.permute(order))

    def _along(self, op: Callable[..., Tensor], dim: int) -> Tensor:
        if dim in (-1, self.ndim - 1):
            return op(self)
        return op(self.transpose(dim, -1)).transpose(dim, -1)

    def softmax(self, dim: int) -> Tensor:
        return self._along(ops.softmax, dim)

    def log_softmax(self, dim: int) -> Tensor:
        return self._along(ops.log_softmax, dim)

    # Casts

    def to(self, dtype: DType) -> Tensor:
        return ops.cast(self, dtype)

    def long(self) -> Tensor:
        return self.to(DType.int64)

    def half(self) -> Tensor:
        return self.to(DType.float16)

    def bfloat16(self) -> Tensor:
        return self.to(DType.bfloat16)

    def float(self) -> Tensor:
        return self.to(DType.float32)


_core.use_tensor_class(Tensor)
