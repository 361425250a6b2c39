#!/usr/bin/env python3
"""Memory under each sharding stage against its formula."""

import argparse

from runs import print_header, print_row, run_training
from workloads import GPT2_124M, GPT2_124M_PARAMETERS

RANKS = 4
LENGTH = 64
MIB = 2**20
TINY = {"model_type": "gpt2", "vocab_size": 256, "n_layer": 1, "n_embd": 12}


def state_mib(stage: int) -> float:
    """The formula of docs/ranks.md, without the activations and the process itself."""
    width = 768
    table = 50257 * width
    weights, sums, moments = (
        size / (RANKS if stage >= first else 1) for size, first in ((4, 3), (8, 2), (8, 1))
    )
    gathered = 4 * (table + 12 * width * width) if stage == 3 else 0
    sent = 4 * table if stage >= 2 else 0
    return ((weights + sums + moments) * GPT2_124M_PARAMETERS + sent + gathered) / MIB + 32


def compare_stages(mode: str) -> None:
    flags = f"--mode={mode} --nproc={RANKS}"
    # Each block keeps 16 values a token and feature. The logits and their gradient come on top.
    activations = 4 * LENGTH * (12 * 16 * 768 + 2 * 50257) / MIB
    process = run_training(TINY, flags, 1, LENGTH, 2 * RANKS).peak_mib
    print(f"{mode}: {process:.0f} MiB for the process, and {activations:.0f} MiB of activations")
    print_header("stage", "formula", "peak memory", "model state against stage 0", "step")
    states = []
    for stage in range(4):
        sharding = f" --sharding=stage{stage}" if stage else ""
        run = run_training(GPT2_124M, flags + sharding, 1, LENGTH, 3 * RANKS)
        formula = state_mib(stage) + activations + process
        states.append(run.peak_mib - activations - process)
        peak = f"{run.peak_mib:.0f} MiB ({run.peak_mib / formula - 1:+.0%})"
        print_row(
            stage, f"{formula:.0f} MiB", peak, f"{states[-1] / states[0]:.0%}", f"{run.step:.1f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=["static", "eager"], default="static")
    compare_stages(parser.parse_args().mode)


if __name__ == "__main__":
    main()
