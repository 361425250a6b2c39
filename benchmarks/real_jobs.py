#!/usr/bin/env python3
"""Times steps of real fine-tuning jobs, in fp32 and bf16, in Lockstep and PyTorch in turn.

Both sides load the same pretrained model and take the same batches of real text, each padded to its
longest row. Build //trainer:lockstep first, and `pip install torch transformers peft`.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peers import log_steps, torch_class, torch_trainer
from runs import BINARIES, cpu_name, in_turn, print_header, print_row
from workloads import WARM_UP

Row = dict[str, Any]


@dataclass(frozen=True)
class Job:
    model: str
    task: str
    file: str  # Under the data's folder.
    batch: int
    length: int
    steps: int  # That are timed in each run.
    lora_r: int = 0  # On all linear layers of the blocks, with twice that alpha and no dropout.


SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOBS = {
    "sst2-bert": Job(
        "google-bert/bert-base-uncased", "classification", "glue/SST-2/train.tsv", 32, 128, 4
    ),
    "rte-t5": Job("google-t5/t5-small", "seq2seq", "glue/RTE/train.tsv", 8, 256, 6),
    "text-smollm2": Job(SMOL, "causal_lm", "text/tinyshakespeare.txt", 1, 1024, 3),
    "lora-smollm2": Job(SMOL, "causal_lm", "text/tinyshakespeare.txt", 1, 1024, 3, lora_r=16),
}
RUNNERS = ["lockstep", "lockstep-bf16", "eager", "eager-bf16", "compile", "compile-bf16"]


def tokenized_rows(job: Job, data: Path) -> list[Row]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
    text = (data / job.file).read_text()
    count = job.batch * (WARM_UP + job.steps)
    if job.task == "causal_lm":
        ids = tokenizer.encode(text[: 10 * count * job.length])
        blocks = [ids[row * job.length :][: job.length] for row in range(count)]
        return [{"input_ids": block, "labels": block} for block in blocks]
    rows = []
    for line in random.Random(0).sample(text.splitlines()[1:], count):
        *texts, label = line.split("\t")
        if job.task == "seq2seq":
            source = f"rte sentence1: {texts[1]} sentence2: {texts[2]}"
            answer = {"labels": tokenizer.encode(label)}
        else:
            source, answer = texts[0], {"label": int(label)}
        ids = tokenizer.encode(source, truncation=True, max_length=job.length)
        rows.append({"input_ids": ids, **answer})
    return rows


def train_in_pytorch(job: Job, runner: str, folder: Path, threads: int) -> None:
    import torch

    def padded(lists: list[list[int]], filler: int) -> Any:
        longest = max(map(len, lists))
        return torch.tensor([row + [filler] * (longest - len(row)) for row in lists])

    torch.set_num_threads(threads)
    model = torch_class(job.task).from_pretrained(job.model, dtype=torch.float32)
    model.config.use_cache = False
    if job.lora_r:
        import peft

        lora = peft.LoraConfig(r=job.lora_r, lora_alpha=2 * job.lora_r, target_modules="all-linear")
        model = peft.get_peft_model(model, lora)
    compiled = runner.startswith("compile")
    train = torch_trainer(
        model.train(),
        torch.compile(model, dynamic=job.batch > 1) if compiled else model,
        bf16=runner.endswith("-bf16"),
    )
    rows = map(json.loads, (folder / "rows.jsonl").read_text().splitlines())

    def step() -> None:
        batch = [next(rows) for _ in range(job.batch)]
        ids = [row["input_ids"] for row in batch]
        train(
            input_ids=padded(ids, 0),
            attention_mask=padded([[1] * len(row) for row in ids], 0) if job.batch > 1 else None,
            labels=torch.tensor([row["label"] for row in batch])
            if job.task == "classification"
            else padded([row["labels"] for row in batch], -100),
        )

    log_steps(step, WARM_UP + job.steps, folder)


def command(name: str, runner: str, folder: Path, threads: int) -> list[str]:
    job = JOBS[name]
    if not runner.startswith("lockstep"):
        return [sys.executable, __file__, str(folder), name, f"--threads={threads}", "--be", runner]
    lora = f"--use_peft --lora_r={job.lora_r} --lora_alpha={2 * job.lora_r} --lora_dropout=0"
    return [
        str(BINARIES / "trainer/lockstep"),
        "train",
        f"--model_name_or_path={job.model}",
        f"--task={job.task}",
        f"--train_file={folder / 'rows.jsonl'}",
        f"--output_dir={folder}",
        f"--cache_dir={folder}",
        f"--per_device_train_batch_size={job.batch}",
        f"--max_seq_length={job.length}",
        f"--threads={threads}",
        f"--bf16={runner.endswith('-bf16')}",
        "--shuffle=false",
        "--num_train_epochs=1",
        "--learning_rate=1e-4",
        "--weight_decay=0.01",
        "--logging_steps=1",
        "--overwrite_output_dir",
        *([*lora.split(), "--lora_target_modules=all-linear"] if job.lora_r else []),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with " + ", ".join(j.file for j in JOBS.values()))
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--runners", nargs="+", default=RUNNERS, choices=RUNNERS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--be", help=argparse.SUPPRESS)  # A peer's own process.
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    if args.be:
        return train_in_pytorch(JOBS[args.jobs[0]], args.be, args.data, args.threads)
    print(f"The mean step and the peak memory, with {args.threads} threads on {cpu_name()}\n")
    print_header("job", *args.runners)
    for name in args.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            rows = tokenized_rows(JOBS[name], args.data)
            (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
            commands = {way: command(name, way, folder, args.threads) for way in args.runners}
            runs = in_turn(commands, folder, args.rounds).values()
        print_row(name, *(f"{statistics.mean(r.steps):.2f} s, {r.peak_mib:.0f} MiB" for r in runs))


if __name__ == "__main__":
    main()
