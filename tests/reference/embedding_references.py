"""Ten steps of sentence-transformers' loss with in-batch negatives, on triples of texts."""

import json
import random
import shutil
import tempfile

import torch
import transformers as hf
from model_references import BATCH, VOCABULARY, encoder_config, train
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer, losses, models

WORDS = [f"w{i}" for i in range(VOCABULARY - 5)]


def make_model():
    torch.manual_seed(0)
    encoder = hf.BertModel(encoder_config(hf.BertConfig))
    with torch.no_grad():
        for parameter in encoder.parameters():
            parameter.add_(0.25 * torch.randn_like(parameter))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    with tempfile.TemporaryDirectory() as scratch:
        encoder.save_pretrained(scratch)
        hf.BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(
            scratch
        )
        first = models.Transformer(scratch, max_seq_length=12)
    return SentenceTransformer(modules=[first, models.Pooling(12), models.Normalize()]).eval()


def write(folder):
    model = make_model()
    model.save(str(folder), create_model_card=False)
    shutil.rmtree(folder / "2_Normalize", ignore_errors=True)
    rng = random.Random(0)
    columns = ("anchor", "positive", "negative")
    rows = [
        {column: " ".join(rng.choices(WORDS, k=rng.randint(1, 14))) for column in columns}
        for _ in range(3 * BATCH)
    ]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = {
        "per_device_train_batch_size": BATCH,
        "learning_rate": 2e-3,
        "weight_decay": 0.1,
        "warmup_steps": 2,
        "lr_scheduler_type": "linear",
        "adam_epsilon": 1e-5,
    }
    expected = {"flags": " ".join(f"--{name}={value}" for name, value in flags.items())}
    expected["embeddings"] = model.encode([row["anchor"] for row in rows]).tolist()
    ranking = losses.MultipleNegativesRankingLoss(model)

    def loss_of_rows(some):
        return ranking([model.preprocess([row[name] for row in some]) for name in columns], None)

    expected.update(train(model, rows, flags, loss_of_rows))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    weights = model[0].auto_model.named_parameters()
    save_file({name: value.detach() for name, value in weights}, folder / "trained.safetensors")
