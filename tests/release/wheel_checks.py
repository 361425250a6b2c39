"""The installed wheel, far from where it was built. wheel.sh prepares the folder that this runs in."""

import subprocess
import sys
from pathlib import Path

import datasets
import nbclient
import nbformat
import pandas
import pytest

import lockstep


@pytest.mark.parametrize(("kind", "nproc"), [("frame", 1), ("frame", 2), ("dataset", 1)])
def test_fine_tuning_gives_the_bytes_of_the_program(tmp_path, kind, nproc):
    rows = pandas.read_csv("rows.csv")
    if kind == "dataset":
        rows = datasets.Dataset.from_pandas(rows).class_encode_column("label")
    lockstep.train(
        model_name_or_path="sentence-transformers/all-MiniLM-L6-v2",
        task="classification",
        train_file=rows,
        global_batch_size=16,
        nproc=nproc,
        output_dir=tmp_path,
    )
    saved = (tmp_path / "model.safetensors").read_bytes()
    assert saved == Path("expected/model.safetensors").read_bytes()
    assert lockstep.predict(model_name_or_path=tmp_path, prompt="So dull")[0]["label"] == "bad"


def test_a_script_runs_on_two_ranks():
    launcher = "lockstep-mpirun --allow-run-as-root --map-by :OVERSUBSCRIBE -n 2"
    subprocess.run(f"{launcher} python gpt.py compiled two 3".split(), check=True)
    subprocess.run([sys.executable, "gpt.py", "eager", "one", "3"], check=True)
    assert Path("one").read_bytes() == Path("two").read_bytes()


OTHERS = "import ssl, torch, pyarrow.parquet, google.protobuf.struct_pb2"
USE_ALL = """
import tempfile
folder = tempfile.mkdtemp(dir=".")
ssl.create_default_context()
pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), folder + "/t")
assert pyarrow.parquet.read_table(folder + "/t").to_pydict() == {"a": [1]}
assert google.protobuf.struct_pb2.Value(bool_value=True).SerializeToString() == b" \\1"

theirs = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64))
ours = lockstep.nn.Sequential(
    lockstep.nn.Linear(64, 64), lockstep.nn.GELU(), lockstep.nn.LayerNorm(64)
)
ours.load_state_dict(theirs.state_dict())
x = torch.randn(64, 64).T
theirs(x).sin().sum().backward()
ours(lockstep.from_dlpack(x)).sin().sum().backward()
torch.testing.assert_close(torch.from_dlpack(ours[0].weight.grad), theirs[0].weight.grad, atol=1e-4, rtol=0)
assert torch.from_dlpack(lockstep.from_dlpack(x.bfloat16())).equal(x.bfloat16())

forward = lockstep.compile(ours)
expected = forward(lockstep.tensor(x)).tobytes()
forward.save(folder + "/program")
assert lockstep.Program(folder + "/program")(x=lockstep.tensor(x))["output"].tobytes() == expected
assert lockstep.PretrainedModel("sentence-transformers/all-MiniLM-L6-v2").encode(["a"], 8)
for ones in (torch.ones, lockstep.ones):
    try:
        ones(2) + ones(3)
    except (RuntimeError, ValueError) as error:
        print(type(error).__name__)
"""


@pytest.mark.parametrize("imports", [f"{OTHERS}, lockstep", f"import lockstep; {OTHERS}"])
def test_beside_torch_pyarrow_and_protobuf(imports):
    printed = subprocess.check_output([sys.executable, "-c", imports + USE_ALL], text=True)
    assert printed.split() == ["RuntimeError", "InvalidArgumentError"]


def test_jupyter_shows_progress():
    notebook = nbclient.execute(nbformat.read("tour.ipynb", 4))
    shown = "".join(
        out.get("text", "") for cell in notebook.cells for out in cell.get("outputs", [])
    )
    assert "/90 [====" in shown and "the same bytes: True" in shown


def test_mypy_knows_the_keywords():
    code = "import lockstep\nlockstep.train(seed=1).metrics\nlockstep.train(seed='a', sed=1)"
    said = subprocess.run(["mypy", "-c", code], capture_output=True, text=True, check=False).stdout
    assert (
        'keyword argument "sed"' in said and 'Argument "seed"' in said and "Found 2 errors" in said
    )
