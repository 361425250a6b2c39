"""Habits from PyTorch that would be silently wrong here. Each gives PyTorch's result, or an error."""

import copy
import gc
import signal

import pandas
import pytest

import lockstep as ls
from lockstep import nn
from lockstep.program import text_pairs


@pytest.fixture
def layer():
    return nn.Linear(2, 1, bias=False, init=nn.init.constant(1))


X = ls.ones(1, 2)


def test_a_compiled_function_drops_no_gradient(layer):
    optimizer = ls.optim.SGD(layer.parameters(), lr=0.5)

    @ls.compile
    def step(x, update):
        layer(x).sum().backward()
        if update:
            optimizer.step()

    with pytest.raises(RuntimeError, match="unused"):
        step(X, False)
    step(X, True)
    layer.weight.sum().backward()
    with pytest.raises(RuntimeError, match="from outside"):
        step(X, True)
    optimizer.zero_grad()
    with pytest.raises(RuntimeError, match="detach"):
        step(X * layer.weight, True)
    step(X, True)
    assert layer.weight.tolist() == [[0, 0]]


def test_backward_does_not_end_at_a_compiled_result(layer):
    for result in (ls.compile(layer)(X), ls.compile(lambda x: x * 2)(layer(X))):
        assert result.item() in (2, 4)
        with pytest.raises(RuntimeError, match="compile the whole step"):
            (result.sum() + layer.weight.sum()).backward()
    with pytest.raises(TypeError, match="compiled module"):
        nn.Module().body = ls.compile(layer)


def test_a_trace_does_not_go_stale(layer):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = 1.0

        @ls.compile
        def forward(self, x, keeps=False):
            if keeps:
                self.last = x
            return x * self.factor

    model = Scaled()
    assert model(X).tolist() == [[1, 1]]
    model.factor = 3.0
    assert model(X).tolist() == [[3, 3]]
    assert Scaled()(X).tolist() == [[1, 1]]
    with pytest.raises(RuntimeError, match="only while it is traced"):
        model(X, keeps=True)
    with pytest.raises(TypeError, match="pass them in a dict"):
        ls.compile(lambda batch: batch.x)(
            type("Batch", (), {"__init__": lambda self: setattr(self, "x", X)})()
        )
    scale = ls.compile(lambda x, factor: x * factor)
    assert scale(X, 0.0).tobytes() != scale(X, -0.0).tobytes()
    for function in (lambda x: x * (x.shape[0] == 1), lambda x: x.squeeze(0)):
        with pytest.raises(TypeError, match="has no value"):
            ls.compile(function, dynamic={"x": ("batch",)})(X)


def test_a_write_lands_or_is_refused(layer):
    layer(X).sum().backward()
    with ls.no_grad():
        for view in (layer.weight[0], layer.weight.T, layer.weight.grad):
            with pytest.raises(ValueError, match="is a copy"):
                view.copy_(view * 0)
        gradient = layer.weight.grad
        with pytest.raises(ValueError, match="is a copy"):
            gradient *= 0
        best = copy.deepcopy(layer.state_dict())
        layer.weight += 2
        layer.weight **= 2
    assert layer.weight.tolist() == [[9, 9]]
    assert best["weight"].tolist() == [[1, 1]]


def test_a_table_is_not_taken_for_its_column_names():
    frame = pandas.DataFrame({"text": ["a", "b"]})
    assert text_pairs(frame["text"]) == [("a", None), ("b", None)]
    for table in (frame, {"text": "a"}, [{"text": "a", "id": 1}], [None]):
        with pytest.raises(TypeError):
            text_pairs(table)


def test_an_interrupt_leaves_no_scope_open(layer):
    layer(X)
    gc.collect()  # An interrupt in the finalizer of another test's object would be lost.
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for turn in range(300):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + turn * 1e-6)
                while True:
                    with ls.no_grad():
                        layer(X)
            assert layer(X).requires_grad
    finally:
        signal.signal(signal.SIGALRM, earlier)
