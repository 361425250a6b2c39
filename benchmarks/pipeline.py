#!/usr/bin/env python3
"""A pipeline's step time against what its bubble predicts, and the memory that each stage holds."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from runs import print_header, print_row, run_training, train_command

MICRO_BATCHES = 8
# Eight equal blocks, and next to nothing else.
MODEL = {"model_type": "gpt2", "vocab_size": 256, "n_layer": 8, "n_embd": 384, "n_head": 6}


def compare_times(rounds: int) -> None:
    pipeline = "--nproc=2 --pipeline_parallel_degree=2 --pipeline_schedule="
    layouts = {
        "one rank": "",
        **{name: pipeline + name for name in ("FThenB", "1F1B", "VPP", "ZBH1")},
    }
    steps: dict[str, list[float]] = {name: [] for name in layouts}
    for _ in range(rounds):
        for name, flags in layouts.items():
            flags += f" --threads=1 --gradient_accumulation_steps={MICRO_BATCHES}"
            # The second step still touches new memory.
            steps[name] += run_training(MODEL, flags, 2, 128, 2 * MICRO_BATCHES * 7).steps[1:]
    one = statistics.median(steps.pop("one rank"))
    print(f"One rank of one thread: {one:.3f} s")
    # In micro-batches' times on a stage, with forward, backward and weights a third each.
    bubbles = {"FThenB": 1, "1F1B": 1, "VPP": 1 / 2, "ZBH1": 1 / 3}
    print_header("schedule", "predicted", "median step")
    for name, seconds in steps.items():
        predicted = one / 2 * (1 + bubbles[name] / MICRO_BATCHES)
        step = statistics.median(seconds)
        print_row(name, f"{predicted:.3f} s", f"{step:.3f} s ({step / predicted - 1:+.1%})")


def peaks_mib(schedule: str, length: int) -> list[float]:
    """The peak resident memory of each of four ranks."""
    peaks = [0.0] * 4
    with tempfile.TemporaryDirectory() as scratch:
        command = train_command(Path(scratch), MODEL, 4, length, 4 * MICRO_BATCHES * 2)
        command += [
            "--nproc=4",
            "--pipeline_parallel_degree=4",
            f"--pipeline_schedule={schedule}",
            f"--gradient_accumulation_steps={MICRO_BATCHES}",
        ]
        launcher = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while launcher.poll() is None:
            time.sleep(0.05)
            try:
                for child in (
                    Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
                ):
                    rank = Path(f"/proc/{child}/environ").read_text().split("PMIX_RANK=")[1][0]
                    kib = Path(f"/proc/{child}/status").read_text().split("VmHWM:")[1].split()[0]
                    peaks[int(rank)] = int(kib) / 1024
            except (OSError, IndexError):
                continue  # A rank is starting or has ended.
        if launcher.returncode != 0:
            raise subprocess.CalledProcessError(launcher.returncode, command)
    return peaks


def compare_memory() -> None:
    length = 512
    # Two blocks, which each keep 16 values a token and feature.
    each = 4 * (4 * length) * 2 * 16 * 384 / 2**20
    print(f"One micro-batch keeps {each:.0f} MiB on a stage. Peaks, less those on 8 tokens:")
    print_header("schedule", *[f"stage {stage}" for stage in range(4)])
    for schedule in ("FThenB", "1F1B"):
        held = [
            full - empty
            for full, empty in zip(peaks_mib(schedule, length), peaks_mib(schedule, 2), strict=True)
        ]
        print_row(schedule, *[f"{mib:.0f} MiB ({mib / each:.1f})" for mib in held])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.what == "time":
        compare_times(args.rounds)
    else:
        compare_memory()


if __name__ == "__main__":
    main()
