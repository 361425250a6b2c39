#!/usr/bin/env python3
"""Compares `lockstep predict` with Transformers' greedy generation on GLUE dev sets, row by row.

./bazelw build //trainer:lockstep && tests/reference/compare_t5_glue.py GLUE_FOLDER
"""

import json
import subprocess
import sys
from pathlib import Path

import transformers as hf

LOCKSTEP = Path(__file__).parents[2] / "bazel-bin/trainer/lockstep"
MODEL = "google-t5/t5-small"
TASKS = {
    "sst2": ("SST-2", "sst2 sentence: {0}", {"0": "negative", "1": "positive"}),
    "rte": ("RTE", "rte sentence1: {1} sentence2: {2}", {}),
}


def main():
    tokenizer = hf.AutoTokenizer.from_pretrained(MODEL)
    model = hf.T5ForConditionalGeneration.from_pretrained(MODEL).eval()
    failures = 0
    for task, (folder, prompt, words) in TASKS.items():
        path = Path(sys.argv[1], folder, "dev.tsv")
        rows = [line.split("\t") for line in path.read_text().splitlines()[1:]]
        flags = [f"--model_name_or_path={MODEL}", f"--task_name={task}", f"--test_file={path}"]
        lines = subprocess.check_output([LOCKSTEP, "predict", *flags]).splitlines()
        ours = [json.loads(line)["text"] for line in lines]
        theirs = {}
        order = sorted(range(len(rows)), key=lambda i: len(str(rows[i])))
        for first in range(0, len(rows), 32):
            chosen = order[first : first + 32]
            inputs = tokenizer(
                [prompt.format(*rows[i]) for i in chosen], padding=True, return_tensors="pt"
            )
            texts = tokenizer.batch_decode(
                model.generate(**inputs, max_new_tokens=8), skip_special_tokens=True
            )
            theirs.update(zip(chosen, texts, strict=True))
        different = sum(text != theirs[i] for i, text in enumerate(ours))
        right = sum(
            text == words.get(row[-1], row[-1]) for text, row in zip(ours, rows, strict=True)
        )
        print(
            f"{task}: {different} of {len(rows)} predictions differ; accuracy {right / len(rows):.4f}"
        )
        failures += different
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
