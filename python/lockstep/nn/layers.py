"""The common layers. Their parameters have PyTorch's names, shapes and kinds of initial values."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from lockstep import _core, _state
from lockstep._tensor import Tensor
from lockstep.errors import InvalidArgumentError
from lockstep.nn import functional
from lockstep.nn.init import Initializer, normal
from lockstep.nn.module import Module


class Layer(Module):
    """A module whose weights and forward pass are the library's."""

    def __init__(self, *lengths: int) -> None:
        super().__init__()
        if not all(hasattr(length, "__index__") and length > 0 for length in lengths):
            raise InvalidArgumentError(f"a {type(self).__name__} cannot have the sizes {lengths}")
        self._lengths = lengths
        self._weights: dict[str, Tensor] = {}  # So that each is always the same object.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self._lengths))})"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("weight", "bias"):
            if value is getattr(self, name, None):  # As after `layer.weight -= change`.
                return
            raise AttributeError(
                f"a layer's {name} cannot be replaced; copy_() to it, or to tie it to another, "
                "call nn.functional.linear() with that"
            )
        super().__setattr__(name, value)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._placed()(*args, **kwargs)

    def _own_weights(self) -> dict[str, Tensor]:
        native = self._placed()
        prefix = f"{native.path()}." if native.path() else ""
        for weight in native.parameters():  # An adapter adds some.
            self._weights.setdefault(weight.name.removeprefix(prefix), weight)
        return self._weights

    def _all_weights(self) -> Iterator[tuple[str, Tensor]]:
        members = dict(super()._all_weights())
        return iter({**self._own_weights(), **members}.items())

    def recompute_(self, value: bool = True) -> Self:
        if not self._is_own_tree:
            return super().recompute_(value)
        self._placed().set_recompute(value)  # Each of its blocks.
        _state.invalidate_traces()
        return self


class _Weighted(Layer):
    @property
    def weight(self) -> Tensor:
        return (self._weights or self._own_weights())["weight"]

    @property
    def bias(self) -> Tensor | None:
        return (self._weights or self._own_weights()).get("bias")


class Linear(_Weighted):
    """With `init`, the bias starts at zero. LoRA's "all-linear" leaves out one that `is_output`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        init: Initializer | None = None,
        is_output: bool = False,
    ) -> None:
        super().__init__(in_features, out_features)
        self.in_features, self.out_features = in_features, out_features
        self._options = (bool(bias), init, is_output)

    def _build(self, place: _core.Place) -> _core.Module:
        return _core.Linear(place, *self._lengths, *self._options)


class Embedding(_Weighted):
    def __init__(
        self, num_embeddings: int, embedding_dim: int, *, init: Initializer | None = None
    ) -> None:
        super().__init__(num_embeddings, embedding_dim)
        self._init = init or normal(1)

    def _build(self, place: _core.Place) -> _core.Module:
        return _core.Embedding(place, *self._lengths, self._init)


class LayerNorm(_Weighted):
    def __init__(self, width: int, eps: float = 1e-5) -> None:
        super().__init__(width)
        self._eps = eps

    def _build(self, place: _core.Place) -> _core.Module:
        return _core.LayerNorm(place, *self._lengths, self._eps)


class RMSNorm(_Weighted):
    def __init__(self, width: int, eps: float = 1e-6) -> None:
        super().__init__(width)
        self._eps = eps

    def _build(self, place: _core.Place) -> _core.Module:
        return _core.RmsNorm(place, *self._lengths, self._eps)


class Dropout(Layer):
    """In training, it needs an open lockstep.step()."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self._rate = p

    @property
    def p(self) -> float:
        return self._rate

    def _build(self, place: _core.Place) -> _core.Module:
        return _core.Dropout(place, self._rate)


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.relu()


class Tanh(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()


class SiLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x)


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(x, self.approximate)


class ModuleList(Module):
    def __init__(self, modules: Iterable[Module] = ()) -> None:
        super().__init__()
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> Self:
        if not isinstance(module, Module):
            raise TypeError(f"a {type(self).__name__} holds modules, not a {type(module).__name__}")
        setattr(self, str(len(self)), module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: int | slice) -> Any:
        return list(self)[index]


class Sequential(ModuleList):
    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
