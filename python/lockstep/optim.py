"""Optimizers, their schedules, and loss scaling. All work eagerly and in a compiled function."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from lockstep import _core, _state
from lockstep._programs import StrPath, path_text
from lockstep._tensor import Tensor

# From the count of updates so far to the factor on the learning rate. It is written in ops.
type Schedule = Callable[[Tensor], Tensor]


def constant_schedule(warmup: int = 0) -> Schedule:
    """Each schedule rises from 0 to 1 over `warmup` updates."""
    return _core.constant_schedule(warmup)


def linear_schedule(warmup: int, total: int) -> Schedule:
    return _core.linear_schedule(warmup, total)


def cosine_schedule(warmup: int, total: int) -> Schedule:
    return _core.cosine_schedule(warmup, total)


def polynomial_schedule(warmup: int, total: int, power: float, end_factor: float) -> Schedule:
    return _core.polynomial_schedule(warmup, total, power, end_factor)


class LossScaler:
    """For float16: call scaler.backward(loss), and then optimizer.step(scaler)."""

    def __init__(self, initial_scale: float = 32768, growth_interval: int = 2000) -> None:
        self._native = _core.LossScaler(initial_scale, growth_interval)

    def backward(self, loss: Tensor, *, gradient_sum: str = "exact") -> None:
        chosen = _state.choose(_core.GradientSum, gradient_sum, "gradient_sum")
        with _state.exclusive("backward()"):
            _state.count_backward()
            self._native.backward(loss, chosen)

    def state(self) -> list[Tensor]:
        """What a resume needs, for save_weights()."""
        return self._native.state()


class StepReport(NamedTuple):
    grad_norm: Tensor  # Before clipping.
    learning_rate: Tensor
    loss_scale: Tensor | None  # These two need a loss scaler.
    skipped: Tensor | None


class Optimizer:
    """What AdamW and SGD share. Each of them also takes these keywords:

    schedule: the factor on `lr`.
    decays: says which weights have weight decay. All do without it.
    max_grad_norm: clips to this global norm. Zero is off.
    offload_dir: keeps the moments in a file there.
    """

    __slots__ = ("__weakref__", "_native", "_weights")  # So that `optimizer.lr = ...` is an error.
    _native: _core.Optimizer

    def __init__(self, params: Iterable[Tensor]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes a list of tensors, not one tensor")
        self._weights = list(params)
        if not all(isinstance(weight, Tensor) for weight in self._weights):
            raise TypeError("an optimizer takes tensors, and no groups; see its keyword `decays`")
        _state.optimizers.add(self)

    def step(self, scaler: LossScaler | None = None) -> StepReport:
        """Clips, updates each weight that has a gradient, and clears the gradients."""
        with _state.exclusive("an optimizer's step()"):
            if _state.thread.tracing:
                _state.thread.traced_updates += self._weights
            return StepReport(*self._native.step(scaler._native if scaler else None))

    def zero_grad(self) -> None:
        """Drops gradients that no step has used. After step() there are none."""
        for weight in self._weights:
            weight.grad = None

    def state(self) -> list[Tensor]:
        """The count of updates and the moments: a resume needs them, the weights and manual_seed."""
        return self._native.state()


def _options(
    lr: float,
    schedule: Schedule | None,
    weight_decay: float,
    decays: Callable[[Tensor], bool] | None,
    max_grad_norm: float,
    offload_dir: StrPath,
) -> _core.OptimizerOptions:
    def factor(updates: Tensor) -> Tensor:
        result = schedule(updates) if schedule else None
        if not isinstance(result, Tensor):
            raise TypeError(f"a schedule returns a tensor, not a {type(result).__name__}")
        return result

    return _core.OptimizerOptions(
        lr,
        factor if schedule else None,
        weight_decay,
        (lambda weight: bool(decays(weight))) if decays else None,
        max_grad_norm,
        path_text(offload_dir),
    )


class AdamW(Optimizer):
    """Adam with decoupled weight decay, and PyTorch's defaults."""

    __slots__ = ()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        schedule: Schedule | None = None,
        decays: Callable[[Tensor], bool] | None = None,
        max_grad_norm: float = 0,
        offload_dir: StrPath = "",
    ) -> None:
        super().__init__(params)
        options = _options(lr, schedule, weight_decay, decays, max_grad_norm, offload_dir)
        self._native = _core.Optimizer.adamw(self._weights, options, *betas, eps)


class SGD(Optimizer):
    __slots__ = ()

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        schedule: Schedule | None = None,
        decays: Callable[[Tensor], bool] | None = None,
        max_grad_norm: float = 0,
        offload_dir: StrPath = "",
    ) -> None:
        super().__init__(params)
        options = _options(lr, schedule, weight_decay, decays, max_grad_norm, offload_dir)
        self._native = _core.Optimizer.sgd(self._weights, options, momentum)
