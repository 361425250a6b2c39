#!/usr/bin/env python3
"""How Lockstep scales with threads, ranks, the sequence length and the number of layers."""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runs import (
    in_turn,
    measure,
    peer_command,
    print_header,
    print_row,
    run_training,
    train_command,
    workload_command,
)
from workloads import WARM_UP, WORKLOADS, Workload, gpt2


def steps_of(folder: Path, workload: Workload, count: int = 1) -> list[float]:
    folder.mkdir(exist_ok=True)
    return measure(workload_command(folder, workload, count), folder, WARM_UP).steps


def threads(folder: Path, rounds: int) -> None:
    """Cores share caches, memory and a host, so two processes at once show what two can give."""
    print_header("workload", "one thread", "two threads", "gain", "gain of two processes")
    for name, workload in WORKLOADS.items():
        one, two, pair = [], [], []
        for _ in range(rounds):
            one += steps_of(folder / "one", workload, 1)
            two += steps_of(folder / "two", workload, 2)
            with ThreadPoolExecutor() as pool:
                for steps in pool.map(steps_of, [folder / "a", folder / "b"], [workload] * 2):
                    pair += steps
        alone, shared, apart = (statistics.median(steps) for steps in (one, two, pair))
        gains = (f"{alone / shared:.2f}×", f"{2 * alone / apart:.2f}×")
        print_row(name, f"{alone:.3f} s", f"{shared:.3f} s", *gains)


def ranks(folder: Path, rounds: int) -> None:
    """Each rank has one thread and a whole batch of ernie-mini."""
    workload = WORKLOADS["ernie-mini"]
    python, *peer = peer_command("ddp", "ernie-mini", folder, 1)
    launch = "-m torch.distributed.run --nproc_per_node=2 --master_addr=127.0.0.1"
    one = workload_command(folder, workload, 1)
    two = workload_command(folder, workload, 1, ranks=2)
    commands = {
        "PyTorch DDP on Gloo": [python, *launch.split(), *peer],
        "Lockstep eager": [*two, "--mode=eager"],
        "Lockstep static": two,
        "Lockstep static, one rank": one,
    }
    runs = in_turn(commands, folder, rounds)
    print_header("runner", "median step", "speed of a rank")
    for label, run in runs.items():
        print_row(label, f"{run.step:.3f} s", f"{runs['PyTorch DDP on Gloo'].step / run.step:.2f}×")


def length(_folder: Path, _rounds: int) -> None:
    """Activations are the peak memory less that of a run on two tokens."""
    config = gpt2(4, 256, 8, 256, 1280)
    print_header("mode", "128 tokens", "1280 tokens", "growth")
    for mode in ("static", "eager"):
        base, short, long = (
            run_training(config, f"--mode={mode}", 16, tokens, 48).peak_mib
            for tokens in (2, 128, 1280)
        )
        short, long = short - base, long - base
        print_row(mode, f"{short:.0f} MiB", f"{long:.0f} MiB", f"{long / short:.1f}×")


def layers(folder: Path, rounds: int) -> None:
    """Compilation is the first step less a later one, on a model too narrow for weights to count."""

    def compilation(count: int, flags: str) -> float:
        command = train_command(folder, gpt2(count, 8, 2, 16, 8), 1, 8, 8) + flags.split()
        runs = [measure(command, folder, warm_up=0).steps for _ in range(rounds)]
        return statistics.median(steps[0] - steps[-1] for steps in runs)

    print_header("flags", "48 layers", "480 layers", "growth")
    for flags in (
        "",
        "--recompute --gradient_accumulation_steps=2 --bf16 --optimize_cast --optimize_offload",
        "--nproc=2 --sharding=stage3",
        "--nproc=2 --pipeline_parallel_degree=2 --pipeline_schedule=ZBH1 --global_batch_size=2",
    ):
        few, many = compilation(48, flags), compilation(480, flags)
        print_row(flags or "none", f"{few:.3f} s", f"{many:.3f} s", f"{many / few:.1f}×")


def main() -> None:
    parts = {part.__name__: part for part in (threads, ranks, length, layers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=parts)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[args.what](Path(scratch), args.rounds)


if __name__ == "__main__":
    main()
