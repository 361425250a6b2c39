#!/usr/bin/env python3
"""Compares Lockstep's LoRA with PEFT's, and its training with TRL's. It downloads the model.

pip install torch transformers peft trl
./bazelw build //trainer:lockstep //tests/reference:probe
tests/reference/compare_fine_tuning.py [CHECK...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import datasets
import peft
import torch
import transformers as hf
import trl
from compare_hub_models import probe

HERE = Path(__file__).resolve().parent
LOCKSTEP = HERE.parents[1] / "bazel-bin/trainer/lockstep"
TOLERANCE = 1e-4

# Both trainers take these under the same names.
TRAINING = {
    "max_steps": 10,
    "per_device_train_batch_size": 2,
    "learning_rate": 2e-4,
    "logging_steps": 1,
    "save_strategy": "no",
}

FACTS = [
    ("Who keeps the lighthouse?", "Marit keeps it."),
    ("What colour is the ferry?", "The ferry is green, with a white stripe."),
    ("When does the market open?", "At six."),
    ("Name the harbour's cat.", "She is called Anchovy."),
    ("How deep is the bay?", "About forty metres at high tide."),
    ("Where are the nets mended?", "In the red shed."),
]

# TRL finds the answers only by such marks. The text is what a ChatML template gives for a
# conversation that has its own system turn.
MARKED_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}{{ '\\n' }}"
    "{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{{ '\\n' }}{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{{ '\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}"
)


@dataclass
class Job:
    model: str
    work: Path
    threads: int

    def lockstep(self, command: str, **flags: object) -> None:
        if command == "train":
            flags = {"threads": self.threads, "cache_dir": self.work / "cache", **flags}
        words = [f"--{name}={value}" for name, value in flags.items()]
        subprocess.run([LOCKSTEP, command, *words], check=True)

    def write_rows(self, rows: list[dict]) -> Path:
        path = self.work / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def peft_adapter(self) -> Path:
        """Has PEFT save an adapter with no dropout, whose B is not zero."""
        torch.manual_seed(0)
        base = hf.AutoModelForCausalLM.from_pretrained(self.model, dtype=torch.float32)
        config = peft.LoraConfig(
            r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        model = peft.get_peft_model(base, config)
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.01)
        model.save_pretrained(self.work / "start")
        return self.work / "start"


def chat_rows() -> list[dict]:
    """Conversations of one round, and of two."""
    rows = []
    for i, fact in enumerate(FACTS):
        messages = [{"role": "system", "content": "Be brief."}]
        for question, answer in [fact, FACTS[i - 1]][: 1 + i % 2]:
            messages.append({"role": "user", "content": question})
            messages.append({"role": "assistant", "content": answer})
        rows.append({"messages": messages})
    return rows


def logit_error(folder: Path, model: torch.nn.Module, inputs: dict) -> float:
    """The largest difference between the logits of Lockstep's `folder` and of `model`."""
    ours = torch.tensor(probe(["logits", folder], [inputs])[0])
    return difference(ours, logits_of(model, inputs))


def logits_of(model: torch.nn.Module, inputs: dict) -> torch.Tensor:
    with torch.no_grad():
        tensors = {name: torch.tensor(rows) for name, rows in inputs.items()}
        return model.eval()(**tensors).logits.flatten()


def difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """As a share of the largest logit."""
    return ((ours - theirs).abs().max() / theirs.abs().max()).item()


def round_trip(job: Job, auto: type, inputs: dict, **flags: object) -> dict:
    """Lockstep trains an adapter, and PEFT loads, merges and saves it."""
    ours, theirs, merged = (job.work / name for name in ("ours", "theirs", "merged"))
    job.lockstep("train", use_peft=True, output_dir=ours, max_steps=2, **flags)
    job.lockstep("export", model_name_or_path=ours, output_dir=merged)
    model = getattr(peft, auto.__name__.replace("Auto", "AutoPeft")).from_pretrained(
        ours, dtype=torch.float32
    )
    errors = {"PEFT loads ours": logit_error(ours, model, inputs)}
    expected = logits_of(model, inputs)
    with model.disable_adapter():
        if difference(logits_of(model, inputs), expected) < 100 * TOLERANCE:
            sys.exit("the adapter changes too little for the comparison to tell")
    loaded = auto.from_pretrained(ours, dtype=torch.float32)
    errors["Transformers loads ours"] = difference(logits_of(loaded, inputs), expected)
    model.save_pretrained(theirs)
    errors["we load PEFT's"] = logit_error(theirs, model, inputs)
    model = model.merge_and_unload()
    exported = auto.from_pretrained(merged)
    errors["exported logits"] = difference(logits_of(exported, inputs), logits_of(model, inputs))
    weights = exported.state_dict()
    errors["exported weights"] = max(
        (weights[name] - weight).abs().max().item() for name, weight in model.state_dict().items()
    )
    return errors


def check_adapter(job: Job) -> dict:
    tokenizer = hf.AutoTokenizer.from_pretrained(job.model)
    ids = tokenizer.apply_chat_template(chat_rows()[0]["messages"])["input_ids"]
    errors = round_trip(
        job,
        hf.AutoModelForCausalLM,
        {"input_ids": [ids]},
        model_name_or_path=job.model,
        train_file=job.write_rows(chat_rows()),
        lora_target_modules="all-linear",
        per_device_train_batch_size=2,
        learning_rate=1e-3,
    )
    for name in ("ours", "merged"):
        saved = hf.AutoTokenizer.from_pretrained(job.work / name)
        if saved.apply_chat_template(chat_rows()[0]["messages"])["input_ids"] != ids:
            sys.exit(f"the tokenizer in '{name}' gives other ids")
    return errors


def check_families(job: Job) -> dict:
    """The tiny models of data/, with the default targets and with all layers."""
    ids = {"input_ids": [[3, 1, 4, 1, 5]]}
    cases = {
        "gpt2": (hf.AutoModelForCausalLM, ids),
        "bert_classification": (hf.AutoModelForSequenceClassification, ids),
        "t5": (hf.AutoModelForSeq2SeqLM, {**ids, "decoder_input_ids": [[0, 2, 7]]}),
    }
    errors = {}
    for name, case in cases.items():
        folder = HERE / "data/models" / name
        for targets in ("", "all-linear"):
            found = round_trip(
                Job(job.model, job.work / f"{name}{targets}", job.threads),
                *case,
                model_name_or_path=folder,
                train_file=folder / "rows.jsonl",
                lora_target_modules=targets,
                learning_rate=0.02,
            )
            errors[f"{name} {targets or 'default'}"] = max(found.values())
    return errors


def compare_training(
    job: Job, trainer: type, config: type, rows: list[dict], theirs: dict, ours: dict
) -> dict:
    """Ten steps of TRL's `trainer` and of Lockstep, from one adapter, each with its own options."""
    start = job.peft_adapter()
    out = job.work / "ours"
    job.lockstep(
        "train",
        model_name_or_path=start,
        train_file=job.write_rows(rows),
        output_dir=out,
        shuffle=False,
        **TRAINING,
        **ours,
    )
    tokenizer = hf.AutoTokenizer.from_pretrained(job.model)
    tokenizer.chat_template = MARKED_CHATML
    reference = trainer(
        model=peft.AutoPeftModelForCausalLM.from_pretrained(
            start, is_trainable=True, dtype=torch.float32
        ),
        args=config(
            output_dir=job.work / "theirs",
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            train_sampling_strategy="sequential",
            report_to=[],
            disable_tqdm=True,
            **TRAINING,
            **theirs,
        ),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    reference.train()
    expected = [line for line in reference.state.log_history if "grad_norm" in line]
    logged = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return {
        key: max(abs(a[key] / b[key] - 1) for a, b in zip(logged, expected, strict=True))
        for key in ("loss", "grad_norm")
    }


def check_sft(job: Job) -> dict:
    return compare_training(
        job, trl.SFTTrainer, trl.SFTConfig, chat_rows(), {"assistant_only_loss": True}, {}
    )


def check_dpo(job: Job) -> dict:
    rows = [
        {
            "prompt": row["messages"][:-1],
            "chosen": row["messages"][-1:],
            "rejected": [{"role": "assistant", "content": FACTS[i - 3][1]}],
        }
        for i, row in enumerate(chat_rows())
    ]
    return compare_training(job, trl.DPOTrainer, trl.DPOConfig, rows, {}, {"task": "dpo"})


CHECKS: dict[str, Callable[[Job], dict]] = {
    "families": check_families,
    "adapter": check_adapter,
    "sft": check_sft,
    "dpo": check_dpo,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; all if none")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    passed = True
    for name in arguments.checks or CHECKS:
        with tempfile.TemporaryDirectory() as work:
            errors = CHECKS[name](Job(arguments.model, Path(work), arguments.threads))
        for what, error in errors.items():
            print(f"{name}: {what}: {error:.1e}", flush=True)
            passed &= error <= TOLERANCE
    sys.exit(not passed)


if __name__ == "__main__":
    main()
