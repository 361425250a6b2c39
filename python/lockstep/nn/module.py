"""Modules, written as in PyTorch, on the library's named trees of parameters.

The library builds a tree from the root down, since a weight's initial values follow from its full
name. Python builds one from the leaves up. So a module here is only a description until it is first
used, and then the whole tree that it is in is *placed*: each module gets its native twin.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from lockstep import _core, _state
from lockstep._functions import from_dlpack
from lockstep._scopes import no_grad
from lockstep._tensor import Tensor
from lockstep.autograd import recompute
from lockstep.errors import FailedPreconditionError, InvalidArgumentError
from lockstep.nn.init import Initializer


def _owner_of(member: Module | Parameter) -> Module | None:
    return None if member._owner is None else member._owner()


class Parameter(Tensor):
    """A float32 weight: Parameter(tensor), or Parameter(shape, init=nn.init.normal(0.02))."""

    __slots__ = ("_init", "_is_made", "_owner", "_shape")

    def __init__(self, data: Tensor | Sequence[int], init: Initializer | None = None) -> None:
        if isinstance(data, Tensor) != (init is None):
            raise TypeError("a Parameter takes a tensor, or a shape and `init`")
        self._shape = data.shape if isinstance(data, Tensor) else tuple(data)
        if not all(hasattr(length, "__index__") and length >= 0 for length in self._shape):
            raise InvalidArgumentError(f"a Parameter cannot have the shape {self._shape}")
        self._init = _core.Initializer.copy_of(data) if isinstance(data, Tensor) else init
        self._owner: weakref.ref[Module] | None = None
        self._is_made = False

    def _make(self, owner: _core.Module, name: str) -> None:
        assert self._init is not None
        self._handle = object.__getattribute__(
            owner.add_parameter(name, self._shape, self._init), "_handle"
        )
        self._init = None
        self._is_made = True

    def __getattr__(self, name: str) -> Any:
        """The extension module asks for the handle at the first use."""
        if name != "_handle":
            raise AttributeError(f"a tensor has no attribute '{name}'")
        if (owner := _owner_of(self)) is not None:
            owner._placed()
        else:
            seeds = _state.seeds
            root = _core.Module(_core.Place.root(seeds.seed))
            self._make(root, f"parameter.{next(seeds.draws)}")
        return object.__getattribute__(self, name)


class Module:
    """Assign its layers and parameters in __init__, and write forward()."""

    _native: _core.Module | None = None
    _is_own_tree = False  # It keeps its weights' names inside another module.
    _is_parallel = False
    _adapters_off = False

    def __init__(self) -> None:
        self._members: dict[str, Module | Parameter] = {}
        self._owner: weakref.ref[Module] | None = None
        self._seeds = _state.seeds
        self._training = True
        self._recomputes = False
        self._token = _state.new_token()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward()")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with _core.Scope(functools.partial(_core.open_module, self._placed().path())):
            if self._recomputes:
                return recompute(self.forward, *args, **kwargs)
            return self.forward(*args, **kwargs)

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self.named_children()]
        inside = "".join(f"\n{line}" for line in lines).replace("\n", "\n  ")
        return f"{type(self).__name__}({inside}{'\n' if lines else ''})"

    # The tree

    def __setattr__(self, name: str, value: Any) -> None:
        members = self.__dict__.get("_members")
        if isinstance(value, Module | Parameter):
            if members is None:
                raise AttributeError("call super().__init__() before assigning a module or weight")
            if members.get(name) is not value:
                self._adopt(name, value)
        elif isinstance(value, list | tuple | dict) and any(
            isinstance(item, Module | Parameter)
            for item in (value.values() if isinstance(value, dict) else value)
        ):
            raise TypeError(f"'{name}' would hide its weights from parameters(); use a ModuleList")
        elif isinstance(getattr(value, "__wrapped__", None), Module):
            raise TypeError(
                f"'{name}' is a compiled module, which would hide its weights and pass no gradient; "
                "assign the module itself, and compile the whole step"
            )
        elif not name.startswith("_"):
            if members:
                self._disown(name)
            if _state.thread.tracing and isinstance(value, Tensor):
                raise FailedPreconditionError(
                    f"a compiled function would set '{name}' only while it is traced; "
                    "return the tensor, or copy_() to a frozen Parameter"
                )
            was_read = self._native is not None and name in self.__dict__
            if was_read and not _state.thread.tracing and self.__dict__[name] is not value:
                _state.invalidate_traces()
        elif members:
            self._disown(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._disown(name)
        super().__delattr__(name)

    def __getstate__(self) -> object:
        raise TypeError("a module cannot be copied or pickled; use state_dict() or save_weights()")

    def _disown(self, name: str) -> None:
        if name not in self._members:
            return
        if self._native is not None:
            raise FailedPreconditionError(f"'{name}' cannot be replaced once the model is in use")
        member = self._members.pop(name)
        if self._owns(member):
            member._owner = None

    def _owns(self, member: Module | Parameter) -> bool:
        return _owner_of(member) is self

    def _adopt(self, name: str, member: Module | Parameter) -> None:
        """A member that has an owner is shared, and keeps the name that it has there."""
        if isinstance(member, Module) and any(inner is self for inner in member.modules()):
            raise InvalidArgumentError(f"'{name}' would put a module inside itself")
        is_free = _owner_of(member) is None
        is_free &= not (isinstance(member, Module) and member._is_own_tree)
        if is_free and (member._native if isinstance(member, Module) else member._is_made):
            raise FailedPreconditionError(
                f"'{name}' was used before it was put in this module, which fixed its weights' names"
            )
        self._disown(name)
        if is_free:
            if self._native is not None:
                self._place_member(self._native, name, member)
            member._owner = weakref.ref(self)
        self._members[name] = member
        if self._native is not None:
            _state.invalidate_traces()

    def _build(self, place: _core.Place) -> _core.Module:
        return _core.Module(place)

    def _place(self, place: _core.Place) -> None:
        native = self._build(place)
        native.set_training(self._training)
        seen = set()
        for name, member in self._members.items():
            if self._owns(member) and id(member) not in seen:
                seen.add(id(member))
                self._place_member(native, name, member)
        self._native = native

    @staticmethod
    def _place_member(native: _core.Module, name: str, member: Module | Parameter) -> None:
        if isinstance(member, Module):
            member._place(native.child(name))
        else:
            member._make(native, name)

    def _placed(self) -> Any:
        """The native twin."""
        if self._native is None:
            if "_members" not in self.__dict__:
                raise AttributeError(f"{type(self).__name__} does not call super().__init__()")
            if (owner := _owner_of(self)) is not None:
                owner._placed()
            else:
                self._place(_core.Place.root(next(self._seeds.models)))
        return self._native

    def _trees(self) -> list[_core.Module]:
        """The native twins that have all weights between them."""
        inside = set(self.modules())
        return [module._placed() for module in self.modules() if _owner_of(module) not in inside]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return ((name, m) for name, m in self._members.items() if isinstance(m, Module))

    def modules(self) -> Iterator[Module]:
        """This one and all below it, each once."""
        below = (inner for _, child in self.named_children() for inner in child.modules())
        return iter(dict.fromkeys([self, *below]))

    # Weights

    def _all_weights(self) -> Iterator[tuple[str, Tensor]]:
        for name, member in self._members.items():
            if isinstance(member, Module):
                yield from ((f"{name}.{inner}", weight) for inner, weight in member._all_weights())
            else:
                yield name, member

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """In the order of their assignment. A shared one comes once."""
        self._placed()
        first: dict[int, tuple[str, Tensor]] = {}
        for name, weight in self._all_weights():
            first.setdefault(id(weight), (name, weight))
        return list(first.values())

    def parameters(self) -> list[Tensor]:
        return [weight for _, weight in self.named_parameters()]

    def trainable_parameters(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    def state_dict(self) -> dict[str, Tensor]:
        """The weights themselves, not copies."""
        return {name: weight.detach() for name, weight in self.named_parameters()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copies tensors, or arrays of another library, to all weights, or on an error, to none."""
        weights = dict(self.named_parameters())
        if odd := sorted(weights.keys() ^ state.keys()):
            raise InvalidArgumentError(f"only the model or only the state has {', '.join(odd)}")
        values = {name: from_dlpack(value).float() for name, value in state.items()}
        for name, value in values.items():
            if value.shape != weights[name].shape:
                raise InvalidArgumentError(f"'{name}' is {weights[name].shape}, not {value.shape}")
        with no_grad():
            for name, value in values.items():
                weights[name].copy_(value)

    def requires_grad_(self, value: bool = True) -> Self:
        for weight in self.parameters():
            weight.requires_grad_(value)
        return self

    def zero_grad(self) -> None:
        for weight in self.parameters():
            weight.grad = None

    # Modes

    @property
    def training(self) -> bool:
        return self._training

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            if module._training != bool(mode):
                module._training = bool(mode)
                _state.toggle(module._token)
            if module._native is not None:
                module._native.set_training(bool(mode))
        return self

    def eval(self) -> Self:
        return self.train(False)

    def recompute_(self, value: bool = True) -> Self:
        """Has backward compute this module's activations again, in place of keeping them."""
        self._recomputes = value
        _state.invalidate_traces()
        return self
