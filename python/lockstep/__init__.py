"""Lockstep trains transformer models, eagerly or compiled, with the same bits in every layout.

train() and the other commands take the flags of the `lockstep` program as keywords. Tensor, nn,
optim and compile() are for a model and a loop of your own. Program serves what either compiled.
"""

from lockstep import _loading  # noqa: F401

# isort: split
from lockstep import _core, autograd, distributed, errors, nn, optim
from lockstep._compiled import Compiled, compile
from lockstep._dims import Dim, DType
from lockstep._functions import (
    arange,
    cat,
    from_dlpack,
    from_numpy,
    full,
    matmul,
    maximum,
    minimum,
    ones,
    randn,
    stack,
    tensor,
    where,
    zeros,
)
from lockstep._results import TrainResult
from lockstep._scopes import autocast, manual_seed, no_grad, step
from lockstep._tensor import Tensor
from lockstep._weights import load_weights, save_weights
from lockstep.autograd import recompute
from lockstep.commands import compile_program, evaluate, export, generate, plan, predict, train
from lockstep.errors import Error, Interrupted
from lockstep.pretrained import PretrainedModel
from lockstep.program import Program

__all__ = [
    "Compiled",
    "DType",
    "Dim",
    "Error",
    "Interrupted",
    "PretrainedModel",
    "Program",
    "Tensor",
    "TrainResult",
    "arange",
    "autocast",
    "autograd",
    "bfloat16",
    "cat",
    "compile",
    "compile_program",
    "cos",
    "distributed",
    "errors",
    "evaluate",
    "exp",
    "export",
    "float16",
    "float32",
    "from_dlpack",
    "from_numpy",
    "full",
    "generate",
    "get_num_threads",
    "int64",
    "load_weights",
    "log",
    "manual_seed",
    "matmul",
    "maximum",
    "minimum",
    "nn",
    "no_grad",
    "ones",
    "optim",
    "plan",
    "predict",
    "randn",
    "recompute",
    "relu",
    "save_weights",
    "set_num_threads",
    "sigmoid",
    "sin",
    "softmax",
    "sqrt",
    "stack",
    "step",
    "tanh",
    "tensor",
    "train",
    "where",
    "zeros",
]

float32 = DType.float32
float16 = DType.float16
bfloat16 = DType.bfloat16
int64 = DType.int64
bool = DType.bool

exp, log, sqrt = Tensor.exp, Tensor.log, Tensor.sqrt
sin, cos, tanh = Tensor.sin, Tensor.cos, Tensor.tanh
sigmoid, relu, softmax = Tensor.sigmoid, Tensor.relu, Tensor.softmax

set_num_threads = _core.set_thread_count
get_num_threads = _core.thread_count
