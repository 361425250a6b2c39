"""Ten steps of TRL's DPOTrainer on all the weights of the tiny Llama."""

import json
import random
import tempfile

import datasets
import tokenizers
import transformers as hf
import trl

# Both trainers take these under the same names.
TRAINING = {
    "max_steps": 10,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "learning_rate": 1e-3,
    "beta": 0.3,
    "logging_steps": 1,
}
METRICS = ["loss", "grad_norm", "rewards/chosen", "rewards/rejected", "rewards/margins"]
METRICS += ["logps/chosen", "logps/rejected"]


def letter_tokenizer():
    vocabulary = {token: i for i, token in enumerate(["</s>", *"abcdefgh"])}
    model = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    return hf.PreTrainedTokenizerFast(tokenizer_object=model, eos_token="</s>")


def write(folder, model):
    dice = random.Random(0)
    rows = [
        {
            column: "".join(dice.choices("abcdefgh", k=dice.randint(1, 6)))
            for column in ("prompt", "chosen", "rejected")
        }
        for _ in range(12)
    ]
    letter_tokenizer().save_pretrained(folder)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with tempfile.TemporaryDirectory() as scratch:
        config = trl.DPOConfig(
            output_dir=scratch,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            train_sampling_strategy="sequential",
            save_strategy="no",
            report_to=[],
            **TRAINING,
        )
        trainer = trl.DPOTrainer(
            str(model),
            args=config,
            train_dataset=datasets.Dataset.from_list(rows),
            processing_class=letter_tokenizer(),
        )
        trainer.train()
    steps = [line for line in trainer.state.log_history if "grad_norm" in line]
    expected = {
        "flags": " ".join(f"--{name}={value}" for name, value in TRAINING.items()),
        "metrics": {name: [step[name] for step in steps] for name in METRICS},
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
