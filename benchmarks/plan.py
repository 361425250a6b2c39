#!/usr/bin/env python3
"""Compares `lockstep plan` with the peak memory of real runs, and times it on a large job."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from runs import BINARIES, measure, print_header, print_row, train_command
from workloads import ERNIE_MINI, GPT2_124M, T5_SMALL

# The model, its micro-batch and length, and the flags. A step has four micro-batches.
MODELS = {
    "gpt2-124m": (GPT2_124M, 1, 128, "causal_lm"),
    "ernie-mini": (ERNIE_MINI, 8, 128, "classification"),
    "t5-small": (T5_SMALL, 2, 128, "seq2seq"),
}
LAYOUTS = [
    ("gpt2-124m", ""),
    ("gpt2-124m", "--nproc=4 --sharding=stage3 --recompute"),
    ("gpt2-124m", "--nproc=2 --tensor_parallel_degree=2 --bf16"),
    ("ernie-mini", "--mode=eager"),
    ("ernie-mini", "--nproc=2 --pipeline_parallel_degree=2 --pipeline_schedule=FThenB"),
    ("ernie-mini", "--nproc=2 --sharding=stage1 --bf16 --fp16_opt_level=O2 --optimize_offload"),
    ("t5-small", "--nproc=2 --sharding=stage2"),
    ("t5-small", "--nproc=4 --pipeline_parallel_degree=2 --tensor_parallel_degree=2"),
]
SMALL_LLAMA: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 8192,
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "max_position_embeddings": 4096,
}
SMOLLM2_135M: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": True,
}
LONG_ROWS = [
    ("smollm2-135m", SMOLLM2_135M, ""),
    ("small llama", SMALL_LLAMA, ""),
    ("small llama", SMALL_LLAMA, "--recompute"),
    ("small llama", SMALL_LLAMA, "--mode=eager"),
    ("small llama", SMALL_LLAMA, "--bf16 --use_peft"),
]
LLAMA_70B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}


def planned_and_measured(command: list[str], folder: Path) -> tuple[float, float]:
    """The peak of the largest rank, in MiB."""
    program, _, *flags = command
    plan = subprocess.check_output([program, "plan", "--json", *flags], stderr=subprocess.DEVNULL)
    return json.loads(plan)["peak_bytes"] / 2**20, measure(command, folder).peak_mib


def accuracy(folder: Path) -> None:
    print_header("model", "flags", "planned", "measured", "error")
    for name, flags in LAYOUTS:
        config, batch, length, task = MODELS[name]
        targets = 16 if task == "seq2seq" else 0
        command = train_command(folder, config, batch, length, 8 * batch, targets)
        command += [f"--task={task}", f"--global_batch_size={4 * batch}", *flags.split()]
        planned, peak = planned_and_measured(command, folder)
        sizes = (f"{planned:.0f} MiB", f"{peak:.0f} MiB", f"{planned / peak - 1:+.1%}")
        print_row(name, f"`{flags}`" if flags else "none", *sizes)


def activations(folder: Path) -> None:
    """What a long row adds to a rank's peak, over one of 8 tokens."""
    print_header("model", "flags", "planned", "measured", "error", "of one rank's")
    for name, config, common in LONG_ROWS:
        alone = 0.0
        for layout in ("", "--nproc=4 --context_parallel_degree=4"):
            flags = f"{layout} {common}".split()
            short, long = (
                planned_and_measured([*train_command(folder, config, 1, length, 2), *flags], folder)
                for length in (8, config["max_position_embeddings"])
            )
            planned, peak = long[0] - short[0], long[1] - short[1]
            alone = alone or peak
            sizes = (f"{planned:.0f} MiB", f"{peak:.0f} MiB", f"{planned / peak - 1:+.1%}")
            shown = f"`{' '.join(flags)}`" if flags else "none"
            print_row(name, shown, *sizes, f"{peak / alone:.2f}")


def scale(folder: Path) -> None:
    (folder / "llama.json").write_text(json.dumps(LLAMA_70B))
    job = "--nproc=512 --device=cuda --bf16 --fp16_opt_level=O2 --max_seq_length=4096"
    job += " --per_device_train_batch_size=1 --global_batch_size=1024"
    plan = [str(BINARIES / "trainer/lockstep"), "plan", f"--config_name={folder / 'llama.json'}"]
    print_header("flags", "time", "peak memory")
    for flags in (
        "--tensor_parallel_degree=8 --pipeline_parallel_degree=8 --sharding=stage1 --recompute",
        "--sharding=stage3 --recompute",
        "--memory_budget=80GiB",
    ):
        start = time.perf_counter()
        process = subprocess.Popen([*plan, *job.split(), *flags.split()], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit(f"plan failed with {flags}")
        seconds = time.perf_counter() - start
        print_row(f"`{flags}`", f"{seconds:.1f} s", f"{usage.ru_maxrss / 1024:.0f} MiB")


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, activations, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=parts)
    with tempfile.TemporaryDirectory() as scratch:
        parts[parser.parse_args().what](Path(scratch))


if __name__ == "__main__":
    main()
