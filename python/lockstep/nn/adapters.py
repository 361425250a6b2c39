"""LoRA, and frozen weights in fewer bits."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lockstep import _core, _state
from lockstep.errors import InvalidArgumentError
from lockstep.nn.module import Module

_ADAPTERS_OFF = _state.new_token()


def _names(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    """The fields have PEFT's names, and the defaults of lockstep.train."""

    r: int = 16
    lora_alpha: float = 32
    lora_dropout: float = 0.05
    use_rslora: bool = False
    target_modules: str | Sequence[str] = ()  # Or "all-linear". Queries and values if empty.
    modules_to_save: str | Sequence[str] = ()

    def _options(self) -> _core.LoraOptions:
        scale = (self.r, self.lora_alpha, self.lora_dropout, self.use_rslora)
        return _core.LoraOptions(*scale, _names(self.target_modules), _names(self.modules_to_save))


@contextlib.contextmanager
def _changing(model: Module, what: str) -> Iterator[_core.Module]:
    _state.refuse_in_trace(what)
    tree, *others = model._trees()
    if others:
        raise InvalidArgumentError(f"call {what} on the PretrainedModel inside this module")
    with _state.exclusive(what):
        _state.invalidate_traces()
        yield tree


def add_lora(model: Module, config: LoraConfig | None = None) -> None:
    """Freezes the model, and adds an adapter. Call it once, before making an optimizer."""
    with _changing(model, "add_lora()") as tree:
        tree.add_lora((config or LoraConfig())._options())


@contextlib.contextmanager
def lora_disabled(model: Module) -> Iterator[None]:
    """Inside, the layers compute as if they had no adapters."""
    if model._adapters_off:
        yield
        return

    def switch(off: bool) -> None:
        model._adapters_off = off
        _state.toggle(model._token ^ _ADAPTERS_OFF)
        for tree in model._trees():
            tree.set_lora_enabled(not off)

    switch(True)
    try:
        yield
    finally:
        switch(False)


def quantize(model: Module, format: str) -> None:
    """Holds the frozen Linear layers of the model's blocks as "int8" or "nf4"."""
    with _changing(model, "quantize()") as tree:
        tree.quantize(_state.choose(_core.Quantization, format, "the format"))


def narrow_frozen_weights(model: Module) -> None:
    """Leaves in 16 bits each other frozen matrix that its file has so. It changes no result."""
    with _changing(model, "narrow_frozen_weights()") as tree:
        tree.narrow_frozen_weights()
