"""The layers' ops, and losses."""

from lockstep._core import ops
from lockstep._tensor import Tensor
from lockstep.errors import InvalidArgumentError

IGNORE_LABEL = -100

relu = Tensor.relu
softmax = Tensor.softmax
log_softmax = Tensor.log_softmax


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise InvalidArgumentError(f"approximate must be none or tanh, not {approximate!r}")
    return ops.gelu(x) if approximate == "none" else ops.gelu_tanh(x)


def silu(x: Tensor) -> Tensor:
    return ops.silu(x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.linear(x, weight, bias)


def embedding(ids: Tensor, weight: Tensor) -> Tensor:
    return ops.embedding(weight, ids)


def layer_norm(x: Tensor, *, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Along the last axis."""
    return ops.layer_norm(x, weight, bias, eps)


def rms_norm(x: Tensor, *, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """Along the last axis."""
    return ops.rms_norm(x, weight, eps)


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """In training, it needs an open lockstep.step()."""
    return ops.dropout(x, p if training else 0)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    causal: bool = False,
    key_mask: Tensor | None = None,
    relative_bias: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0,
    window: int = 0,
) -> Tensor:
    """On [batch, length, heads, width], with no transposes. Memory is linear in the length.

    The keys' heads divide the queries'. `key_mask` is bool [batch, keys], and False hides a key.
    """
    return ops.attention(query, key, value, causal, key_mask, relative_bias, scale, dropout, window)


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise InvalidArgumentError(f"the reduction must be mean, sum or none, not {reduction!r}")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def cross_entropy(logits: Tensor, labels: Tensor, *, reduction: str = "mean") -> Tensor:
    """The classes are the last axis of `logits`. A label of -100 does not count."""
    losses = ops.cross_entropy(logits, labels)
    if reduction == "mean":
        return losses.sum() / (labels != IGNORE_LABEL).float().sum()
    return _reduce(losses, reduction)


def mse_loss(prediction: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _reduce(ops.squared_error(prediction, target), reduction)


def binary_cross_entropy_with_logits(
    logits: Tensor, target: Tensor, *, reduction: str = "mean"
) -> Tensor:
    return _reduce(ops.binary_cross_entropy_with_logits(logits, target), reduction)
