#!/usr/bin/env python3
"""Times a training step of Lockstep, in both modes, and of its peers, in turn.

A step is forward, backward, clipping to norm 1 and AdamW, in fp32 with dropout 0.1, on random
tokens with no padding. Build //trainer:lockstep and //benchmarks:kernels first, and see peers.py
for what to install.
"""

import argparse
import os
import tempfile
from pathlib import Path

from runs import best_kernel_rates, in_turn, peer_command, print_header, print_row, workload_command
from workloads import WORKLOADS

RUNNERS = {
    "PyTorch eager": "eager",
    "torch.compile": "compile",
    "Paddle": "paddle",
    "Lockstep eager": "--mode=eager",
    "Lockstep static": "--mode=static",
}


def compare(name: str, args: argparse.Namespace, peak: float) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Otherwise what an earlier run compiled would shorten the time to the first step.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
        train = workload_command(folder, WORKLOADS[name], args.threads)
        commands = {
            label: [*train, how]
            if label.startswith("Lockstep")
            else peer_command(how, name, folder, args.threads)
            for label, how in RUNNERS.items()
            if how not in args.skip and (how != "paddle" or name == "ernie-mini")
        }
        runs = in_turn(commands, folder, args.rounds)
    torch = [run.step for label, run in runs.items() if "torch" in label.lower()]
    for label, run in runs.items():
        print_row(
            name,
            label,
            f"{run.step:.3f} s",
            f"{min(torch) / run.step:.2f}×" if torch else "",
            f"{WORKLOADS[name].flops() / run.step / peak:.0%}",
            f"{run.peak_mib:.0f} MiB",
            f"{run.first_step:.1f} s",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--skip", nargs="+", default=[], choices=["eager", "compile", "paddle"])
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    peak = best_kernel_rates("FmaPeak", [f"--threads={args.threads}"])["FmaPeak"]
    print(f"The FMA peak of {args.threads} threads is {peak / 1e9:.0f} GFLOP/s.\n")
    print_header(
        "workload", "runner", "median step", "speed", "of peak", "peak memory", "first step"
    )
    for name in args.workloads:
        compare(name, args, peak)


if __name__ == "__main__":
    main()
