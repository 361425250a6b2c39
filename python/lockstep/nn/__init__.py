"""Modules, layers and adapters."""

from lockstep.nn import functional, init
from lockstep.nn.adapters import (
    LoraConfig,
    add_lora,
    lora_disabled,
    narrow_frozen_weights,
    quantize,
)
from lockstep.nn.layers import (
    GELU,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    ModuleList,
    ReLU,
    RMSNorm,
    Sequential,
    SiLU,
    Tanh,
)
from lockstep.nn.module import Module, Parameter

__all__ = [
    "GELU",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "LoraConfig",
    "Module",
    "ModuleList",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "SiLU",
    "Tanh",
    "add_lora",
    "functional",
    "init",
    "lora_disabled",
    "narrow_frozen_weights",
    "quantize",
]
