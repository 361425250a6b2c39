"""Context managers that change how the calling thread's ops are recorded, in both modes."""

import functools
from collections.abc import Callable, Sequence

from lockstep import _core, _state
from lockstep._dims import DType
from lockstep.errors import InvalidArgumentError


class Scope(_core.Scope):
    """A scope of the library. It also decorates a function, to be entered at each call."""

    def __call__[**P, Result](self, function: Callable[P, Result]) -> Callable[P, Result]:
        @functools.wraps(function)
        def inside(*args: P.args, **kwargs: P.kwargs) -> Result:
            with Scope(self._open):  # A new one, since threads may call it at once.
                return function(*args, **kwargs)

        return inside


class Step(Scope):
    def begin_micro_batch(self, index: int) -> None:
        """Moves on to this micro-batch. The first begins with the step."""
        _state.refuse_in_trace("begin_micro_batch()")
        _core.begin_micro_batch(self._number(), index)


def manual_seed(seed: int, *, steps_done: int = 0) -> None:
    """Seeds the models that are made from now on, randn() and dropout. It is 42 at first.

    The first model gets the weights of a C++ model with that seed, the next those of seed + 1, and
    so on. A resumed run gives the number of steps that it has done.
    """
    if not 0 <= seed < 2**63 or steps_done < 0:
        raise InvalidArgumentError(
            "the seed must be from 0 to 2**63 - 1, and steps_done at least 0"
        )
    _state.seeds = _state.Seeds(seed, steps_done)


def step(micro_batches: int = 1) -> Step:
    """The next training step, which gives dropout its masks.

    Its gradients are the sum over so many micro-batches on each data-parallel rank.
    """

    def open() -> int:
        _state.refuse_in_trace("step()")
        return _core.open_step(_state.seeds.seed, next(_state.seeds.steps), micro_batches)

    return Step(open)


def no_grad() -> Scope:
    """Ops inside record nothing for a backward pass."""
    return Scope(_core.open_no_grad)


def autocast(
    dtype: DType = DType.bfloat16,
    *,
    level: str = "O1",
    keep_weight_copies: bool = False,
    white_list: Sequence[str] = (),
    black_list: Sequence[str] = (),
) -> Scope:
    """Mixed precision: ops cast their own inputs. With float16, use a LossScaler."""
    if level not in ("O1", "O2"):
        raise InvalidArgumentError(f"the level must be O1 or O2, not {level!r}")
    options = (DType(dtype), level == "O2", keep_weight_copies, white_list, black_list)
    return Scope(lambda: _core.open_autocast(repr(options), *options))
