"""Element types, and the lengths that a compiled function leaves open."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import NoReturn

from lockstep import _core
from lockstep.errors import InvalidArgumentError


class DType(enum.StrEnum):
    float32 = "f32"
    float16 = "f16"
    bfloat16 = "bf16"
    int64 = "i64"
    bool = "bool"

    def __repr__(self) -> str:
        return f"lockstep.{self.name}"


class Dim:
    """A length that is known only when a program runs, such as `batch` or `batch*seq`.

    It adds, subtracts and multiplies with lengths, and goes wherever an op takes one.
    """

    __slots__ = ("_handle",)

    def __init__(self) -> None:
        raise TypeError("name a length with the `dynamic` argument of lockstep.compile")

    def __repr__(self) -> str:
        return _core.dim_text(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int) and other >= 0:
            self.__index__()  # It raises: False would be wrong for one value.
        return isinstance(other, Dim) and repr(self) == repr(other)

    def __add__(self, other: Length) -> Length:
        return _core.dim_add(self, other) if isinstance(other, int | Dim) else NotImplemented

    def __mul__(self, other: Length) -> Length:
        return _core.dim_multiply(self, other) if isinstance(other, int | Dim) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    def __floordiv__(self, other: Length) -> Length:
        quotient = _core.dim_divide(self, other) if isinstance(other, Dim) or other != 0 else None
        if quotient is None:
            raise InvalidArgumentError(f"{other} does not divide the length {self} for all values")
        return quotient

    def __index__(self) -> NoReturn:
        raise TypeError(f"the length {self} has no value until the compiled function runs")

    __bool__ = __index__


type Length = int | Dim


def product(lengths: Sequence[Length]) -> Length:
    return functools.reduce(_core.dim_multiply, [1, *lengths])


def with_rest(new: Sequence[Length], old: Sequence[Length]) -> Sequence[Length]:
    """Fills in a reshape's -1, where the op alone would have to divide by a sum such as seq-1."""
    have, want = list(old), [length for length in new if length != -1]
    for length in new:
        if isinstance(length, Dim) and repr(length) in map(repr, have):
            for lengths in (have, want):
                del lengths[[*map(repr, lengths)].index(repr(length))]
    is_empty = any(isinstance(length, int) and length == 0 for length in want)
    rest = None if is_empty else _core.dim_divide(product(have), product(want))
    if rest is None or list(new).count(-1) > 1:
        return new  # For the op to refuse.
    return [rest if length == -1 else length for length in new]


_core.use_dim_class(Dim)
