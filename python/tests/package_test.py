"""The wheel, and the code in the manual."""

import ast
import json
import re
import subprocess
from pathlib import Path

import lockstep as ls

PACKAGE = Path(ls.__file__).parent


def test_the_wheel_is_under_60_mb():
    (wheel,) = Path("python").glob("*.whl")
    assert wheel.stat().st_size < 60e6


def test_it_takes_only_the_c_library_from_outside_and_shares_no_name():
    files = [PACKAGE / "_core.abi3.so", *PACKAGE.glob("_native/bin/*")]
    listed = re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", *files], text=True))
    ours = {name for name, path in listed if path.startswith(str(PACKAGE))}
    assert {"lksstdc++.so.6", "lksmpi.so.40"} <= ours
    assert {name for name in ours if not name.startswith("lks")} == {"libgcc_s.so.1"}
    others = {name.partition(".")[0] for name, _ in listed if name not in ours}
    assert others <= {"libc", "libm", "libdl", "librt", "libpthread", "libutil", "libresolv"}


def test_the_import_leaves_the_process_as_it_was(script):
    code = """
        import os, re, sys

        def state():
            status = open("/proc/self/status").read()
            libraries = {"numpy", "pandas"} & sys.modules.keys()
            return re.findall(r"(?:SigCgt|SigIgn|Threads).*", status), dict(os.environ), libraries

        before = state()
        import lockstep
        assert state() == before, (state()[0], before[0])
    """
    script(code)


def test_it_keeps_to_its_own_cpp_library(script):
    """Another is loaded globally, as by PyTorch, and the loader logs where each symbol is found."""
    code = """
        import ctypes, sys

        ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
        import lockstep
        try:
            lockstep.ones(2) + lockstep.ones(3)
        except ValueError as error:
            print(error)
    """
    log = Path.home() / "bindings"
    assert "add(" in script(code, LD_DEBUG="bindings", LD_DEBUG_OUTPUT=str(log), LD_BIND_NOW="1")
    text = next(log.parent.glob("bindings.*")).read_text()
    found = re.findall(r"binding file (\S+) \[0\] to (\S*stdc\+\+\S*) ", text)
    is_ours = {tuple(file.startswith(str(PACKAGE)) for file in pair) for pair in found}
    assert is_ours == {(True, True), (False, False)}


def test_the_stub_lists_what_the_extension_has():
    stub = ast.parse((PACKAGE / "_core.pyi").read_text())
    declared = {node.name for node in stub.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assert declared - {"_Ops"} | {"ops"} == {name for name in dir(ls._core) if name[0] != "_"}


def run_in_turn(blocks, folder, monkeypatch):
    assert blocks
    monkeypatch.chdir(folder)
    names = {}
    for block in blocks:
        exec(block, names)
    return names


def python_blocks(page):
    return re.findall(r"(?s)```python\n(.*?)```", Path(page).read_text())


def test_the_notebook(tmp_path, monkeypatch):
    cells = json.loads(Path("python/examples/tour.ipynb").read_text())["cells"]
    blocks = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    names = run_in_turn(blocks, tmp_path, monkeypatch)
    assert names["result"].metrics["eval_accuracy"] > 0.9
    assert names["eager"] == names["compiled"]


def test_the_readme_and_the_manual(classifier, rows, tmp_path, monkeypatch):
    """A small model and its rows lie where the pages look for theirs."""
    import pandas as pd

    (tmp_path / "sentence-transformers").mkdir()
    (tmp_path / "sentence-transformers/all-MiniLM-L6-v2").symlink_to(classifier.output_dir)
    pd.DataFrame(rows).to_csv(tmp_path / "reviews.csv", index=False)
    readme, manual = python_blocks("README.md"), python_blocks("docs/python.md")
    for blocks, name in [(readme, "readme"), (manual, "manual")]:
        names = run_in_turn(blocks, tmp_path, monkeypatch)
        assert names["result"].metrics["eval_accuracy"] == 1
        (tmp_path / "out").rename(tmp_path / name)
