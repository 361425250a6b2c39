"""Real fine-tuning jobs: their models, and their batches of tokenized text."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
GROUPED_BATCHES = 50  # Transformers' group_by_length sorts the rows of so many at a time.


def tokenized_rows(job: Job, data: Path, batches: int) -> list[Row]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
    text = (data / job.file).read_text()
    count = job.batch * batches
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


def grouped_rows(job: Job, data: Path, rows: list[Row]) -> list[Row]:
    """Batches as group_by_length makes them. Those that are timed have the tokens of `rows`' own."""

    def by_length(some: list[Row]) -> list[list[Row]]:
        some = sorted(some, key=lambda row: len(row["input_ids"]))
        return [some[first : first + job.batch] for first in range(0, len(some), job.batch)]

    def tokens(batch: list[Row]) -> int:
        return sum(len(row["input_ids"]) for row in batch)

    pool = by_length(tokenized_rows(job, data, GROUPED_BATCHES))
    chosen = rows[: WARM_UP * job.batch]
    for batch in by_length(rows[len(chosen) :]):
        distances = [abs(tokens(other) - tokens(batch)) for other in pool]
        chosen += pool[distances.index(min(distances))]
    return chosen
