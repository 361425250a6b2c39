"""Tensors, against NumPy."""

import numpy as np
import pytest

import lockstep as ls
from lockstep.nn import functional as F

RANDOM = np.random.default_rng(0)
A, B = RANDOM.uniform(0.5, 2, (2, 2, 3, 4)).astype(np.float32)
IDS = np.array([[1, 0], [1, 1]])


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def check(tensor, array):
    assert tensor.shape == np.shape(array)
    np.testing.assert_allclose(np.asarray(tensor), array, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(
    "text",
    """a + b; 2 - a; a * b[0]; 1 / a; a ** 2; 2 ** a; -a; abs(a - 1); np.float32(2) * a; a < b; a >= 1; 1 < a;
    a == a; a != b; (a > 1) & (b > 1); (a > 1) | (b > 1); ~(a > 1); a @ b[0].T; a.T; a.reshape(4, -1);
    a.sum(); a.sum(1); a.mean((0, 2)); a.argmax(); a.argmax(0); a.argmax(-1); a.flatten(); a[:, :1].squeeze(1);
    a[1]; a[-1, 2, -4]; a[:, 1:]; a[..., -2:]; a[None, ..., None, 1]; a[:, 1:99]; a[:, 2:1]; a[ids]; a[0][ids];
    a[0, 0][ids]; a[np.int64(1)]; ids * 2 - 1""".split(";"),  # noqa: SIM905
)
def test_what_numpy_spells_alike(text):
    arrays = dict(a=A, b=B, ids=IDS)
    tensors = {name: ls.tensor(array) for name, array in arrays.items()}
    check(eval(text.strip(), {"np": np}, tensors), eval(text.strip(), {"np": np}, arrays))


def test_what_numpy_spells_otherwise():
    a, b = ls.tensor(A), ls.tensor(B)
    for name in ["exp", "log", "sqrt", "sin", "cos", "tanh", "sign"]:
        check(getattr(a, name)(), getattr(np, name)(A))
    check(ls.sqrt(a), np.sqrt(A))
    check(ls.sigmoid(a), 1 / (1 + np.exp(-A)))
    check((a - 1).relu(), np.maximum(A - 1, 0))
    check(F.silu(a), A / (1 + np.exp(-A)))
    check(F.gelu(a, "tanh"), A / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (A + 0.044715 * A**3))))
    check(a.clamp(1, 1.5), A.clip(1, 1.5))
    check(a.masked_fill(b > 1, -1), np.where(B > 1, -1, A))
    check(ls.where(a > b, a, b), np.maximum(A, B))
    check(a.amax(1, keepdim=True), A.max(1, keepdims=True))
    check(a.softmax(1), softmax(A, 1))
    check(a.log_softmax(-1), np.log(softmax(A, -1)))
    check(a.permute(2, 0, 1), A.transpose(2, 0, 1))
    check(a.flatten(0, 1), A.reshape(6, 4))
    check(a.split(2, dim=1)[1], A[:, 2:])
    check(a.chunk(2, dim=-1)[1], A[..., 2:])
    check(ls.cat([a, b], 1), np.concatenate([A, B], 1))
    check(ls.stack([a, b], -1), np.stack([A, B], -1))
    check(a[0, :2].gather(1, ls.tensor(IDS)), np.take_along_axis(A[0, :2], IDS, 1))
    check(F.linear(a, b[0], b[1, :, 0]), A @ B[0].T + B[1, :, 0])
    check(F.rms_norm(a, weight=b[0, 0]), A / np.sqrt((A * A).mean(-1, keepdims=True)) * B[0, 0])
    check(F.mse_loss(a, b), ((A - B) ** 2).mean())
    counted = -np.log(softmax(A[0], -1))[[0, 2], [3, 1]]
    check(F.cross_entropy(a[0], ls.tensor([3, -100, 1])), counted.mean())


def test_attention():
    query, key, value = RANDOM.normal(size=(3, 1, 5, 2, 4)).astype(np.float32)
    seen = np.tri(5, dtype=bool) & ~np.tri(5, k=-3, dtype=bool) & [True, False, True, True, True]
    scores = np.where(seen, np.einsum("bqhw,bkhw->bhqk", query, key) * 0.3, -np.inf)
    mixed = F.attention(
        *map(ls.tensor, (query, key, value)),
        causal=True,
        key_mask=ls.tensor([[True, False, True, True, True]]),
        scale=0.3,
        window=3,
    )
    check(mixed, np.einsum("bhqk,bkhw->bqhw", softmax(scores, -1), value))


@pytest.mark.parametrize(
    ("given", "held"),
    [
        *[(same, same) for same in ("float32", "float16", "int64", "bool")],
        *[("float64", "float32"), ("int32", "int64"), ("uint8", "int64")],
    ],
)
def test_arrays_cross_both_ways(given, held):
    whole = (A * 3 - 2).clip(0).astype(given)
    for array in (whole, whole.T, whole[:, ::-2], whole[:0], np.array(whole[0, 0, 0])):
        tensor = ls.from_dlpack(array)
        for back in (tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor)):
            assert (back.dtype, back.shape) == (held, array.shape)
            assert back.tobytes() == tensor.tobytes() == array.astype(held).tobytes()


def test_arrays_are_copies():
    array = np.ones(2, np.float32)
    tensor = ls.from_numpy(array)
    array[0] = tensor.numpy()[1] = 5
    assert tensor.tolist() == [1, 1]
    with pytest.raises(BufferError):
        np.from_dlpack(tensor, copy=False)
    assert ls.from_dlpack(tensor.bfloat16()).tobytes() == b"\x80\x3f" * 2


def test_lists():
    for data, dtype in [([[1, 2**62 + 1]], ls.int64), ([1, 0.5], ls.float32), (True, ls.bool)]:
        assert (ls.tensor(data).dtype, ls.tensor(data).tolist()) == (dtype, data)
    assert ls.tensor([[], []]).shape == (2, 0)
    assert f"{ls.tensor([0.25]):.1%}" == "25.0%"
    assert repr(ls.arange(2)) == "tensor([0, 1], shape=(2,), dtype=lockstep.int64)"


def test_randn_follows_the_seed():
    first, second = ls.randn(100, 100), ls.randn(100, 100)
    assert abs(first.numpy().std() - 1) < 0.05 and first.tobytes() != second.tobytes()
    ls.manual_seed(42)
    assert ls.randn(100, 100).tobytes() == first.tobytes()


def test_gradients():
    x = ls.tensor(A, requires_grad=True)
    check(ls.autograd.grad((x * x).sum(), x)[0], 2 * A)
    assert x.grad is None
    y = x.sin()
    y.register_hook(lambda gradient: gradient * 3)
    y.sum().backward()
    check(x.grad, 3 * np.cos(A))
    same = x
    with ls.no_grad():
        x -= x.grad
    check(same, A - 3 * np.cos(A))
