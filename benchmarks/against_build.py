#!/usr/bin/env python3
"""Times a step of this checkout's `lockstep` against another build's, in fp32 and bf16.

A shared machine's speed drifts by more than most changes to a kernel are worth. So both programs
run at once and take turns, one step each, and the figure is the median ratio of such a pair.
"""

import argparse
import dataclasses
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from runs import cpu_name, print_header, print_row, workload_command
from workloads import WARM_UP, WORKLOADS, Workload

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


def steps_of(command: list[str]) -> Iterator[float]:
    """The seconds of each step. The program is stopped until the next one is asked for."""
    log = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            start = time.perf_counter()
            for line in process.stderr or ():
                log.append(line)
                if line.startswith("step "):
                    process.send_signal(signal.SIGSTOP)
                    yield time.perf_counter() - start
                    start = time.perf_counter()
                    process.send_signal(signal.SIGCONT)
        finally:
            process.kill()
    if not any(line.startswith("step ") for line in log):
        sys.exit("".join(log))


def timed_pairs(
    other: str, w: Workload, threads: int, flags: list[str]
) -> list[tuple[float, float]]:
    """The other build's step and this one's, from one run of each."""
    with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
        first = [other, *workload_command(Path(theirs), w, threads)[1:], *flags]
        second = [*workload_command(Path(ours), w, threads), *flags]
        pairs = zip(steps_of(first), steps_of(second), strict=True)
        return [next(pairs) for _ in range(WARM_UP + w.steps)][WARM_UP:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the other build's program")
    parser.add_argument("--workloads", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(cpu_name())
    print_header("workload", "precision", "the other", "change", "middle half of the pairs")
    for name in args.workloads:
        longer = dataclasses.replace(CASES[name], steps=2 * CASES[name].steps)
        for precision, flags in {"fp32": [], "bf16": ["--bf16"]}.items():
            pairs = []
            for _ in range(args.rounds):
                pairs += timed_pairs(args.other, longer, args.threads, flags)
            step = statistics.median(other for other, _ in pairs)
            low, change, high = statistics.quantiles(this / other - 1 for other, this in pairs)
            spread = f"{low:+.1%} to {high:+.1%}"
            print_row(name, precision, f"{1000 * step:.1f} ms", f"{change:+.1%}", spread)


if __name__ == "__main__":
    main()
