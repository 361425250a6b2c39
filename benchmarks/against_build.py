#!/usr/bin/env python3
"""Times a step of this checkout's `lockstep` against another build's, in fp32 and bf16."""

import argparse
import tempfile
from pathlib import Path

from runs import cpu_name, in_turn, print_header, print_row, workload_command
from workloads import WORKLOADS, Workload

# Eight key-value heads give the most leaves, and its norms of heads are summed apart.
QWEN3 = {
    "model_type": "qwen3",
    "num_hidden_layers": 3,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 16384,
    "tie_word_embeddings": True,
}
CASES = {**WORKLOADS, "qwen3-3-layers": Workload("causal_lm", 1, 512, 5, QWEN3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the other build's program")
    parser.add_argument("--workloads", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    print(cpu_name())
    print_header("workload", "precision", "the other", "this", "change")
    for name in args.workloads:
        for precision, flags in {"fp32": [], "bf16": ["--bf16"]}.items():
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(scratch)
                own = workload_command(folder, CASES[name], args.threads) + flags
                runs = in_turn({"other": [args.other, *own[1:]], "own": own}, folder, args.rounds)
            other, this = runs["other"].step, runs["own"].step
            times_in_ms = (f"{1000 * seconds:.1f} ms" for seconds in (other, this))
            print_row(name, precision, *times_in_ms, f"{this / other - 1:+.1%}")


if __name__ == "__main__":
    main()
