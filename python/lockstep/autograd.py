"""Gradients beyond Tensor.backward: a function with its own backward, and recompute."""

from collections.abc import Callable, Sequence
from typing import Any

from lockstep import _core, _state
from lockstep._tensor import Tensor
from lockstep.errors import InvalidArgumentError


def grad(loss: Tensor, inputs: Tensor | Sequence[Tensor]) -> list[Tensor]:
    """The gradients of `loss` for `inputs`. It adds to no leaf, and frees the graph."""
    with _state.exclusive("grad()"):
        return _core.gradients(loss, [inputs] if isinstance(inputs, Tensor) else inputs)


def recompute[**P, Result](
    function: Callable[P, Result], *args: P.args, **kwargs: P.kwargs
) -> Result:
    """Calls `function` once, and has backward repeat its ops in place of keeping their results.

    It changes no bit of any gradient.
    """
    results = []

    def block(_: list[Tensor]) -> list[Tensor]:
        results.append(function(*args, **kwargs))
        return []

    _core.recompute(block)
    return results.pop()


class FunctionContext:
    """What forward leaves for backward. It may be given any further attribute."""

    def __init__(self) -> None:
        self.saved_tensors: tuple[Any, ...] = ()
        self.needs_input_grad: tuple[bool, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors


def _as_list(result: Any, what: str, allowed: Any) -> list[Any]:
    items = list(result) if isinstance(result, tuple | list) else [result]
    for item in items:
        if not isinstance(item, allowed):
            raise TypeError(f"{what} must be tensors, not a {type(item).__name__}")
    return items


class Function:
    """A function with its own backward, in both modes. Call it with `apply`.

    A subclass has the static methods forward(ctx, *inputs) and backward(ctx, *gradients). Both are
    written in ops, and run with gradients off. Backward returns a gradient or None for each input.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        name = cls.__name__
        context = FunctionContext()
        is_tensor = [isinstance(value, Tensor) for value in inputs]
        several = False

        def forward(_: list[Tensor], needs: list[bool]) -> tuple[list[Tensor], list[Any]]:
            nonlocal several
            of_tensors = iter(needs)
            context.needs_input_grad = tuple(tensor and next(of_tensors) for tensor in is_tensor)
            result = cls.forward(context, *inputs)
            several = isinstance(result, tuple | list)
            saved, context.saved_tensors = context.saved_tensors, ()  # The graph holds them.
            return (
                _as_list(result, f"the outputs of {name}.forward", Tensor),
                _as_list(saved, f"what {name}.forward saves", Tensor | None),
            )

        def backward(saved: list[Any], gradients: list[Tensor]) -> list[Any]:
            context.saved_tensors = tuple(saved)
            result = cls.backward(context, *gradients)
            context.saved_tensors = ()
            results = _as_list(result, f"the results of {name}.backward", Tensor | None)
            if len(results) != len(is_tensor):
                raise InvalidArgumentError(
                    f"{name}.backward returned {len(results)} gradients for {len(is_tensor)} inputs"
                )
            return [one for one, tensor in zip(results, is_tensor, strict=True) if tensor]

        tensors = [value for value in inputs if isinstance(value, Tensor)]
        outputs = _core.apply_function(name, forward, backward, tensors)
        return tuple(outputs) if several else outputs[0]
