#!/usr/bin/env python3
"""Follows resident memory over a long run whose rows vary in length, in both modes."""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path

from runs import print_header, print_row, train_command
from workloads import gpt2

LONGEST = 200
BATCH = 2
SAMPLES = 5


def resident_mib(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def follow(folder: Path, mode: str, steps: int) -> list[float]:
    command = train_command(folder, gpt2(2, 64, 4, 256, LONGEST), BATCH, LONGEST, 1)
    with (folder / "rows.jsonl").open("w") as file:
        for _ in range(1000):
            ids = random.choices(range(256), k=random.randint(2, LONGEST))
            print(json.dumps({"input_ids": ids}), file=file)
    command.remove("--num_train_epochs=1")
    # Some more steps, so that the process is still there for the last sample.
    command += [f"--mode={mode}", f"--max_steps={steps + 200}", "--save_total_limit=1"]
    command += [f"--validation_file={folder / 'rows.jsonl'}", "--max_eval_samples=64"]
    marks = tuple(f"step {steps * (i + 1) // SAMPLES}/" for i in range(SAMPLES))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        sizes = [
            resident_mib(process.pid) for line in process.stderr or () if line.startswith(marks)
        ]
    if process.returncode != 0:
        raise SystemExit(f"The run failed: {' '.join(command)}")
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    steps = parser.parse_args().steps
    print_header("mode", *(f"step {steps * (i + 1) // SAMPLES}" for i in range(SAMPLES)))
    for mode in ("static", "eager"):
        with tempfile.TemporaryDirectory() as scratch:
            print_row(mode, *(f"{size:.1f} MiB" for size in follow(Path(scratch), mode, steps)))


if __name__ == "__main__":
    main()
