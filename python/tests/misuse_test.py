"""Misuse raises an exception, and leaves the library usable."""

import copy
import gc
import itertools
import threading

import numpy as np
import pytest

import lockstep as ls
from lockstep import nn
from lockstep.nn import functional as F


@pytest.fixture(autouse=True)
def leaves_no_scope_open():
    yield
    x = ls.tensor([[3.0]], requires_grad=True)
    assert (x @ x).dtype == ls.float32
    (x @ x).backward()
    assert x.grad.item() == 6
    with pytest.raises(ValueError, match=r"lockstep\.step\(\)"):
        F.dropout(x)


def leaf():
    return ls.ones(2).requires_grad_()


def hooked(hook):
    x = leaf()
    y = x * 2
    y.register_hook(lambda _: hook(x, y))
    y.sum().backward()


def function(forward=lambda ctx, x: x * 2, backward=lambda ctx, gradient: gradient):
    members = dict(forward=staticmethod(forward), backward=staticmethod(backward))
    type("Own", (ls.autograd.Function,), members).apply(leaf()).sum().backward()


def traced(body, **options):
    return ls.compile(lambda x: body(x), **options)(ls.ones(2, 2))


def used(module):
    module.parameters()
    return module


def escaped():
    kept = []
    traced(kept.append)
    return kept[0]


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("ls.Tensor()", TypeError, "lockstep.tensor"),
        ("ls.Tensor.__new__(ls.Tensor).exp()", TypeError, ""),
        ("ls.tensor([[1], [2, 3]])", ValueError, "differ in length"),
        ("ls.tensor(['a'])", TypeError, "str"),
        ("ls.tensor(None)", TypeError, "NoneType"),
        ("ls.tensor(2**63)", OverflowError, "int64"),
        ("ls.tensor(np.ones(2, complex))", TypeError, "complex"),
        ("ls.tensor(np.ones(2, np.uint64))", TypeError, "uint64"),
        ("ls.tensor(np.array(['a']))", TypeError, "ndarray"),
        ("ls.zeros(-1)", ValueError, "negative"),
        ("ls.zeros(2**40, 2**40)", ls.Error, ""),
        ("ls.zeros(2**50)", (ls.Error, MemoryError), "memory"),
        ("ls.ones(2) + ls.ones(3)", ValueError, r"add\(f32\[2\], f32\[3\]\)"),
        ("ls.ones(2) + 'a'", TypeError, "unsupported"),
        ("ls.ones(2) + np.ones(2)", TypeError, "ndarray"),
        ("np.ones(2) * ls.ones(2)", TypeError, "ndarray"),
        ("ls.arange(2) * 0.5", ValueError, r"float\(\)"),
        ("ls.ones(2)[2]", IndexError, "outside"),
        ("ls.ones(2, 2)[ls.tensor([2])]", ValueError, ""),
        ("ls.ones(2).item()", ValueError, "not one number"),
        ("leaf().backward()", ValueError, r"sum\(\)"),
        ("leaf().copy_(ls.ones(2))", ValueError, r"no_grad\(\)"),
        ("hooked(lambda x, y: y.sum().backward())", RuntimeError, "during backward"),
        ("hooked(lambda x, y: y.remove_hooks())", RuntimeError, "during backward"),
        ("hooked(lambda x, y: 1)", TypeError, "int"),
        ("hooked(lambda x, y: ls.ones(3))", ValueError, "returned"),
        ("function(forward=lambda ctx, x: None)", TypeError, "Own.forward"),
        ("function(backward=lambda ctx, g: (g, g))", ValueError, "2 gradients for 1"),
        ("function(backward=lambda ctx, g: 1 / 0)", ZeroDivisionError, ""),
        ("traced(lambda x: x.sum().item())", ValueError, "traced"),
        ("traced(lambda x: 1 / 0)", ZeroDivisionError, ""),
        ("traced(lambda x: 1)", TypeError, "returns tensors"),
        ("traced(lambda x: ls.step().__enter__())", RuntimeError, "cannot be traced"),
        ("traced(lambda x: ls.randn(2))", RuntimeError, "cannot be traced"),
        ("traced(len, dynamic={'x': ('rows',)})", TypeError, "rows has no value"),
        ("traced(abs, dynamic={'y': ('rows',)})", ValueError, "no argument"),
        ("traced(abs, dynamic={'x': ('two words',)})", ValueError, ""),
        ("ls.compile(abs)(np.ones(2))", TypeError, "ndarray"),
        ("ls.compile(abs).save('nowhere')", RuntimeError, "first call"),
        ("escaped() + 1", ValueError, "tracing"),
        ("ls.compile(abs)(escaped())", ValueError, "traced"),
        ("nn.Linear(0, 1)", ValueError, "sizes"),
        ("nn.Linear(2, 1)(None)", TypeError, ""),
        ("nn.Sequential(nn.Linear(2, 1))(ls.ones(3))", ValueError, "in '0'"),
        ("nn.Sequential(used(nn.Linear(2, 1)))", RuntimeError, "used before"),
        ("setattr(used(nn.Sequential(nn.Tanh())), '0', nn.ReLU())", RuntimeError, "replaced"),
        ("setattr(nn.Module(), 'layers', [nn.Tanh()])", TypeError, "ModuleList"),
        ("setattr(nn.Linear(1, 1), 'weight', leaf())", AttributeError, "tie"),
        ("(lambda m: m.append(m))(nn.Sequential())", ValueError, "inside itself"),
        ("copy.deepcopy(nn.Tanh())", TypeError, "state_dict"),
        ("nn.Linear(2, 1).load_state_dict({})", ValueError, "bias, weight"),
        ("ls.optim.SGD([{'params': []}])", TypeError, "groups"),
        ("ls.optim.SGD([leaf()]).step()", ValueError, r"backward\(\)"),
        ("setattr(ls.optim.SGD([leaf()]), 'lr', 1)", AttributeError, "lr"),
        ("ls.save_weights('nowhere', [leaf()])", ValueError, "no name"),
        ("ls.PretrainedModel('./absent')", FileNotFoundError, "absent"),
        ("ls.step().begin_micro_batch(0)", RuntimeError, "not open"),
        ("ls.step(0).__enter__()", ValueError, "at least one"),
        ("ls.no_grad().__exit__()", RuntimeError, "not open"),
        ("ls.set_num_threads(0)", ValueError, "from 1"),
        ("ls.distributed.rank() or ls.distributed.init()", RuntimeError, "once"),
    ],
)
def test_raises(text, kind, message):
    with pytest.raises(kind, match=message or None):
        eval(text, globals() | dict(copy=copy, nn=nn, np=np))


def test_scopes_that_end_out_of_order():
    outer, inner = ls.step().__enter__(), ls.step().__enter__()
    with pytest.raises(RuntimeError, match="both have now ended"):
        outer.__exit__()
    with pytest.raises(RuntimeError, match="has ended"):
        inner.__exit__()


def test_a_scope_belongs_to_its_thread():
    errors = []

    def meddle():
        ls.step().__enter__()  # And never ends it.
        errors.append(pytest.raises(RuntimeError, scope.__exit__))

    with ls.no_grad() as scope:
        thread = threading.Thread(target=meddle)
        thread.start()
        thread.join()
        assert not (leaf() * 2).requires_grad
    assert errors[0].match("another thread")


def test_scopes_do_not_cross_a_callback():
    def forward(ctx, x):
        ls.autocast().__enter__()
        ls.step().__enter__()
        gc.collect()
        with pytest.raises(RuntimeError, match="outside the function"):
            scope.__exit__()
        return x * 2

    with ls.step() as scope:
        function(forward)
        assert (ls.ones(1, 1) @ ls.ones(1, 1)).dtype == ls.float32


def test_python_may_end_while_threads_are_in_callbacks(script):
    code = """
        import threading, time
        import lockstep as ls

        def linger():
            busy.set()
            while True:
                time.sleep(0)

        busy = threading.Event()
        threading.Thread(target=ls.recompute, args=[linger], daemon=True).start()
        busy.wait()
    """
    script(code)


def test_a_second_import(script):
    code = """
        import sys
        import lockstep

        for name in [name for name in sys.modules if name.startswith("lockstep")]:
            del sys.modules[name]
        try:
            import lockstep
        except ImportError as error:
            print(error)
    """
    assert "only once" in script(code)


def test_any_arguments_to_any_function():
    def values():
        tensors = [ls.ones(()), ls.ones(0, 2), leaf(), ls.ones(1, 2, 2, 2), ls.tensor([-7, 2**40])]
        others = [None, -1, 0, 2, 2**31 - 1, -(2**63), float("nan"), "a", [], (0, 0), [2**62, 4]]
        return [*tensors, ls.tensor([True, False]), *others]

    functions = [getattr(F, name) for name in dir(F) if name.islower() and name[0] != "_"]
    functions += [value for name, value in vars(ls.Tensor).items() if name != "__init__"]
    functions += [ls.cat, ls.stack, ls.where, ls.matmul, ls.maximum, ls.tensor, ls.autograd.grad]
    huge = (ls.Tensor.broadcast_to,)  # It would fill the memory.
    succeeded = 0
    for one in filter(callable, functions):
        first, rest = values()[:6], values()
        for count in (0, 1, 2) * (one not in huge):
            for arguments in itertools.product(first, *[rest] * count):
                try:
                    one(*arguments)
                    succeeded += 1
                except (
                    ls.Error,
                    TypeError,
                    ValueError,
                    LookupError,
                    AttributeError,
                    ArithmeticError,
                ):
                    pass
    assert succeeded > 1000
