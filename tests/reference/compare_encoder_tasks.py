#!/usr/bin/env python3
"""Compares tagging, embeddings and reranking on real models with Transformers and
sentence-transformers: the answers, a few steps of training, and that they load what is saved.

./bazelw build //trainer:lockstep
tests/reference/compare_encoder_tasks.py
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers as hf
from sentence_transformers import CrossEncoder, SentenceTransformer, losses

LOCKSTEP = Path(__file__).parents[2] / "bazel-bin/trainer/lockstep"
TAGGER = "dslim/bert-base-NER"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
STEPS = 3
RATE = 1e-3

TEXTS = [
    "Wolfgang M\u00fcller flew from S\u00e3o Paulo to New York, where the United Nations met.",
    "  Anna-Lena O'Brien (Siemens AG) didn't like Reykjavik's weather.",
    "\U0001f600 Li Wei visited \u5317\u4eac and Oslo.",
    "nothing to see here",
]
PAIRS = [
    ("How do I boil an egg?", "Put it in boiling water for seven minutes."),
    ("What is the capital of Norway?", "Oslo is Norway's largest city."),
    ("Who wrote it?", "The water is cold in winter."),
]
TAGGED = [
    (["Wolfgang", "M\u00fcller", "left", "Reykjavik", "."], ["B-PER", "I-PER", "O", "B-LOC", "O"]),
    (["It", "isn't", "New", "York"], ["O", "O", "B-LOC", "I-LOC"]),
]


def lockstep(command, model, rows, *flags):
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.write("".join(json.dumps(row) + "\n" for row in rows))
        file.flush()
        data = f"--{'train' if command == 'train' else 'test'}_file={file.name}"
        line = [LOCKSTEP, command, f"--model_name_or_path={model}", data, *flags]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def check(what, actual, expected, tolerance):
    error = (torch.as_tensor(actual) - torch.as_tensor(expected)).abs().max().item()
    print(f"{what}: differ by {error:.1e}", flush=True)
    return error <= tolerance


def without_dropout(model, folder):
    for key in ("hidden_dropout_prob", "attention_probs_dropout_prob"):
        setattr(model.config, key, 0)
    model.save_pretrained(folder)
    return folder


def check_steps(what, start, rows, model, loss, *flags):
    """Trains both on all the rows at each step, and leaves Lockstep's model in `start`/out."""
    flags = [*flags, "--optim=sgd", f"--learning_rate={RATE}", "--lr_scheduler_type=constant"]
    flags += [f"--max_steps={STEPS}", "--logging_steps=1", f"--output_dir={start}/out"]
    lockstep("train", start, rows, *flags)
    log = map(json.loads, (start / "out/metrics.jsonl").read_text().splitlines())
    optimizer = torch.optim.SGD(model.eval().parameters(), lr=RATE)
    expected = []
    for _ in range(STEPS):
        expected.append(loss())
        expected[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return check(f"{what}, losses", [line["loss"] for line in log], torch.stack(expected), 1e-4)


def check_entities(what, name):
    pipeline = hf.pipeline("ner", str(name), aggregation_strategy="first")
    answers = lockstep("predict", name, [{"text": text} for text in TEXTS])
    ours = [entity for answer in answers for entity in answer["entities"]]
    theirs = [entity for entities in pipeline(TEXTS) for entity in entities]
    places = [(entity["label"], entity["start"], entity["end"]) for entity in ours]
    if places != [(entity["entity_group"], entity["start"], entity["end"]) for entity in theirs]:
        print(f"{what}: other entities\n  {ours}\n  {theirs}")
        return False
    scores = [[float(entity["score"]) for entity in side] for side in (ours, theirs)]
    return check(f"{what}, scores of {len(ours)} equal entities", *scores, 1e-5)


def tagged_batch(tokenizer, ids):
    words = [row for row, _ in TAGGED]
    batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
    labels = torch.full_like(batch["input_ids"], -100)
    for row, (_, tags) in enumerate(TAGGED):
        for word, tag in enumerate(tags):
            labels[row, batch.word_to_tokens(row, word).start] = ids[tag]
    return {**batch, "labels": labels}


def check_tagging(scratch):
    yield check_entities(TAGGER, TAGGER)
    rows = [{"tokens": words, "ner_tags": tags} for words, tags in TAGGED]
    ids = {tag: i for i, tag in enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"])}
    for name in ("FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"):
        names = {"label2id": ids, "id2label": dict(enumerate(ids))}
        model = hf.AutoModelForTokenClassification.from_pretrained(name, **names)
        start = without_dropout(model, scratch / name)
        hf.AutoTokenizer.from_pretrained(name).save_pretrained(start)
        batch = tagged_batch(hf.AutoTokenizer.from_pretrained(name, add_prefix_space=True), ids)
        yield check_steps(name, start, rows, model, lambda m=model, b=batch: m(**b).loss)
        saved = hf.AutoModelForTokenClassification.from_pretrained(start / "out")
        loss = saved(**tagged_batch(hf.AutoTokenizer.from_pretrained(start / "out"), ids)).loss
        yield check(f"{name}, losses of the saved models", loss, model(**batch).loss, 1e-4)


def check_embeddings(what, name, model):
    answers = lockstep("predict", name, [{"text": text} for text in [*TEXTS, "long " * 400]])
    expected = model.encode([*TEXTS, "long " * 400])
    return check(f"{what}, embeddings", [row["embedding"] for row in answers], expected, 1e-5)


def check_embedding(scratch):
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    model = SentenceTransformer(EMBEDDER, config_kwargs=rates)
    yield check_embeddings(EMBEDDER, EMBEDDER, model)
    start = scratch / "embedder"
    model.save(str(start))
    rows = [{"anchor": anchor, "positive": positive} for anchor, positive in PAIRS]
    ranking = losses.MultipleNegativesRankingLoss(model)

    def loss():
        return ranking([model.preprocess(list(side)) for side in zip(*PAIRS, strict=True)], None)

    yield check_steps(EMBEDDER, start, rows, model, loss)
    lockstep(
        "train", EMBEDDER, rows, "--use_peft", "--learning_rate=1e-2", f"--output_dir={start}/lora"
    )
    for name in ("out", "lora"):
        yield check_embeddings(
            f"saved as {name}", start / name, SentenceTransformer(str(start / name))
        )


def check_reranking(scratch):
    model = hf.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    start = without_dropout(model, scratch / "reranker")
    tokenizer = hf.AutoTokenizer.from_pretrained(RERANKER)
    tokenizer.save_pretrained(start)
    rows = [{"query": a, "passage": b, "label": i % 2} for i, (a, b) in enumerate(PAIRS)]
    batch = tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="pt")
    labels = torch.tensor([[float(row["label"])] for row in rows])

    def loss():
        return torch.nn.functional.binary_cross_entropy_with_logits(model(**batch).logits, labels)

    yield check_steps(RERANKER, start, rows, model, loss)
    ours = [row["logits"][0] for row in lockstep("predict", start / "out", rows)]
    theirs = CrossEncoder(str(start / "out")).predict(PAIRS, activation_fn=torch.nn.Identity())
    yield check("the saved reranker, logits", ours, theirs, 1e-4)


def check_adapters(scratch):
    rows = [{"text": text, "label": i % 3} for i, text in enumerate(TEXTS)]
    for name in (
        "distilbert/distilbert-base-uncased",
        "answerdotai/ModernBERT-base",
        "HuggingFaceTB/SmolLM2-135M",
    ):
        out = scratch / "adapters" / name
        flags = [
            "--task=classification",
            "--use_peft",
            "--learning_rate=1e-3",
            f"--output_dir={out}",
        ]
        lockstep("train", name, rows, *flags)
        model = peft.AutoPeftModelForSequenceClassification.from_pretrained(
            out, num_labels=3, dtype=torch.float32
        ).eval()
        tokenizer = hf.AutoTokenizer.from_pretrained(out)
        theirs = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in TEXTS])
        ours = [row["logits"] for row in lockstep("predict", out, rows)]
        yield check(f"an adapter on {name}, logits", ours, theirs, 1e-3)


def main():
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    results = []
    for checks in (check_tagging, check_embedding, check_reranking, check_adapters):
        with tempfile.TemporaryDirectory() as scratch:
            results += checks(Path(scratch))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
