import ast
import csv
import inspect
import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lockstep as ls

PROGRAM = Path("trainer/lockstep").absolute()  # As Bazel built it, and not the wheel's copy.


def weights(folder):
    return (Path(folder) / "model.safetensors").read_bytes()


def command_line(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


@pytest.mark.parametrize("nproc", [1, 2])
def test_a_frame_gives_the_bytes_of_the_program(tmp_path, classifier_flags, rows, nproc):
    with (tmp_path / "rows.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "label"], *(row.values() for row in rows)])
    flags = classifier_flags | dict(train_file=tmp_path / "rows.csv", output_dir=tmp_path / "a")
    subprocess.run([PROGRAM, "train", *command_line(flags)], check=True)
    frame = pd.DataFrame(rows).astype({"label": "category"})
    result = ls.train(**classifier_flags, train_file=frame, nproc=nproc, output_dir=tmp_path / "b")
    assert weights(result.output_dir) == weights(tmp_path / "a")


def test_results(classifier, rows, tmp_path):
    assert classifier.metrics["step"] == 24 and classifier.metrics["eval_accuracy"] == 1
    losses = [line["loss"] for line in classifier.history if "loss" in line]
    assert classifier.metrics["loss"] == losses[-1] < losses[0]

    model = dict(model_name_or_path=classifier.output_dir)
    assert (
        ls.evaluate(**model, validation_file=rows)["eval_loss"] == classifier.metrics["eval_loss"]
    )
    unseen = pd.DataFrame(
        {"text": ["512", "naïve\u2028bb"], "id": np.array([7, 8]), "x": [0.1 + 0.2, np.nan]}
    )
    answers = ls.predict(**model, test_file=unseen)
    assert [(a["id"], a["x"], a["label"]) for a in answers] == [
        (7, 0.1 + 0.2, "number"),
        (8, None, "word"),
    ]
    assert ls.predict(**model, test_file=unseen, output_file=tmp_path / "a.jsonl") == answers
    table = ls.predict(**model, prompt="512", output_file=tmp_path / "a.csv")
    assert table[0]["label"] == "number"


def test_plan(classifier_flags, rows):
    assert len(ls.plan(**classifier_flags, train_file=rows, nproc=2)["ranks"]) == 2


def test_an_adapter_is_exported_and_generates(writer, tmp_path):
    adapter = ls.train(
        model_name_or_path=writer,
        train_file=[{"text": "a slow fox; a slow"}],
        use_peft=True,
        lora_target_modules=["c_attn", "c_fc"],
        gradient_checkpointing=True,  # An alias.
        report_to="none",  # A flag of another trainer.
        lr_scheduler_type="warmup_stable_decay",
        lr_scheduler_kwargs={"num_decay_steps": 1},
        max_steps=np.int64(2),
        output_dir=tmp_path / "adapter",
    ).output_dir
    assert b"c_fc.lora_A" in (adapter / "adapter_model.safetensors").read_bytes()
    merged = ls.export(model_name_or_path=adapter, output_dir=tmp_path / "merged")
    assert ls.generate(model_name_or_path=merged, prompt="a sl", max_new_tokens=6) == "a slow fox"


def test_the_wheels_program_reads_parquet(tmp_path):
    data = "tests/reference/data"
    flags = f"--config_name={data}/embedding --task=classification --train_file={data}/files/rows.parquet"
    printed = subprocess.check_output(["lockstep", "tokenize", *flags.split()], text=True)
    assert printed.count("input_ids") == 6


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (dict(learning_rte=1), ValueError, "unknown flag --learning_rte.*--learning_rate"),
        (dict(learning_rate=-1, lora_r=0), ValueError, "(?s)at least 1.*at least 0"),
        (dict(learning_rate=[1]), TypeError, "learning_rate does not take a list"),
        (dict(train_file="absent.csv"), FileNotFoundError, "absent.csv"),
        (dict(train_file="absent.csv", nproc=2), FileNotFoundError, "absent.csv"),
        (dict(train_file=[{"text": "a", "label": 1}, {}]), ValueError, "^train_file.jsonl:2: "),
        (dict(train_file=["a"]), TypeError, "row 1 is a str"),
        (dict(train_file={"text": ["a"]}), TypeError, "not a dict"),
        (dict(train_file=[{"text": b"a"}]), ValueError, "row 1: .*bytes"),
        (dict(train_file=[{"label": np.inf}]), ValueError, "row 1: inf"),
        (dict(train_file=pd.DataFrame([[1, 2]], columns=["a", "a"])), ValueError, "two columns"),
        (dict(output_dir=None), ValueError, "output_dir"),
    ],
)
def test_errors(classifier_flags, rows, tmp_path, change, kind, message):
    with pytest.raises(kind, match=message):
        ls.train(**classifier_flags | dict(train_file=rows, output_dir=tmp_path) | change)


def test_a_model_is_not_replaced(classifier, classifier_flags, rows):
    with pytest.raises(ls.errors.FailedPreconditionError, match="overwrite_output_dir"):
        ls.train(**classifier_flags, train_file=rows, output_dir=classifier.output_dir)


@pytest.mark.parametrize("place", ["notebook", "terminal", "file"])
def test_progress_is_a_bar_where_it_can_be(classifier_flags, rows, tmp_path, monkeypatch, place):
    module = "ipykernel.iostream" if place == "notebook" else __name__
    stream = type("OutStream", (io.StringIO,), {"__module__": module, "fileno": lambda _: 2})()
    monkeypatch.setattr(sys, "stderr", stream)
    if place == "terminal":
        monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((120, 30)))
    ls.train(**classifier_flags, train_file=rows, logging_steps=4, output_dir=tmp_path)
    assert "step 12/24" in stream.getvalue()
    assert bool(re.search(r"step 12/24 \[=+ +\].*\r +\r", stream.getvalue())) == (place != "file")
    assert "\x1b" not in stream.getvalue()


@pytest.mark.parametrize("nproc", [1, 2])
def test_ctrl_c_stops_a_run_that_resumes(classifier_flags, rows, tmp_path, nproc):
    flags = classifier_flags | dict(
        config_name=str(classifier_flags["config_name"]),
        train_file=rows,
        num_train_epochs=None,
        max_steps=10**6,
        lr_scheduler_type="constant",
        logging_steps=1,
        output_dir=str(tmp_path / "cut"),
    )
    code = (
        "import json, signal, sys, lockstep as ls\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try: ls.train(**json.loads(sys.argv[1]))\n"
        "except KeyboardInterrupt as stop: print(stop)"
    )
    command = [sys.executable, "-c", code, json.dumps(flags | dict(nproc=nproc))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        log = tmp_path / "cut/metrics.jsonl"
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 2):
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does, and Jupyter.
        step = int(re.search(r"after step (\d+).*and saved", process.stdout.read())[1])
    flags["max_steps"] = step + 3
    resumed = ls.train(**flags, resume_from_checkpoint=True)
    whole = ls.train(**flags | dict(output_dir=tmp_path / "whole"))
    assert weights(resumed.output_dir) == weights(whole.output_dir)


@pytest.mark.parametrize("function", ["train", "evaluate", "predict", "generate", "plan", "export"])
def test_keywords_help_and_stubs_have_every_flag(function):
    text = subprocess.check_output([PROGRAM, function.replace("uate", ""), "--help"], text=True)
    flags = set(re.findall(r"(?m)^  --(\w+)", text)) - {"json"}
    assert "model_name_or_path" in flags
    assert set(inspect.signature(getattr(ls, function)).parameters) == flags | {"other"}
    assert set(re.findall(r"(?m)^  (\w+) ", getattr(ls, function).__doc__)) == flags
    stub = ast.parse(Path(ls.__file__).with_name("commands.pyi").read_text())
    (declared,) = (node for node in stub.body if getattr(node, "name", "") == function)
    types = {arg.arg: ast.unparse(arg.annotation) for arg in declared.args.kwonlyargs}
    assert flags <= types.keys()
    assert types.get("mode", "") in ("", "Literal['static', 'eager'] | None")
    assert types.get("seed", "") in ("", "int | None")
