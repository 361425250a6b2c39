#!/usr/bin/env python3
"""Counts the launches, bytes, FLOPs and NCCL calls of a step on a GPU, and estimates its time.

It needs no GPU. Build //benchmarks/gpu:estimate with --config=cuda first. Other flags go to the trainer.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from runs import BINARIES, train_command
from workloads import GPU_WORKLOADS

CHOSEN_BY_ESTIMATE = ("--output_dir", "--overwrite_output_dir", "--num_train_epochs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--workloads", nargs="+", default=list(GPU_WORKLOADS), choices=GPU_WORKLOADS
    )
    parser.add_argument("--nproc", type=int, default=1)
    args, flags = parser.parse_known_args()
    for name in args.workloads:
        w = GPU_WORKLOADS[name]
        print(
            f"\n{name}, {w.batch} × {w.length} tokens in bf16, rank 0 of {args.nproc}\n", flush=True
        )
        with tempfile.TemporaryDirectory() as scratch:
            command = train_command(
                Path(scratch), w.config, w.batch, w.length, args.nproc * w.batch
            )
            command[0] = str(BINARIES / "benchmarks/gpu/estimate")
            command = [word for word in command if not word.startswith(CHOSEN_BY_ESTIMATE)]
            own = f"--task={w.task} --bf16 --nproc={args.nproc}"
            run = subprocess.run(
                [*command, *own.split(), *flags], stderr=subprocess.PIPE, check=False
            )
            if run.returncode != 0:
                sys.exit(run.stderr.decode())


if __name__ == "__main__":
    main()
