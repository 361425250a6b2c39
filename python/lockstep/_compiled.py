"""Static mode: traces a Python function into a program, and runs that in its place."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

from lockstep import _core, _state
from lockstep._dims import DType, Length
from lockstep._programs import StrPath, path_text
from lockstep._structure import map_leaves, split_leaves
from lockstep._tensor import Tensor
from lockstep.autograd import Function
from lockstep.errors import FailedPreconditionError, InvalidArgumentError
from lockstep.nn import Module

type Dynamic = Mapping[str, Sequence[str | None]]

_KEPT_TRACES = 16  # Each holds the memory of its activations.


class _Barrier(Function):
    """Makes a backward pass that reaches a compiled result fail, and not end there unnoticed."""

    @classmethod
    def around(cls, result: Tensor) -> Any:
        if result.dtype in (DType.int64, DType.bool):
            return result
        return cls.apply(result.detach().requires_grad_())

    @staticmethod
    def forward(context: object, result: Tensor) -> Tensor:
        return result

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        raise FailedPreconditionError(
            "no gradient passes through a compiled function; compile the whole step, with "
            "backward() and the optimizer's step(), or detach() its result"
        )


def _first_with_gradient(weights: Iterable[Tensor]) -> list[Tensor]:
    return [weight for weight in weights if weight.requires_grad and weight.grad is not None][:1]


@dataclass
class _Trace:
    native: _core.CompiledFunction
    outputs: Any  # The function's result, with a name in place of each tensor.
    trains: bool
    updated: list[Tensor]  # The weights that its optimizers have.
    differentiable: set[str]  # The results through which an eager call would pass a gradient.
    checked_at: int = -1  # The count of eager backward passes.

    def check_gradients(self, inputs: Mapping[str, Tensor]) -> None:
        """Refuses a training call that would differ from the eager one."""
        for name, tensor in inputs.items():
            if tensor.requires_grad:
                raise FailedPreconditionError(
                    f"no gradient leaves a compiled function, and '{name}' requires one; "
                    "compute it inside, or detach() it"
                )
        if self.checked_at != _state.eager_backwards:
            if weight := _first_with_gradient(self.updated):
                raise FailedPreconditionError(
                    f"'{weight[0].name}' has a gradient from outside the compiled function, "
                    "which its optimizer would not see; move that backward() inside"
                )
            self.checked_at = _state.eager_backwards

    def result(self, tensors: Mapping[str, Tensor], inputs: Mapping[str, Tensor]) -> Any:
        if not self.trains:
            needed = any(tensor.requires_grad for tensor in inputs.values())
            tensors = {
                name: _Barrier.around(tensor) if needed or name in self.differentiable else tensor
                for name, tensor in tensors.items()
            }
        # An optimizer's outputs are absent before a step's last micro-batch.
        return map_leaves(self.outputs, "", lambda _, name: tensors.get(name))


class Compiled[**P, Result]:
    """What lockstep.compile returns."""

    def __init__(self, function: Callable[P, Result], dynamic: Dynamic, schedule: str) -> None:
        self._function = function
        self._signature = inspect.signature(
            function.forward if isinstance(function, Module) else function
        )
        self._dynamic = dynamic
        self._schedule = _state.choose(_core.PipelineSchedule, schedule, "the schedule")
        self._traces: dict[Hashable, _Trace] = {}  # The last one used is last.
        self._last_step = 0
        self._lock = threading.RLock()
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result:
        if _state.thread.tracing:  # It becomes part of the outer program.
            return self._function(*args, **kwargs)
        trace, inputs = self._prepare(self._signature.bind(*args, **kwargs))
        result: Result = trace.result(trace.native(inputs), inputs)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it keeps traces for each instance."""
        if instance is None:
            return self
        key = f"_compiled_{id(self)}"
        if key not in vars(instance):
            method = self._function.__get__(instance, owner)
            vars(instance)[key] = Compiled(method, self._dynamic, self._schedule.name)
        return vars(instance)[key]

    def run_step(self, micro_batches: Sequence[Sequence[Any]]) -> list[Result]:
        """Runs all micro-batches of the open step, each a tuple of arguments. A pipeline needs it."""
        _state.refuse_in_trace("run_step()")
        if not micro_batches or not all(isinstance(one, tuple | list) for one in micro_batches):
            raise TypeError("run_step() takes a tuple of arguments for each micro-batch")
        calls = [self._prepare(self._signature.bind(*one)) for one in micro_batches]
        trace = calls[0][0]
        if any(other is not trace for other, _ in calls):
            raise self._differing_micro_batches()
        inputs = [one for _, one in calls]
        return list(map(trace.result, trace.native.run_step(inputs), inputs))

    def save(self, folder: StrPath) -> None:
        """Stores the last call's program with the present weights, for Program here or in C++."""
        _state.refuse_in_trace("save()")
        self._latest().native.save(path_text(folder))

    def text(self) -> str:
        """The instructions of the last call's program."""
        return self._latest().native.text()

    def _latest(self) -> _Trace:
        if not self._traces:
            raise FailedPreconditionError("the function is traced at its first call; call it once")
        return next(reversed(self._traces.values()))

    @staticmethod
    def _differing_micro_batches() -> Exception:
        return InvalidArgumentError(
            "the micro-batches of a step must run one program, and these would need two; "
            "name the lengths that differ in `dynamic`"
        )

    def _shape(self, name: str, tensor: Tensor) -> tuple[Any, ...]:
        """With names in place of the open lengths."""
        names = self._dynamic.get(name) or self._dynamic.get(name.partition(".")[0], ())
        shape = tensor.shape
        if name in self._dynamic and len(names) > len(shape):
            raise InvalidArgumentError(f"`dynamic` names {len(names)} axes of '{name}', {shape}")
        return (*(a or b for a, b in zip(names, shape, strict=False)), *shape[len(names) :])

    def _prepare(self, call: inspect.BoundArguments) -> tuple[_Trace, dict[str, Tensor]]:
        inputs, constants = split_leaves(call.arguments, "")
        for name, value in constants.items():
            if not isinstance(value, Hashable):
                raise TypeError(
                    f"'{name}' is a {type(value).__name__}; pass lockstep.tensor() of it"
                )
            if not isinstance(value, Module) and any(
                isinstance(member, Tensor) for member in getattr(value, "__dict__", {}).values()
            ):
                raise TypeError(
                    f"the tensors in '{name}', a {type(value).__name__}, would stay as they are now; "
                    "pass them in a dict, a tuple or a list"
                )
        types = {name: (x.dtype, self._shape(name, x)) for name, x in inputs.items()}
        scopes, step, micro_batches = _core.describe_scopes()
        fixed = tuple(
            (name, type(value), value.hex() if isinstance(value, float) else value)  # For -0.0.
            for name, value in constants.items()
        )
        key = (tuple(types.items()), fixed, scopes, micro_batches, _state.mode)
        with self._lock:
            trace = self._traces.get(key)
            # A program sums its own gradients, so another would drop the earlier micro-batches'.
            if micro_batches > 1 and step == self._last_step:
                latest = self._latest()
                if latest.trains and trace is not latest:
                    raise self._differing_micro_batches()
            trace = trace or self._trace(call, types, micro_batches)
            self._traces.pop(key, None)
            self._traces[key] = trace
            self._last_step = step
            if len(self._traces) > _KEPT_TRACES:
                del self._traces[next(iter(self._traces))]
        if trace.trains:
            trace.check_gradients(inputs)
        return trace, inputs

    def _trace(
        self, call: inspect.BoundArguments, types: Mapping[str, Any], micro_batches: int
    ) -> _Trace:
        known = {*types, *self._signature.parameters}
        if unknown := [name for name in self._dynamic if name not in known]:
            raise InvalidArgumentError(f"`dynamic` names '{unknown[0]}', which is no argument")
        outputs = None
        differentiable: set[str] = set()

        def on_stand_ins(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
            nonlocal outputs
            call.arguments = map_leaves(call.arguments, "", inputs.get)
            result = self._function(*call.args, **call.kwargs)
            root = "" if isinstance(result, Mapping) else "output"
            tensors, others = split_leaves(result, root)
            if kinds := [type(other).__name__ for other in others.values() if other is not None]:
                raise TypeError(f"a compiled function returns tensors, not a {kinds[0]}")
            outputs = map_leaves(result, root, lambda name, _: name)
            differentiable.update(name for name, tensor in tensors.items() if tensor.requires_grad)
            if _state.thread.traced_backward:
                weights = (weight for one in list(_state.optimizers) for weight in one._weights)
                if left := _first_with_gradient(weights):
                    raise FailedPreconditionError(
                        f"a compiled function keeps no gradient, and this one ends with that of "
                        f"'{left[0].name}' unused; call its optimizer's step() or zero_grad() "
                        "inside. To sum several batches, use lockstep.step(micro_batches=...)"
                    )
            return tensors

        def length(value: int | str) -> Length:
            return _core.dim_named(value) if isinstance(value, str) else value

        typed = {name: (dtype, [*map(length, shape)]) for name, (dtype, shape) in types.items()}
        with _state.tracing():
            native = _core.CompiledFunction.compile(
                on_stand_ins, typed, micro_batches, self._schedule
            )
        traced = _state.thread
        return _Trace(
            native, outputs, traced.traced_backward, traced.traced_updates, differentiable
        )


@overload
def compile[**P, Result](
    function: Callable[P, Result], *, dynamic: Dynamic | None = None, schedule: str = "1F1B"
) -> Compiled[P, Result]: ...


@overload
def compile[**P, Result](
    *, dynamic: Dynamic | None = None, schedule: str = "1F1B"
) -> Callable[[Callable[P, Result]], Compiled[P, Result]]: ...


def compile(function: Any = None, *, dynamic: Dynamic | None = None, schedule: str = "1F1B") -> Any:
    """Makes a static program of a forward pass, or of a whole step with backward and the update.

    It gives the bytes that the function gives eagerly. The function is traced at its first call,
    and again for other shapes, scopes or arguments that are no tensors, and after eval() or the
    like. Its Python code runs only then.

    dynamic: names for the lengths that may vary, such as {"ids": ("batch", "seq")}.
    schedule: for a pipeline, FThenB, 1F1B, VPP or ZBH1.
    """
    if function is None:
        return functools.partial(compile, dynamic=dynamic, schedule=schedule)
    if not isinstance(dynamic, Mapping | None) or not all(
        isinstance(names, tuple | list) for names in (dynamic or {}).values()
    ):
        raise TypeError('`dynamic` has a tuple of names for each argument, as in ("batch",)')
    return Compiled(function, dict(dynamic or {}), schedule)
