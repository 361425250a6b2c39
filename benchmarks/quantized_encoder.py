#!/usr/bin/env python3
"""Compares a BERT classifier in int8 with ONNX Runtime's dynamic int8, in speed and accuracy.

Build //trainer:lockstep and //benchmarks:serve first. It needs
`pip install torch transformers onnx onnxruntime`.
"""

import argparse
import json
import os
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import transformers
from inference import Runner, compare, inputs_of, repeat, serve
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from runs import BINARIES, cpu_name, print_header

BATCH = 32


def peer_files(model: Path, folder: Path) -> dict[str, Path]:
    """As exported, and after ONNX Runtime's own fusions for BERT."""
    files = {name: folder / f"bert-{name}.onnx" for name in ("plain", "fused")}
    if all(file.exists() for file in files.values()):
        return files
    kind = transformers.AutoModelForSequenceClassification
    network = kind.from_pretrained(model, attn_implementation="eager").eval()
    inputs, whole = inputs_of(2, 9), folder / "bert.onnx"
    inputs["attention_mask"][0, -1] = 0
    axes = {name: {0: "batch", 1: "length"} for name in inputs}
    torch.onnx.export(
        network, (), whole, kwargs=inputs, input_names=list(inputs), dynamic_axes=axes, dynamo=False
    )
    quantize_dynamic(whole, files["plain"], per_channel=True, reduce_range=True)
    fused = optimize_model(str(whole), "bert")
    print("Fused:", {op: n for op, n in fused.get_fused_operator_statistics().items() if n})
    fused.save_model_to_file(str(whole))
    types = {"DefaultTensorType": 1}  # Float.
    quantize_dynamic(
        whole, files["fused"], per_channel=True, reduce_range=True, extra_options=types
    )
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="BERT-base, tuned on SST-2")
    parser.add_argument("data_dir", type=Path, help="SST-2's folder")
    parser.add_argument("folder", type=Path, help="keeps the converted models for later runs")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    program, report = args.folder / "bert.int8", args.folder / "bert.json"
    if not report.exists():
        command = [
            str(BINARIES / "trainer/lockstep"),
            "compile",
            "--for=inference",
            "--quantize=int8",
        ]
        command += [f"--model_name_or_path={args.model}", f"--output_dir={program}"]
        command += ["--task_name=sst2", f"--data_dir={args.data_dir}", "--overwrite_output_dir"]
        report.write_text(subprocess.check_output(command, text=True))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    sessions = {
        f"ONNX Runtime, {name}": onnxruntime.InferenceSession(file, options)
        for name, file in peer_files(args.model, args.folder).items()
    }
    rows = [line.split("\t") for line in (args.data_dir / "dev.tsv").read_text().splitlines()[1:]]
    texts = [text for text, _ in rows]
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)

    def classes(session: Any, inputs: dict[str, Any]) -> str:
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        return "".join(map(str, session.run(None, arrays)[0].argmax(-1)))

    def padded(first: int) -> dict[str, Any]:
        return dict(tokenizer(texts[first : first + BATCH], padding=True, return_tensors="pt"))

    (args.folder / "batch.txt").write_text("\n".join(texts[:BATCH]))
    print(cpu_name())
    print_header("work", "runner", "median", "speed")
    for name, inputs, work, calls in (
        ("1 × 32", inputs_of(1, 32), ("forward", 1, 32), 40),
        (f"{BATCH} sentences", padded(0), ("classify", args.folder / "batch.txt", BATCH), 3),
    ):
        runners: dict[str, Runner] = {
            peer: partial(repeat, partial(classes, session, inputs))
            for peer, session in sessions.items()
        }
        runners["Lockstep"] = partial(serve, program, args.threads, work)
        compare(name, runners, calls, args.rounds)
    print()
    print_header("runner", "accuracy")
    for form, metrics in json.loads(report.read_text()).items():
        print(f"| Lockstep, {form} | {metrics['eval_accuracy']:.2%} |")
    peer, session = list(sessions.items())[-1]
    answers = "".join(classes(session, padded(first)) for first in range(0, len(texts), BATCH))
    right = sum(answer == label for answer, (_, label) in zip(answers, rows, strict=True))
    print(f"| {peer} | {right / len(rows):.2%} |")


if __name__ == "__main__":
    main()
