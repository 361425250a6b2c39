"""Initial values. A weight's follow from the seed, its full name and the element alone."""

from lockstep._core import Initializer

__all__ = ["Initializer", "constant", "normal", "uniform"]


def constant(value: float) -> Initializer:
    return Initializer.constant(value)


def normal(std: float) -> Initializer:
    return Initializer.normal(std)


def uniform(bound: float) -> Initializer:
    """From -bound to bound."""
    return Initializer.uniform(bound)
