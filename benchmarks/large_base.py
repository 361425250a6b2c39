#!/usr/bin/env python3
"""Takes one LoRA step on a Llama of 7 billion random weights, and prints the peak memory.

The weights are a bf16 file of 12.6 GiB in a temporary folder, so loading and quantizing count too.
Build //trainer:lockstep first. Flags that this script lacks go to `lockstep train`.
"""

import argparse
import json
import math
import random
import struct
import subprocess
import tempfile
from pathlib import Path

from runs import cpu_name, measure, print_header, print_row, train_command

WIDTH = 4096
INNER = 11008
VOCABULARY = 32000


def shapes(layers: int) -> dict[str, list[int]]:
    block = {f"self_attn.{name}_proj": [WIDTH, WIDTH] for name in "qkvo"} | {
        "mlp.gate_proj": [INNER, WIDTH],
        "mlp.up_proj": [INNER, WIDTH],
        "mlp.down_proj": [WIDTH, INNER],
        "input_layernorm": [WIDTH],
        "post_attention_layernorm": [WIDTH],
    }
    modules = {f"model.layers.{i}.{name}": s for i in range(layers) for name, s in block.items()}
    modules["model.norm"] = [WIDTH]
    modules["model.embed_tokens"] = modules["lm_head"] = [VOCABULARY, WIDTH]
    return {f"{name}.weight": shape for name, shape in modules.items()}


def write_weights(path: Path, layers: int) -> None:
    """Repeats a random block. Its length is a prime, so no two rows of a matrix are alike."""
    block = b"".join(struct.pack("<f", random.gauss(0, 0.02))[2:] for _ in range(1_000_003))
    header = {}
    size = 0
    for name, shape in shapes(layers).items():
        end = size + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, size, len(block)):
            file.write(block[: size - start])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--bits", type=int, default=4, choices=[4, 8, 16])
    args, flags = parser.parse_known_args()
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_attention_heads": 32,
        "num_hidden_layers": args.layers,
    }
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as base:
        Path(base, "config.json").write_text(json.dumps(config))
        write_weights(Path(base, "model.safetensors"), args.layers)
        command = [
            f"--model_name_or_path={base}" if word.startswith("--config_name") else word
            for word in train_command(Path(scratch), config, batch=1, length=512, rows=1)
        ]
        command += ["--task=causal_lm", "--use_peft", "--lora_target_modules=all-linear"]
        command += ["--recompute", *([f"--load_in_{args.bits}bit"] if args.bits < 16 else [])]
        command += flags
        plan = json.loads(subprocess.check_output([command[0], "plan", *command[2:], "--json"]))
        run = measure(command, Path(scratch), warm_up=0)
    print(f"{args.layers} layers in {args.bits} bits, on {cpu_name()}\n")
    print_header("planned", "measured", "loading and one step")
    planned = plan["peak_bytes"] / 2**20
    print_row(f"{planned:.0f} MiB", f"{run.peak_mib:.0f} MiB", f"{run.first_step:.0f} s")


if __name__ == "__main__":
    main()
