#!/usr/bin/env python3
"""Times a training step of Lockstep, in both modes, and of eager PyTorch, in turn.

A step is forward, backward, clipping to norm 1 and AdamW, in fp32 with dropout 0.1, on random
tokens with no padding. Needs `pip install torch transformers` and a built //trainer:lockstep.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from runs import measure, print_header, print_row, train_command

WARM_UP = 2


@dataclass(frozen=True)
class Workload:
    batch: int
    length: int
    steps: int
    config: dict[str, int]


WORKLOADS = {
    "gpt2-tiny": Workload(
        8,
        128,
        30,
        {"n_layer": 4, "n_embd": 128, "n_head": 4, "vocab_size": 256, "n_positions": 128},
    ),
    "gpt2-124m": Workload(4, 64, 5, {"vocab_size": 50257}),
}


def torch_steps(workload: Workload, threads: int, metrics: Path) -> None:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    torch.set_num_threads(threads)
    config = transformers.GPT2Config(use_cache=False, **workload.config)
    model = transformers.GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01, fused=True)
    with metrics.open("w") as log:
        for _ in range(WARM_UP + workload.steps):
            ids = torch.randint(config.vocab_size, (workload.batch, workload.length))
            start = time.perf_counter()
            model(input_ids=ids, labels=ids).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            print(json.dumps({"step_s": time.perf_counter() - start}), file=log)


def commands(name: str, threads: int, folder: Path) -> dict[str, list[str]]:
    """Each writes a line for each step to metrics.jsonl in `folder`."""
    workload = WORKLOADS[name]
    rows = workload.batch * (WARM_UP + workload.steps)
    config = {"model_type": "gpt2", **workload.config}
    train = train_command(folder, config, workload.batch, workload.length, rows)
    train.append(f"--threads={threads}")
    return {
        "PyTorch eager": [
            sys.executable,
            __file__,
            name,
            f"--threads={threads}",
            f"--peer={folder}",
        ],
        "Lockstep eager": [*train, "--mode=eager"],
        "Lockstep static": [*train, "--mode=static"],
    }


def compare(name: str, threads: int, rounds: int) -> None:
    seconds: dict[str, list[float]] = {}
    memory: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        runs = commands(name, threads, Path(scratch))
        for _ in range(rounds):
            for label, command in runs.items():
                run = measure(command, Path(scratch), WARM_UP)
                memory[label] = run.peak_mib
                seconds.setdefault(label, []).extend(run.steps)
    peer = statistics.median(seconds["PyTorch eager"])
    for label, steps in seconds.items():
        step = statistics.median(steps)
        print_row(name, label, f"{step:.3f} s", f"{peer / step:.2f}x", f"{memory[label]:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        torch_steps(WORKLOADS[args.workloads[0]], args.threads, args.peer / "metrics.jsonl")
        return
    print_header("workload", "runner", "median step", "speed", "peak memory")
    for name in args.workloads:
        compare(name, args.threads, args.rounds)


if __name__ == "__main__":
    main()
