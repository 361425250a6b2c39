"""PEFT's adapters on the models of model_references.py: their logits, and ten steps of training."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import model_references
import peft
import torch
import transformers as hf
from safetensors.torch import save_file


@dataclass
class Case:
    base: str
    model: type
    lora: dict
    rows: str = ""  # The model whose rows and flags it trains with, if that is not the base.
    head: dict = field(default_factory=dict)


CAUSAL = {"task_type": "CAUSAL_LM"}

CASES = {
    "llama_all_linear": Case(
        "llama",
        hf.LlamaForCausalLM,
        {
            **CAUSAL,
            "target_modules": "all-linear",
            "use_rslora": True,
            "rank_pattern": {"k_proj": 1, r"^model\.layers\.1\.mlp\.up_proj": 4},
            "alpha_pattern": {"layers.0.self_attn.v_proj": 1.5},
        },
    ),
    "llama_tied_tables": Case(
        "llama_linear",
        hf.LlamaForCausalLM,
        {**CAUSAL, "modules_to_save": ["embed_tokens", "lm_head", "norm"]},
    ),
    "llama_tied_output": Case(
        "llama_linear",
        hf.LlamaForCausalLM,
        {**CAUSAL, "target_modules": r"lm_head|.*\.[qo]_proj", "exclude_modules": ["q_proj"]},
    ),
    "gpt2": Case(
        "gpt2",
        hf.GPT2LMHeadModel,
        {**CAUSAL, "target_modules": ["c_attn", "c_proj", "absent"], "fan_in_fan_out": True},
    ),
    # The base has neither a pooler nor a classifier.
    "bert_classifier": Case(
        "bert_masked_lm",
        hf.BertForSequenceClassification,
        {"task_type": "SEQ_CLS", "modules_to_save": ["pooler"]},
        rows="bert_classification",
        head={"num_labels": 3},
    ),
    "t5": Case(
        "t5",
        hf.T5ForConditionalGeneration,
        {"task_type": "SEQ_2_SEQ_LM", "target_modules": ["q", "wo"], "layers_to_transform": [1]},
    ),
}


def write_case(folder: Path, case: Case, models: Path) -> None:
    torch.manual_seed(0)
    base = case.model.from_pretrained(models / case.base, **case.head)
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, lora_alpha=3, **case.lora)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.25 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    config = json.loads((folder / "adapter_config.json").read_text())
    # As a run that was started in the folder above these would leave it.
    config["base_model_name_or_path"] = f"{models.name}/{case.base}"
    for key, value in config.items():
        if isinstance(value, list):
            config[key] = sorted(value)
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")

    source = models / (case.rows or case.base)
    rows = [json.loads(line) for line in (source / "rows.jsonl").read_text().splitlines()]
    text = json.loads((source / "expected.json").read_text())["flags"]
    pairs = (flag.removeprefix("--").split("=") for flag in text.split())
    flags = {name: json.loads(value) if value[0].isdigit() else value for name, value in pairs}
    inputs = {"input_ids": [3, 1, 4]}
    if base.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = [0, 2]
    logits = model(**{name: torch.tensor([ids]) for name, ids in inputs.items()}).logits
    expected = {
        "rows": source.name,
        "flags": text,
        "inputs": inputs,
        "logits": [round(value, 6) for value in logits.flatten().tolist()],
        **model_references.train(model, rows, flags),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    trained = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    save_file(trained, folder / "trained.safetensors")


def write(folder: Path, models: Path) -> None:
    for name, case in CASES.items():
        write_case(folder / name, case, models)
