"""What the process holds between calls: its seed, its mode, and which calls may nest."""

import contextlib
import enum
import itertools
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from lockstep.errors import FailedPreconditionError, InvalidArgumentError


class Seeds:
    """All that follows from one call of manual_seed."""

    def __init__(self, seed: int, steps_done: int = 0) -> None:
        self.seed = seed
        self.steps = itertools.count(steps_done)
        self.models = itertools.count(seed)
        self.draws = itertools.count()


class _Thread(threading.local):
    tracing = False
    traced_backward = False
    traced_updates: list[Any]  # The weights of the optimizers that have stepped in the trace.
    busy_with: str | None = None


seeds = Seeds(42)
thread = _Thread()

# Differs whenever a function might trace otherwise: see toggle.
mode = 0

# A compiled function has gradient sums of its own. These tell where that would lose a gradient.
optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
eager_backwards = 0

_graph_lock = threading.RLock()


def count_backward() -> None:
    global eager_backwards
    if thread.tracing:
        thread.traced_backward = True
    else:
        eager_backwards += 1


def new_token() -> int:
    return int.from_bytes(os.urandom(8))


def toggle(token: int) -> None:
    """Changes `mode`. The same token changes it back, so eval() and train() need two traces."""
    global mode
    mode ^= token


def invalidate_traces() -> None:
    toggle(new_token())


def refuse_in_trace(what: str) -> None:
    if thread.tracing:
        raise FailedPreconditionError(f"{what} cannot be traced; call it outside the function")


@contextlib.contextmanager
def exclusive(what: str) -> Iterator[None]:
    """For calls that walk or change the graph, or the weights' state.

    Such a call may run Python code, such as a hook, and so let in another. The library allows none.
    """
    if thread.busy_with:
        raise FailedPreconditionError(f"{what} cannot be called during {thread.busy_with}")
    with _graph_lock:
        try:
            thread.busy_with = what
            yield
        finally:
            thread.busy_with = None


def choose[Choice: enum.Enum](choices: type[Choice], name: str, what: str) -> Choice:
    if name not in choices.__members__:
        names = ", ".join(choices.__members__)
        raise InvalidArgumentError(f"{what} must be one of {names}, not {name!r}")
    return choices[name]


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    if thread.busy_with:
        raise FailedPreconditionError(f"a function cannot be traced during {thread.busy_with}")
    try:
        thread.tracing, thread.traced_backward, thread.traced_updates = True, False, []
        yield
    finally:
        thread.tracing = False
