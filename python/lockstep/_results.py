"""What each command returns. A docstring here begins the help of its function in commands.py."""

import csv
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lockstep._flags import Flags
from lockstep.errors import InvalidArgumentError


@dataclass(frozen=True)
class TrainResult:
    output_dir: Path
    metrics: dict[str, Any]  # Those of the last logged step, and of the last evaluation.
    history: list[dict[str, Any]] = field(repr=False)  # The lines of metrics.jsonl.


def _json_lines(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.split("\n") if line]


def _run_for(flags: Flags, command: str, *outputs: str) -> Path:
    """Returns the first of the paths `outputs` that is given."""
    given = [flags.given[name] for name in outputs if flags.given.get(name)]
    if not given:
        raise InvalidArgumentError(f"give {' or '.join(outputs)}")
    flags.run(command)
    return Path(given[0])


def train(flags: Flags) -> TrainResult:
    """Trains or fine-tunes a model, saves it in output_dir, and returns its metrics.

    Ctrl-C saves a checkpoint and raises Interrupted. Go on with resume_from_checkpoint="latest".
    """
    folder = _run_for(flags, "train", "output_dir")
    history = _json_lines((folder / "metrics.jsonl").read_text(encoding="utf-8"))
    metrics = {name: value for line in history for name, value in line.items()}
    return TrainResult(folder, metrics, history)


def evaluate(flags: Flags) -> dict[str, Any]:
    """Returns a model's metrics on validation_file."""
    return _json_lines(flags.run("eval"))[0]


def predict(flags: Flags) -> list[dict[str, Any]]:
    """Returns each row of test_file, or the prompt, with the model's answer.

    With output_file, the rows are read back from there: from a table, as text.
    """
    printed = flags.run("predict")
    if printed or not flags.given.get("output_file"):
        return _json_lines(printed)
    path = Path(flags.given["output_file"])
    delimiter = {".csv": ",", ".tsv": "\t"}.get(path.suffix.lower())
    with path.open(encoding="utf-8-sig", newline="") as file:
        if delimiter:
            return list(csv.DictReader(file, delimiter=delimiter))
        return _json_lines(file.read())


def generate(flags: Flags) -> str:
    """Returns the prompt with its continuation, or an encoder-decoder model's answer."""
    return flags.run("generate").removesuffix("\n")


def plan(flags: Flags) -> dict[str, Any]:
    """Returns the memory, traffic and idle time that `train` would have.

    With memory_budget, it returns the layouts that fit.
    """
    return _json_lines(flags.run("plan", "--json"))[0]


def export(flags: Flags) -> Path:
    """Writes a model with its adapter merged, and returns where."""
    return _run_for(flags, "export", "output_file", "output_dir")


def compile_program(flags: Flags) -> Path:
    """Writes a model's program, for lockstep.Program or `program=`, and returns its folder."""
    if (in_memory := flags.in_memory()) and flags.given.get("for") != "inference":
        raise InvalidArgumentError(f"a program stores the path of {in_memory[0]}, so give a path")
    return _run_for(flags, "compile", "output_dir")
