"""Modules, optimizers and compiling."""

import contextlib
import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lockstep as ls
from lockstep import nn
from lockstep.nn import functional as F

GPT = "python/examples/gpt.py"
DATA = Path("tests/reference/data")


def twin(weights, steps, *more):
    command = ["python/gpt_twin", weights, *more]
    subprocess.run(command, input=b"\n" * steps, stdout=subprocess.DEVNULL, check=True)
    return weights.read_bytes()


@pytest.mark.parametrize("ranks", [0, 2])
@pytest.mark.parametrize("way", ["eager", "compiled"])
def test_the_gpt_gives_the_bytes_of_its_twin(script, tmp_path, way, ranks):
    script(GPT, way, tmp_path / "python", 4, ranks=ranks)
    assert (tmp_path / "python").read_bytes() == twin(tmp_path / "twin", 4)


def test_cpp_goes_on_with_a_saved_step(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(GPT).parent)
    import gpt

    training = gpt.Training(compiled=True)
    for done in range(2):
        training.step(training.batches(done))
    training.whole_step.save(tmp_path / "program")
    assert twin(tmp_path / "rest", 2, tmp_path / "program", "2") == twin(tmp_path / "whole", 4)
    assert twin(tmp_path / "fewer", 3) != twin(tmp_path / "whole", 4)


class Cube(ls.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x * x * x * factor

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        assert ctx.needs_input_grad == (True, False)
        return gradient * 3 * x * x * ctx.factor, None


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.25), nn.RMSNorm(8))
        self.gain = nn.Parameter(ls.full((8,), 0.5))
        self.out = nn.Linear(8, 1, is_output=True)

    def forward(self, x):
        return self.out(Cube.apply(self.body(x) * self.gain, 0.5))


def weight_bytes(model):
    return [weight.tobytes() for weight in model.parameters()]


def train(wrap=lambda f: f, scope=contextlib.nullcontext, prepare=lambda m: m, scaler=None):
    ls.manual_seed(1)
    model = Net()
    prepare(model)
    optimizer = ls.optim.AdamW(model.trainable_parameters(), 0.01, schedule=lambda n: 1 / (n + 1))

    @wrap
    def step(batch):
        optimizer.zero_grad()
        with scope():
            loss = F.mse_loss(model(batch["x"]).float(), batch["y"])
        scaler.backward(loss) if scaler else loss.backward()
        return loss, optimizer.step(scaler)

    for rows in range(3, 8):
        with ls.step():
            loss, report = step({"x": ls.randn(rows, 4), "y": ls.randn(rows, 1)})
    return weight_bytes(model), loss.item(), report.grad_norm.item(), report.learning_rate.item()


def test_modes_and_recompute_change_no_bit():
    eager = train()
    assert eager[3] == pytest.approx(0.01 / 5)
    assert train(ls.compile) == eager
    assert train(ls.compile(dynamic={"batch": ("rows",)})) == eager
    assert train(prepare=lambda model: model.body.recompute_()) == eager
    assert train(ls.compile, prepare=Net.recompute_) == eager


def test_autocast_and_adapters_give_the_same_bits_in_both_modes():
    bf16 = train(scope=ls.autocast)
    assert bf16 == train(ls.compile, scope=ls.autocast) != train()
    fp16 = dict(scope=lambda: ls.autocast(ls.float16))
    assert train(**fp16, scaler=ls.optim.LossScaler(64)) == train(
        ls.compile, **fp16, scaler=ls.optim.LossScaler(64)
    )
    lora = dict(prepare=lambda m: nn.add_lora(m, nn.LoraConfig(r=2, target_modules="all-linear")))
    assert train(**lora) == train(ls.compile, **lora) != train()


def test_recompute_reaches_the_program():
    model = Net().eval()
    step = ls.compile(lambda x: model(x).sum().backward())
    step(ls.ones(2, 4))
    gelus = step.text().count("gelu(")
    model.body.recompute_()
    step(ls.ones(2, 4))
    assert (gelus, step.text().count("gelu(")) == (1, 2)


def test_a_function_has_its_own_backward():
    x = ls.tensor([1.0, 2.0], requires_grad=True)
    Cube.apply(x, 2).sum().backward()
    assert x.grad.tolist() == [6, 24]


def test_optimizers_follow_their_formulas():
    def two_steps(make):
        x = ls.tensor([1.0, -2.0], requires_grad=True)
        optimizer = make([x])
        for _ in range(2):
            (x * x).sum().backward()
            optimizer.step()
        return x.numpy()

    x, mean, square = np.array([1.0, -2.0]), 0, 0
    for t in (1, 2):
        mean, square = 0.5 * mean + 0.5 * 2 * x, 0.7 * square + 0.3 * 4 * x * x
        x = x * 0.98 - 0.1 * mean / (1 - 0.5**t) / (np.sqrt(square / (1 - 0.7**t)) + 0.3)
    assert two_steps(lambda w: ls.optim.AdamW(w, 0.1, (0.5, 0.7), 0.3, 0.2)) == pytest.approx(x)
    sgd = two_steps(lambda w: ls.optim.SGD(w, 0.1, 0.5, weight_decay=9, decays=lambda _: False))
    assert sgd == pytest.approx([0.54, -1.08])


def test_the_tree():
    model = Net()
    model.again = model.out
    names = [name for name, _ in model.named_parameters()]
    assert names == [
        "body.0.weight",
        "body.0.bias",
        "body.3.weight",
        "gain",
        "out.weight",
        "out.bias",
    ]
    assert [weight.name for weight in model.parameters()] == names
    assert model.out.weight is model.parameters()[4] and model.gain.tolist() == [0.5] * 8
    model.late = nn.LayerNorm(2)
    assert model.parameters()[-1].name == "late.bias"
    assert Net().out.weight.tobytes() != model.out.weight.tobytes()
    assert nn.Parameter((2,), init=nn.init.constant(3)).tolist() == [3, 3]


def test_weights_are_saved_and_loaded(tmp_path):
    first, second, third = Net(), Net(), Net()
    ls.save_weights(tmp_path / "weights", first.parameters())
    ls.load_weights(tmp_path / "weights", second.parameters())
    third.load_state_dict({name: x.numpy() for name, x in first.state_dict().items()})
    assert weight_bytes(first) == weight_bytes(second) == weight_bytes(third)


def test_a_function_is_traced_again_only_when_it_must_be():
    model, traced = Net(), []

    @ls.compile(dynamic={"x": ("rows", None)})
    def forward(x, factor=1):
        traced.append(x.shape)
        return {"y": model(x) * factor / x.shape[0], "last": x[-1], "nothing": None}

    for rows, training in [(2, True), (3, False), (4, True), (5, False)]:
        model.train(training)
        x = ls.randn(rows, 4)
        with ls.step():
            result = forward(x)
    assert len(traced) == 2 and str(traced[0]) == "(rows, 4)"
    assert result["y"].tobytes() == (model(x) / 5).tobytes() and result["nothing"] is None
    assert result["last"].tolist() == x.tolist()[-1]
    assert forward(x, 2)["y"].tobytes() == (result["y"] * 2).tobytes()
    with ls.autocast():
        assert forward(x)["y"].dtype == ls.bfloat16


def test_a_step_does_not_lose_a_micro_batch_to_another_trace():
    layer = nn.Linear(2, 1)
    step = ls.compile(lambda x: layer(x).sum().backward())
    with pytest.raises(ValueError, match="dynamic"), ls.step(2) as scope:
        step(ls.ones(2, 2))
        scope.begin_micro_batch(1)
        step(ls.ones(3, 2))


def read_safetensors(path):
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    entries = json.loads(content[8:start]).items()
    return {
        name: np.frombuffer(content[start:][slice(*entry["data_offsets"])], np.float32)
        for name, entry in entries
        if entry.get("dtype") == "F32"
    }


def test_a_pretrained_model_gives_the_logits_of_transformers():
    expected = read_safetensors(DATA / "models/llama/logits.safetensors")
    model = ls.PretrainedModel(DATA / "models/llama").eval()
    logits = model(input_ids=ls.tensor(expected["ids"], ls.int64)[None])["logits"]
    np.testing.assert_allclose(logits.flatten(), expected["logits"], atol=1e-4)


def test_an_adapter_learns_and_is_saved(tmp_path):
    lora = nn.LoraConfig(r=4, target_modules="all-linear")
    model = ls.PretrainedModel(DATA / "models/llama", tokenizer=DATA / "letters.json", lora=lora)
    ids = model.encode(["left right"], 24)["input_ids"]
    assert "left" in model.decode(ids[0]).replace(" ", "")

    def loss(model):
        return F.cross_entropy(model(input_ids=ids)["logits"][:, :-1], ids[:, 1:])

    before = loss(model.eval()).item()
    optimizer = ls.optim.AdamW(model.train().trainable_parameters())
    step = ls.compile(lambda: (loss(model).backward(), optimizer.step()))
    for _ in range(10):
        with ls.step():
            step()
    model.save(tmp_path / "adapter")
    saved = ls.PretrainedModel(tmp_path / "adapter").eval()
    assert loss(saved).item() == loss(model.eval()).item() < before
    compiled = ls.compile(loss)
    with nn.lora_disabled(saved):
        assert compiled(saved).item() == before
    tuned = compiled(saved).item()
    nn.quantize(saved, "int8")
    assert before > tuned != compiled(saved).item() == pytest.approx(tuned, rel=0.05)


def test_a_pretrained_model_inside_a_module():
    class Scorer(nn.Module):
        def __init__(self):
            super().__init__()
            self.base = ls.PretrainedModel(DATA / "models/gpt2")
            self.score = nn.Linear(37, 1)

    model = Scorer().eval()
    ls.distributed.parallelize(model)
    model.score(model.base(input_ids=ls.tensor([[1, 2]]))["logits"]).sum().backward()
    assert len(model.parameters()) == len(model.base.parameters()) + 2
    assert all(weight.grad is not None for weight in model.parameters())


LAYOUTS = """
    import sys
    import lockstep as ls
    from lockstep import distributed, nn

    layout = sys.argv[1]
    distributed.init(**{f"{layout}_degree": 2} if layout in ("tensor", "pipeline") else {})
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 4))
    batches = [(ls.randn(3, 4),) for _ in range(2)]
    distributed.parallelize(
        model,
        sharding_stage=3 if layout == "sharded" else 0,
        cuts=[("0.weight", 0), ("0.bias", 0), ("3.weight", 1)],
        pipeline=distributed.Pipeline(model, batches[0]),
    )
    optimizer = ls.optim.SGD(model.parameters(), lr=0.1)
    step = ls.compile(lambda x: (model(x).sin().sum().backward(), optimizer.step()))
    mine = batches[distributed.rank("data") :: distributed.size("data")]
    for _ in range(3):
        with ls.step(len(mine)):
            step.run_step(mine)
    if whole := distributed.gather(model.parameters()):
        print(ls.cat([weight.flatten() for weight in whole.values()]).tolist())
"""


def test_one_script_runs_in_every_layout(script):
    alone = json.loads(script(LAYOUTS, "alone"))
    assert json.loads(script(LAYOUTS, "sharded", ranks=2)) == alone
    assert json.loads(script(LAYOUTS, "pipeline", ranks=2)) == alone
    assert json.loads(script(LAYOUTS, "tensor", ranks=2)) == pytest.approx(alone, abs=1e-5)
