#!/usr/bin/env python3
"""Fine-tunes all-MiniLM-L6-v2 for an epoch on SST-2, and prints its accuracy on the dev set.

Run it for each side; they use the same recipe and the same batches. Rows are grouped by length, and
the batches shuffled, which avoids most padding. Needs `pip install torch transformers`.
"""

import argparse
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import transformers

LOCKSTEP = Path(__file__).parents[1] / "bazel-bin/trainer/lockstep"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 64
TRAINING_LENGTH = 32
LEARNING_RATE = 1e-4
WARMUP_STEPS = 60

Rows = list[list[str]]


def read(path: Path) -> Rows:
    return [line.split("\t") for line in path.read_text().splitlines()[1:]]


def batches_by_length(rows: Rows, tokenizer: Any) -> list[Rows]:
    shuffler = random.Random(0)
    shuffler.shuffle(rows)
    rows.sort(key=lambda row: len(tokenizer.tokenize(row[0])))
    batches = [rows[first : first + BATCH] for first in range(0, len(rows), BATCH)]
    return [*shuffler.sample(batches[:-1], len(batches) - 1), batches[-1]]  # The short one is last.


def run_lockstep(batches: list[Rows], dev: Path, threads: int, bf16: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        lines = ["\t".join(row) for batch in batches for row in batch]
        Path(folder, "train.tsv").write_text("\n".join(["sentence\tlabel", *lines]))
        common = ["--task_name=sst2", f"--threads={threads}", f"--bf16={bf16}"]
        recipe = [
            f"--per_device_train_batch_size={BATCH}",
            f"--max_seq_length={TRAINING_LENGTH}",
            f"--learning_rate={LEARNING_RATE}",
            f"--warmup_steps={WARMUP_STEPS}",
            "--num_train_epochs=1",
            "--shuffle=false",
        ]
        files = [
            f"--model_name_or_path={MODEL}",
            f"--train_file={folder}/train.tsv",
            f"--output_dir={folder}",
        ]
        subprocess.run([LOCKSTEP, "train", *common, *recipe, *files], check=True)
        subprocess.run(
            [
                LOCKSTEP,
                "eval",
                *common,
                f"--model_name_or_path={folder}",
                f"--validation_file={dev}",
                "--max_seq_length=512",
            ],
            check=True,
        )


def run_pytorch(batches: list[Rows], dev: Path, threads: int, tokenizer: Any) -> None:
    import torch

    def encode(rows: Rows, length: int) -> dict[str, Any]:
        texts = [row[0] for row in rows]
        inputs = tokenizer(
            texts, padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        return {**inputs, "labels": torch.tensor([int(row[1]) for row in rows])}

    torch.set_num_threads(threads)
    torch.manual_seed(42)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, weight_decay=0, fused=True)
    schedule = transformers.get_scheduler("linear", optimizer, WARMUP_STEPS, len(batches))
    for step, batch in enumerate(batches, 1):
        model(**encode(batch, TRAINING_LENGTH)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            print(f"step {step}/{len(batches)}", flush=True)
    rows = read(dev)
    right = 0
    with torch.no_grad():
        for first in range(0, len(rows), 8):
            inputs = encode(rows[first : first + 8], 512)
            right += (model.eval()(**inputs).logits.argmax(-1) == inputs["labels"]).sum().item()
    print({"eval_accuracy": right / len(rows)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["lockstep", "pytorch"])
    parser.add_argument("data_dir", type=Path, help="with train.tsv and dev.tsv")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--bf16", action="store_true", help="for Lockstep")
    args = parser.parse_args()
    if args.bf16 and args.side != "lockstep":
        parser.error("--bf16 is for Lockstep alone")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    batches = batches_by_length(read(args.data_dir / "train.tsv"), tokenizer)
    if args.side == "lockstep":
        run_lockstep(batches, args.data_dir / "dev.tsv", args.threads, args.bf16)
    else:
        run_pytorch(batches, args.data_dir / "dev.tsv", args.threads, tokenizer)


if __name__ == "__main__":
    main()
