"""What the benchmarks share: a `lockstep train` command on random tokens, and its measurement."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOCKSTEP = Path(__file__).parents[1] / "bazel-bin/trainer/lockstep"
GPT2_124M = {"model_type": "gpt2", "vocab_size": 50257}
GPT2_124M_PARAMETERS = 124_439_808


@dataclass(frozen=True)
class Measured:
    steps: list[float]  # In seconds.
    peak_mib: float  # Resident, of the largest process.

    @property
    def step(self) -> float:
        return statistics.median(self.steps)


def train_command(
    folder: Path, config: dict[str, Any], batch: int, length: int, rows: int
) -> list[str]:
    """One epoch on so many rows, which logs each step to metrics.jsonl in `folder`."""
    (folder / "model.json").write_text(json.dumps(config))
    with (folder / "rows.jsonl").open("w") as file:
        for row in range(rows):
            ids = random.choices(range(config["vocab_size"]), k=length)
            print(json.dumps({"input_ids": ids, "label": row % 2}), file=file)
    return [
        str(LOCKSTEP),
        "train",
        f"--config_name={folder / 'model.json'}",
        f"--train_file={folder / 'rows.jsonl'}",
        f"--output_dir={folder}",
        f"--cache_dir={folder}",
        f"--per_device_train_batch_size={batch}",
        f"--max_seq_length={length}",
        "--num_train_epochs=1",
        "--learning_rate=1e-4",
        "--weight_decay=0.01",
        "--logging_steps=1",
        "--overwrite_output_dir",
    ]


def measure(command: list[str], folder: Path, warm_up: int = 1) -> Measured:
    with (folder / "log").open("w") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=log).pid, 0)
    if status != 0:
        sys.exit((folder / "log").read_text())
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return Measured(
        [json.loads(line)["step_s"] for line in lines[warm_up:]], usage.ru_maxrss / 1024
    )


def run_training(
    config: dict[str, Any], flags: str, batch: int, length: int, rows: int
) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        command = train_command(Path(scratch), config, batch, length, rows)
        return measure([*command, *flags.split()], Path(scratch))


def print_row(*cells: object) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))
