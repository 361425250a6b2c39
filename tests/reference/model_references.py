"""Small random models, and what PyTorch makes of them in ten steps."""

import json
import random
from dataclasses import dataclass, field

import torch
import transformers as hf
from safetensors.torch import save_file

STEPS = 10
VOCABULARY = 37
BATCH = 4


@dataclass
class Case:
    model: type
    config: hf.PretrainedConfig
    task: str
    flags: dict = field(default_factory=dict)


def gpt2_config(**changes):
    sizes = {"vocab_size": VOCABULARY, "n_positions": 24, "n_embd": 12, "n_head": 2, "n_layer": 2}
    rates = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
    return hf.GPT2Config(bos_token_id=1, eos_token_id=1, **sizes, **rates, **changes)


CASES = {
    "gpt2": Case(hf.GPT2LMHeadModel, gpt2_config(), "causal_lm"),
    "gpt2_untied_sgd": Case(
        hf.GPT2LMHeadModel,
        gpt2_config(tie_word_embeddings=False, scale_attn_by_inverse_layer_idx=True, n_inner=10),
        "causal_lm",
        {
            "optim": "sgd",
            "learning_rate": 0.05,
            "lr_scheduler_type": "cosine",
            "per_device_train_batch_size": 2,
            "gradient_accumulation_steps": 2,
        },
    ),
}


def make_row(task, rng):
    ids = [rng.randrange(2, VOCABULARY) for _ in range(rng.randrange(3, 22))]
    return {"input_ids": ids, "labels": [token if rng.random() < 0.8 else -100 for token in ids]}


def collate(rows):
    def padded(key, padding):
        width = max(len(row[key]) for row in rows)
        return torch.tensor([row[key] + [padding] * (width - len(row[key])) for row in rows])

    batch = {"input_ids": padded("input_ids", 0), "labels": padded("labels", -100)}
    batch["attention_mask"] = (batch["input_ids"] != 0).long()
    return batch


def make_optimizer(model, flags):
    named = dict(model.named_parameters())
    exempt = {
        name for name in named if any(word in name.lower() for word in ("bias", "norm", "ln_"))
    }
    groups = [
        {
            "params": [named[name] for name in named if name not in exempt],
            "weight_decay": flags["weight_decay"],
        },
        {"params": [named[name] for name in named if name in exempt], "weight_decay": 0},
    ]
    if flags.get("optim") == "sgd":
        return torch.optim.SGD(groups, lr=flags["learning_rate"])
    return torch.optim.AdamW(groups, lr=flags["learning_rate"], eps=flags["adam_epsilon"])


def train(model, rows, flags):
    optimizer = make_optimizer(model, flags)
    schedule = hf.get_scheduler(flags["lr_scheduler_type"], optimizer, flags["warmup_steps"], STEPS)
    batches = [rows[first : first + BATCH] for first in range(0, len(rows), BATCH)]
    log = {"loss": [], "grad_norm": [], "learning_rate": []}
    for step in range(STEPS):
        loss = model(**collate(batches[step % len(batches)])).loss
        loss.backward()
        log["loss"].append(loss.item())
        log["grad_norm"].append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        log["learning_rate"].append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return log


def generated_text(model, letters):
    prompt = torch.tensor([letters.encode("hello").ids])
    ids = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=12, do_sample=False
    )
    return letters.decode(ids[0].tolist())


def write_case(folder, case, letters):
    torch.manual_seed(0)
    model = case.model(case.config).eval()
    with torch.no_grad():
        # Far from the defaults, under which attention is flat and every bias is zero.
        for parameter in model.parameters():
            parameter.add_(0.25 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    rng = random.Random(0)
    rows = [make_row(case.task, rng) for _ in range(14)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    flags = {
        "task": case.task,
        "per_device_train_batch_size": BATCH,
        "learning_rate": 2e-3,
        "weight_decay": 0.1,
        "warmup_steps": 2,
        "lr_scheduler_type": "linear",
        **case.flags,
    }
    if "optim" not in flags:
        # A key's bias has no true gradient. A tiny epsilon would turn its rounding noise into steps.
        flags["adam_epsilon"] = 1e-5
    expected = {"flags": " ".join(f"--{name}={value}" for name, value in flags.items())}
    expected["eval_loss"] = model(**collate(rows)).loss.item()
    if case.task in ("causal_lm", "seq2seq"):
        expected["generated"] = generated_text(model, letters)
    expected.update(train(model, rows, flags))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    save_file(
        {name: value.detach() for name, value in model.named_parameters()},
        folder / "trained.safetensors",
    )


def write(folder, letters):
    for name, case in CASES.items():
        write_case(folder / name, case, letters)
