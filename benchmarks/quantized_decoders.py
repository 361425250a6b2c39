#!/usr/bin/env python3
"""Compares quantized programs with llama.cpp: speed, batching, a long context, and perplexity.

Build //trainer:lockstep and //benchmarks:decode first. It downloads SmolLM2-135M-Instruct, and needs
llama.cpp's programs on PATH, and `pip install torch transformers`.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
from pathlib import Path

from runs import BINARIES, cpu_name, print_header, print_row

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = {"int8": "Q8_0", "int4": "Q4_0"}
PROMPT, NEW, REQUESTS, FAR = 512, 64, 8, 2000
CHUNKS = 32  # Of PROMPT tokens, for perplexity.


def output(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, text=True, capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout or done.stderr


def lockstep(*flags: object) -> str:
    return output(BINARIES / "trainer/lockstep", *flags)


def random_llama(folder: Path) -> Path:
    """In the shape of Llama 3.2 1B."""
    path = folder / "llama-1b"
    if not path.exists():
        import transformers

        config = transformers.LlamaConfig(
            vocab_size=128256,
            hidden_size=2048,
            intermediate_size=8192,
            num_hidden_layers=16,
            num_attention_heads=32,
            num_key_value_heads=8,
            max_position_embeddings=8192,
            tie_word_embeddings=True,
        )
        transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(
            path
        )
        transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(path)
    return path


def program(folder: Path, model: object, form: str) -> Path:
    path = folder / f"{Path(str(model)).name}.{form}"
    if not path.exists():
        flags = [] if form == "fp32" else [f"--quantize={form}"]
        flags += [f"--model_name_or_path={model}", f"--output_dir={path}"]
        lockstep("compile", "--for=inference", *flags)
    return path


def gguf(folder: Path, model: object, form: str) -> Path:
    """llama.cpp does the quantizing. As in a program, the token table has 8 bits."""
    path = folder / f"{Path(str(model)).name}.{form}.gguf"
    if path.exists():
        return path
    if form == "f16":
        lockstep(
            "export", "--format=gguf", f"--model_name_or_path={model}", f"--output_file={path}"
        )
    else:
        whole = gguf(folder, model, "f16")
        output("llama-quantize", "--token-embedding-type", "q8_0", whole, path, form)
    return path


def ours(path: Path, threads: int, prompt: int, new: int, requests: int = 1) -> float:
    """Tokens a second: of the prompt if there is one new token, and else of the new ones."""
    lines = output(BINARIES / "benchmarks/decode", path, threads, 3, prompt, new, requests)
    times = [float(line.split()[new > 1]) for line in lines.splitlines()[1:]]
    return (requests * (new - 1) or prompt) / statistics.mean(times)


def theirs(bench: str, path: Path, threads: int) -> list[float]:
    """Tokens a second of decoding and of a prompt, each with or without flash attention."""
    flags = ["-t", threads, "-p", PROMPT, "-n", NEW // 2, "-r", 1, "-fa", "0,1", "-o", "json"]
    runs = json.loads(output(bench, "-m", path, *flags))
    return [max(run["avg_ts"] for run in runs if run[kind]) for kind in ("n_gen", "n_prompt")]


def speed(model: object, args: argparse.Namespace, bandwidth: float) -> None:
    """The builds of llama.cpp get a column each, as their rate and Lockstep's lead."""
    plain = ours(program(args.folder, model, "fp32"), args.threads, PROMPT, 1)
    for form, peer in PEERS.items():
        own, other = program(args.folder, model, form), gguf(args.folder, model, peer)
        rates = [
            [
                ours(own, args.threads, 1, NEW + 1),
                ours(own, args.threads, PROMPT, 1),
                ours(own, args.threads, 1, NEW + 1, REQUESTS),
                *(rate for bench in args.benches for rate in theirs(bench, other, args.threads)),
            ]
            for _ in range(args.rounds)
        ]
        writes, reads, batched, *peers = map(statistics.median, zip(*rates, strict=True))
        size = (own / "tensors.safetensors").stat().st_size
        print_row(
            f"{own.stem}, {form}",
            f"{size / 2**20:.0f} ({other.stat().st_size / 2**20:.0f})",
            f"{writes:.1f}",
            *(f"{rate:.1f}, {writes / rate:.2f}×" for rate in peers[::2]),
            f"{writes * size / bandwidth:.0%}",
            f"{batched / writes:.2f}×",
            f"{reads:.0f}",
            *(f"{rate:.0f}, {reads / rate:.2f}×" for rate in peers[1::2]),
            f"{reads / plain:.2f}×",
        )


def long_context(folder: Path, threads: int, rounds: int, bandwidth: float) -> None:
    path = program(folder, SMOL, "int8")
    pages = json.loads((path / "program.json").read_text())["model"]["pages"]
    cache = (FAR - 20) * pages["layers"] * pages["heads"] * pages["width"] * 2 * 4
    times = [[1e3 / ours(path, threads, at - 16, 33) for at in (20, FAR)] for _ in range(rounds)]
    near, far = map(statistics.median, zip(*times, strict=True))
    print(f"\nA token takes {near:.2f} ms at position 20, and {far:.2f} ms at {FAR}.")
    print(f"Reading the further {cache / 1e6:.0f} MB takes {1e3 * cache / bandwidth:.2f} ms.\n")


def perplexity(folder: Path, text: Path, threads: int) -> None:
    """As llama.cpp does, it scores the second half of each chunk."""
    import transformers

    ids = transformers.AutoTokenizer.from_pretrained(SMOL)(text.read_text())["input_ids"]
    rows = folder / "chunks.jsonl"
    with rows.open("w") as file:
        for chunk in (ids[i * PROMPT : (i + 1) * PROMPT] for i in range(CHUNKS)):
            labels = [-100] * (PROMPT // 2 + 1) + chunk[PROMPT // 2 + 1 :]
            print(json.dumps({"input_ids": chunk, "labels": labels}), file=file)
    print_header("form", "perplexity", "llama.cpp's", "ratio")
    for form, peer in {"fp32": "f16", **PEERS}.items():
        line = lockstep(
            "eval", f"--program={program(folder, SMOL, form)}", f"--validation_file={rows}"
        )
        own = json.loads(line)["eval_perplexity"]
        flags = ["-f", text, "-c", PROMPT, "--chunks", CHUNKS, "-t", threads]
        log = output("llama-perplexity", "-m", gguf(folder, SMOL, peer), *flags)
        other = float(re.findall(rf"\[{CHUNKS}\]([\d.]+)", log)[-1])
        print_row(f"{form} ({peer})", f"{own:.3f}", f"{other:.3f}", f"{own / other:.4f}")


def main() -> None:
    parts = ["small", "large", "context", "perplexity"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models for later runs: 15 GB")
    parser.add_argument("--text", type=Path, help="for perplexity: 100 kB or more")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--benches", nargs="+", default=["llama-bench"], help="one for each build")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if "perplexity" in args.parts and not args.text:
        parser.error("perplexity needs --text")
    args.folder.mkdir(parents=True, exist_ok=True)
    bandwidth = float(output(BINARIES / "benchmarks/decode", "bandwidth", args.threads))
    print(f"{cpu_name()}: {args.threads} threads read {bandwidth / 1e9:.1f} GB/s.\n")
    columns = ["decoding", *args.benches, "of bandwidth", "8 requests", "prompt", *args.benches]
    print_header("model", "MiB (GGUF's)", *columns, "against fp32")
    if "small" in args.parts:
        speed(SMOL, args, bandwidth)
    if "large" in args.parts:
        speed(random_llama(args.folder), args, bandwidth)
    if "context" in args.parts:
        long_context(args.folder, args.threads, args.rounds, bandwidth)
    if "perplexity" in args.parts:
        perplexity(args.folder, args.text, args.threads)


if __name__ == "__main__":
    main()
