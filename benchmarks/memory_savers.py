#!/usr/bin/env python3
"""What recompute, bf16, offload and exact sums save and cost on GPT-2 124M, at 4 x 512 tokens.

The blocks' activations are the peak resident memory less that of the same run on two tokens. They
are measured with a vocabulary of 256, so that logits neither count nor hide them.
"""

import argparse

from runs import print_header, print_row, run_training
from workloads import GPT2_124M, GPT2_124M_PARAMETERS

SAVERS = ["", "--recompute", "--bf16 --fp16_opt_level=O2", "--optimize_offload"]


def compare_savers(mode: str, steps: int) -> None:
    blocks = {**GPT2_124M, "vocab_size": 256}
    print_header("flags", "step", "peak memory", "bytes a parameter saved", "blocks' activations")
    results = []
    for saver in SAVERS:
        flags = f"--mode={mode} {saver}"
        whole = run_training(GPT2_124M, flags, 4, 512, 4 * (1 + steps))
        activations = (
            run_training(blocks, flags, 4, 512, 8).peak_mib
            - run_training(blocks, flags, 1, 2, 2).peak_mib
        )
        results.append((whole, activations))
        plain, plain_activations = results[0]
        print_row(
            flags,
            f"{whole.step:.2f} s ({whole.step / plain.step - 1:+.0%})",
            f"{whole.peak_mib:.0f} MiB",
            f"{(plain.peak_mib - whole.peak_mib) * 2**20 / GPT2_124M_PARAMETERS:.1f}",
            f"{activations:.0f} MiB ({plain_activations / activations:.2f}x less)",
        )


def compare_sums(mode: str, steps: int) -> None:
    flags = f"--mode={mode} --gradient_accumulation_steps=4 --gradient_sum="
    fast, exact = (
        run_training(GPT2_124M, flags + kind, 2, 512, 8 * (1 + steps)).step
        for kind in ("fast", "exact")
    )
    print(
        f"4 micro-batches of 1024 tokens: fast {fast:.2f} s, exact {exact:.2f} s ({exact / fast - 1:+.1%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=["static", "eager"], default="static")
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    compare_savers(args.mode, args.steps)
    compare_sums(args.mode, args.steps)


if __name__ == "__main__":
    main()
