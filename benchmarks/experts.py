#!/usr/bin/env python3
"""Times a step of a mixture of experts against Transformers, or measures expert ranks' memory.

The model is Granite 3.1 1B-A400M with a sixth of its layers and of its vocabulary. A step is forward,
backward, clipping and AdamW on random tokens. Build //trainer:lockstep first, and see peers.py for
what to install.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from peers import log_steps, torch_class, torch_trainer
from runs import cpu_name, measure, print_header, print_row, train_command
from workloads import WARM_UP

GRANITE = {
    "model_type": "granitemoe",
    "num_hidden_layers": 4,
    "vocab_size": 8192,
    "hidden_size": 1024,
    "intermediate_size": 512,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_local_experts": 32,
    "num_experts_per_tok": 8,
    "attention_multiplier": 1 / 64,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 6.0,
    "tie_word_embeddings": True,
}
BATCH = 2
LENGTH = 256
STEPS = WARM_UP + 3

# Transformers' `experts_implementation`. The last is grouped_mm under torch.compile.
PEERS = ["eager", "grouped_mm", "compiled"]


def peer(args: argparse.Namespace, folder: Path) -> None:
    import torch
    import transformers

    torch.set_num_threads(args.threads)
    (how,) = args.peers
    config = transformers.AutoConfig.for_model(use_cache=False, **GRANITE)
    experts = "eager" if how == "eager" else "grouped_mm"
    model = torch_class("causal_lm").from_config(config, experts_implementation=experts).train()
    train = torch_trainer(model, torch.compile(model) if how == "compiled" else model, args.bf16)

    def step() -> None:
        ids = torch.randint(config.vocab_size, (BATCH, LENGTH))
        train(input_ids=ids, labels=ids)

    log_steps(step, STEPS, folder)


def step_times(command: list[str], cpu_time: bool) -> list[float]:
    """From one step's line on standard error to the next one's."""
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    clock = (~process.pid << 3 | 2) if cpu_time else time.CLOCK_MONOTONIC  # clock_getcpuclockid
    log = [(line, time.clock_gettime(clock)) for line in process.stderr or ()]
    if process.wait() != 0:
        sys.exit("".join(line for line, _ in log))
    ends = [seconds for line, seconds in log if line.startswith("step ")][WARM_UP - 1 :]
    return [end - start for start, end in pairwise(ends)]


def speed(args: argparse.Namespace, folder: Path) -> None:
    shared = [f"--threads={args.threads}", *["--bf16"] * args.bf16]
    commands = {
        f"Transformers, {how}": [sys.executable, __file__, "peer", *shared, f"--peers={how}"]
        for how in args.peers
    }
    commands["Lockstep"] = train_command(folder, GRANITE, BATCH, LENGTH, BATCH * STEPS) + shared
    times: dict[str, list[float]] = {label: [] for label in commands}
    for _ in range(args.rounds):
        for label, command in commands.items():
            times[label] += step_times(command, args.cpu_time)
    medians = {label: statistics.median(steps) for label, steps in times.items()}
    best = min(step for label, step in medians.items() if label != "Lockstep")
    print(f"{cpu_name()}, {' '.join(shared)}\n")
    print_header("runner", "median step", "speed")
    for label, step in medians.items():
        print_row(label, f"{step:.2f} s", f"{best / step:.2f}×")


def memory(_args: argparse.Namespace, folder: Path) -> None:
    print_header("expert degree", "planned", "measured", "error")
    program, train, *job = train_command(folder, GRANITE | {"num_hidden_layers": 2}, 1, 64, 8)
    for degree in (1, 4):
        flags = [*job, "--task=causal_lm", "--nproc=4", f"--expert_parallel_degree={degree}"]
        plan = subprocess.check_output([program, "plan", "--json", *flags])
        planned = json.loads(plan)["peak_bytes"] / 2**20
        peak = measure([program, train, *flags], folder).peak_mib
        print_row(degree, f"{planned:.0f} MiB", f"{peak:.0f} MiB", f"{planned / peak - 1:+.1%}")


def main() -> None:
    parts = {part.__name__: part for part in (speed, memory, peer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=parts)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument(
        "--cpu_time", action="store_true", help="for a busy machine, with --threads=1"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[args.what](args, Path(scratch))


if __name__ == "__main__":
    main()
