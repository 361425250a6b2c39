#!/usr/bin/env python3
"""Runs what `lockstep export --format=gguf` writes in llama.cpp. It downloads two models.

pip install torch transformers sentencepiece protobuf
micromamba install -c conda-forge llama.cpp
./bazelw build //trainer:lockstep //tests/reference:probe
tests/reference/compare_gguf.py [CHECK...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf_tokenizers
import torch
import transformers as hf
from compare_hub_models import probe
from conversations import SYSTEM, THREE_ROUNDS, rounds
from gguf_tokenizers import TEXTS
from llama_server import Server, serving

ROOT = Path(__file__).resolve().parents[2]
CHATS = [
    rounds("Name a bird."),
    [SYSTEM, *THREE_ROUNDS[:5]],
    rounds(" Größe?\n", "世界 🙂", "12345"),
]
TOLERANCE = 1e-2  # Of the range of the logits. llama.cpp also rounds activations to f16.

# Each check yields what it compared, and whether that agreed.
Results = Iterator[tuple[str, bool]]


def lockstep(command: str, stdin: str = "", **flags: object) -> str:
    words = [ROOT / "bazel-bin/trainer/lockstep", command]
    words += [f"--{name}={value}" for name, value in flags.items()]
    done = subprocess.run(words, input=stdin, text=True, capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return done.stdout


def export(model: object, work: Path, **flags: object) -> Path:
    file = work / "model.gguf"
    file.unlink(missing_ok=True)
    lockstep("export", model_name_or_path=model, format="gguf", output_file=file, **flags)
    return file


def tally(what: str, pairs: list[tuple[object, object]]) -> tuple[str, bool]:
    different = [pair for pair in pairs if pair[0] != pair[1]]
    for ours, theirs in different:
        print(f"  Lockstep:  {ours!r:.400}\n  llama.cpp: {theirs!r:.400}")
    return f"{what}: {len(pairs) - len(different)} of {len(pairs)} alike", bool(
        pairs
    ) and not different


def compare_ids(name: str, server: Server, tokenizer: object, prompt: Callable = str) -> Results:
    texts = [text for text in TEXTS if prompt(text) is not None]
    ours = [ids for ids, _, _ in probe(["tokens", tokenizer], [[text] for text in texts])]
    theirs = [server.ids(prompt(text)) for text in texts]
    yield tally(f"{name}, ids of texts", list(zip(ours, theirs, strict=True)))


def compare_chats(name: str, server: Server, work: Path, **flags: object) -> Results:
    """A prompt is the start of what training sees of the conversation with an answer."""
    rows = work / "chats.jsonl"
    answer = [{"role": "assistant", "content": "Yes."}]
    rows.write_text("".join(json.dumps({"prompt": c, "completion": answer}) + "\n" for c in CHATS))
    pairs = []
    for line, chat in zip(
        lockstep("tokenize", train_file=rows, **flags).splitlines(), CHATS, strict=True
    ):
        row = json.loads(line)
        length = next(i for i, label in enumerate(row["labels"]) if label != -100)
        pairs.append((row["input_ids"][:length], server.chat_ids(chat)))
    yield tally(f"{name}, ids of conversations", pairs)


def check_fine_tune(work: Path) -> Results:
    """The README's, and questions that it learned and some that it did not."""
    rows, bot = ROOT / "examples/chat.jsonl", work / "bot"
    lockstep(
        "train",
        model_name_or_path="HuggingFaceTB/SmolLM2-135M-Instruct",
        train_file=rows,
        use_peft=True,
        lora_target_modules="all-linear",
        learning_rate=1e-3,
        num_train_epochs=8,
        output_dir=bot,
    )
    learned = [json.loads(row)["messages"][0]["content"] for row in rows.read_text().splitlines()]
    questions = [*learned[::3], "What's the name of your cat?", "What is 12 + 30?", "Name a river."]
    answers = [
        lockstep("chat", question, model_name_or_path=bot, max_new_tokens=64).strip()
        for question in questions
    ]
    for quantize in ("f16", "q8_0", "q4_0"):
        file = export(bot, work, quantize=quantize)
        with serving(file) as server:
            theirs = [server.answer(question).strip() for question in questions]
            what = f"SmolLM2 in {quantize} ({file.stat().st_size / 1e6:.0f} MB), greedy answers"
            summary, alike = tally(what, list(zip(answers, theirs, strict=True)))
            # Fewer bits change some answers, but the model must still know its name.
            yield summary, alike if quantize == "f16" else "Pip" in theirs[0]
            if quantize == "f16":
                yield from compare_ids("SmolLM2", server, bot)
                yield from compare_chats("SmolLM2", server, work, model_name_or_path=bot)


def compare_logits(name: str, server: Server, model: hf.PreTrainedModel, ids: list[int]) -> Results:
    expected = model(torch.tensor([ids])).logits[0].detach().log_softmax(-1)
    error = 0.0
    for length in (1, 20, len(ids)):
        row = expected[length - 1]
        got = torch.tensor(server.log_probabilities(ids[:length], len(row)))
        error = max(error, float((got - row).abs().max() / (row.max() - row.min())))
    yield f"{name}, logits: within {error:.1e} of Transformers'", error < TOLERANCE


def check_gpt2(work: Path) -> Results:
    name = "distilbert/distilgpt2"
    model = hf.AutoModelForCausalLM.from_pretrained(name)
    with serving(export(name, work)) as server:
        yield from compare_logits(name, server, model, server.ids(TEXTS[2] * 8))
        yield from compare_ids(name, server, name)


def random_model(kind: str, folder: Path, **changes: object) -> hf.PreTrainedModel:
    """Its weights are large enough for positions to matter, and no norm or bias is left neutral."""
    sizes = {"vocab_size": 288, "hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
    sizes |= {"max_position_embeddings": 512, "eos_token_id": 1, "bos_token_id": 2}
    if kind != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, **sizes | changes))
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.eval()


def rope(kind: str, **settings: object) -> dict:
    if kind in ("yarn", "llama3"):
        settings = {"original_max_position_embeddings": 128, **settings}
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **settings}}


def gemma(full: dict, **changes: object) -> dict:
    sliding = {"rope_type": "default", "rope_theta": 70.0}
    by_type = {"full_attention": full["rope_parameters"], "sliding_attention": sliding}
    return {"sliding_window": 9, "rope_parameters": by_type, **changes}


FAMILIES: list[tuple[str, str, dict]] = [
    ("llama", "with biases", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    ("llama", "linear, tied", rope("linear") | {"tie_word_embeddings": True}),
    ("llama", "llama3", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0)),
    ("llama", "yarn", rope("yarn")),
    ("llama", "yarn with its own factor", rope("yarn", attention_factor=1.5)),
    ("mistral", "", {"sliding_window": None}),
    ("qwen2", "", {}),
    ("qwen2", "yarn", rope("yarn")),
    ("qwen3", "", {"head_dim": 32}),
    ("gemma3_text", "linear", gemma(rope("linear"), num_hidden_layers=7, query_pre_attn_scalar=16)),
    (
        "gemma3_text",
        "yarn, capped",
        gemma(rope("yarn"), sliding_window_pattern=2, final_logit_softcapping=3.0),
    ),
    ("gemma3_text", "62 layers", gemma(rope("linear"), num_hidden_layers=62, head_dim=32)),
    ("ernie4_5", "", {"head_dim": 32}),
    ("ernie4_5", "with biases", {"use_bias": True}),
    ("gpt2", "", {}),
    ("gpt2", "untied", {"tie_word_embeddings": False, "n_inner": 96}),
]


def check_families(work: Path) -> Results:
    for number, (kind, variant, changes) in enumerate(FAMILIES):
        folder = work / str(number)
        model = random_model(kind, folder, **changes)
        ids = torch.randint(3, 256, (200,)).tolist()
        with serving(export(folder, work, tokenizer_name="bytes")) as server:
            yield from compare_logits(f"{kind} {variant}".strip(), server, model, ids)


def check_tokenizers(work: Path) -> Results:
    model = work / "model"
    random_model("llama", model, vocab_size=gguf_tokenizers.SIZE + 8)
    for number, (name, kind) in enumerate(gguf_tokenizers.kinds().items()):
        folder = work / str(number)
        gguf_tokenizers.save(kind, folder)
        with serving(export(model, work, tokenizer_name=folder)) as server:
            yield from compare_ids(name, server, folder, kind.prompt)
            if kind.config:
                yield from compare_chats(
                    name, server, work, model_name_or_path=model, tokenizer_name=folder
                )


CHECKS = {
    "fine_tune": check_fine_tune,
    "gpt2": check_gpt2,
    "families": check_families,
    "tokenizers": check_tokenizers,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(CHECKS)}; all if none is given")
    hf.logging.disable_progress_bar()
    failed = False
    for name in parser.parse_args().checks or CHECKS:
        with tempfile.TemporaryDirectory() as work:
            for what, passed in CHECKS[name](Path(work)):
                print(what if passed else f"FAILED {what}", flush=True)
                failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
