"""Several ranks. Start the script with `lockstep-mpirun -n 2 python script.py`, or alone."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lockstep import _core, _state
from lockstep._scopes import Scope
from lockstep._structure import map_leaves, split_leaves
from lockstep._tensor import Tensor
from lockstep._weights import named
from lockstep.errors import FailedPreconditionError, InvalidArgumentError
from lockstep.nn import Module

_has_mesh = False


def init(
    *,
    tensor_degree: int = 1,
    pipeline_degree: int = 1,
    sharding_degree: int = 0,
    timeout: float = 1800,
) -> None:
    """Joins the other ranks, for the rest of the process. What the degrees leave is data-parallel.

    Without it, the first call of another function here joins them with these defaults.
    """
    global _has_mesh
    _state.refuse_in_trace("joining the ranks")
    with _state.exclusive("init()"):
        if _has_mesh:
            raise FailedPreconditionError("the ranks are joined already; call init() once, first")
        _core.make_mesh(sharding_degree, pipeline_degree, tensor_degree, timeout)
        _has_mesh = True
    _state.invalidate_traces()


def _join() -> None:
    if not _has_mesh:
        init()


def rank(axis: str = "world") -> int:
    """This rank's place along an axis: world, data, replica, sharding, pipeline or tensor."""
    _join()
    return _core.rank(_state.choose(_core.Axis, axis, "the axis"))


def size(axis: str = "world") -> int:
    _join()
    return _core.size(_state.choose(_core.Axis, axis, "the axis"))


def no_sync() -> Scope:
    """An eager backward() inside leaves the sum over ranks to a later one, or to the step."""
    return Scope(_core.open_no_sync)


class Cut(NamedTuple):
    """Where tensor parallelism cuts each weight whose name ends in `suffix`."""

    suffix: str
    axis: int
    heads: int = 0  # If set, the axis holds so many heads, and each rank gets equally many.
    sections: int = 1  # Equal parts that are each cut, such as a joint query, key and value.


class Pipeline(NamedTuple):
    """The forward pass and one tuple of its arguments, which are traced to find where to cut."""

    forward: Callable[..., Any]
    example: Sequence[Any]
    stages_per_rank: int = 1
    starts: Sequence[str] = ()  # The modules that later stages begin with. By cost if empty.

    def _plan(self) -> tuple[object, ...]:
        example = tuple(self.example)

        def on_stand_ins(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
            result = self.forward(*map_leaves(example, "input", inputs.get))
            return split_leaves(result, "output")[0]

        return on_stand_ins, split_leaves(example, "input")[0], self.stages_per_rank, self.starts


def parallelize(
    model: Module,
    *,
    sharding_stage: int = 0,
    shard_masters: bool = False,
    cuts: Iterable[Cut | tuple[str, int]] = (),
    pipeline: Pipeline | None = None,
    trains: bool = True,
) -> None:
    """Leaves each rank its part of the weights, and from now on sums gradients over the ranks.

    All ranks call it once, before making an optimizer. Gradients are summed, not averaged, so
    divide the loss by the whole step's count.
    """
    _state.refuse_in_trace("parallelize()")
    _join()
    plan = [Cut(*cut) for cut in cuts]
    trees = [tree for tree in model._trees() if tree.parameters()]
    if len(trees) > 1 and (plan or pipeline):
        raise InvalidArgumentError(
            "a module with a PretrainedModel and weights of its own can only be data-parallel"
        )
    if any(module._is_parallel for module in model.modules()):
        raise FailedPreconditionError("parallelize() was called on this model, or a part of it")
    stages = pipeline._plan() if pipeline else (None, {}, 1, ())
    with _state.tracing(), _state.exclusive("parallelize()"):
        for tree in trees:
            _core.parallelize(tree, *stages, plan, sharding_stage, shard_masters, trains)
    for module in model.modules():
        module._is_parallel = True
    _state.invalidate_traces()


def gather(weights: Iterable[Tensor]) -> dict[str, Tensor]:
    """The whole weights by name on rank 0, and nothing on the others. All ranks call it."""
    _state.refuse_in_trace("gather()")
    return _core.gather_model(named(weights))
