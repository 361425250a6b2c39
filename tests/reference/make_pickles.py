#!/usr/bin/env python3
"""Writes the converter's samples in tests/testdata/pickles: `make_pickles.py torch` or `paddle`.

Each is a small random classifier, with the logits that its own framework gives for one row.
"""

import json
import sys
from pathlib import Path

OUT = Path(__file__).parents[1] / "testdata/pickles"
ROW = {"input_ids": [3, 9, 4, 8, 15], "token_type_ids": [0, 0, 0, 1, 1]}
SIZES = {
    "vocab_size": 17,
    "hidden_size": 4,
    "num_attention_heads": 2,
    "intermediate_size": 6,
    "num_hidden_layers": 1,
    "max_position_embeddings": 8,
    "type_vocab_size": 2,
}


def new_folder(name, logits):
    (OUT / name).mkdir(parents=True, exist_ok=True)
    (OUT / name / "row.jsonl").write_text(json.dumps({**ROW, "logits": logits[0].tolist()}) + "\n")
    return OUT / name


def write_torch():
    import torch
    import transformers as hf

    torch.manual_seed(0)
    model = hf.BertForSequenceClassification(hf.BertConfig(num_labels=3, **SIZES)).eval()
    for parameter in model.parameters():
        parameter.data = torch.randn_like(parameter).bfloat16().float()
    logits = model(**{key: torch.tensor([value]) for key, value in ROW.items()}).logits
    # Views that are not dense, as a checkpoint converted from another layout has.
    state = {name: value.t().contiguous().t() for name, value in model.state_dict().items()}
    for name, dtype in [("torch", torch.bfloat16), ("torch_old", torch.float32)]:
        folder = new_folder(name, logits)
        model.config.save_pretrained(folder)
        torch.save(
            {key: value.to(dtype) for key, value in state.items()},
            folder / "pytorch_model.bin",
            _use_new_zipfile_serialization=name == "torch",
        )


def write_paddle():
    """Paddle's own layers, under the names that PaddleNLP's ERNIE gives them."""
    import paddle
    from paddle import nn

    paddle.seed(0)
    model = nn.Layer()
    model.ernie = ernie = nn.Layer()
    ernie.embeddings = tables = nn.Layer()
    tables.word_embeddings = nn.Embedding(17, 4)
    tables.position_embeddings = nn.Embedding(8, 4)
    tables.token_type_embeddings = nn.Embedding(2, 4)
    tables.task_type_embeddings = nn.Embedding(3, 4)
    tables.layer_norm = nn.LayerNorm(4)
    ernie.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, activation="relu"), 1)
    ernie.pooler = nn.Layer()
    ernie.pooler.dense = nn.Linear(4, 4)
    model.classifier = nn.Linear(4, 3)
    model.eval()
    for parameter in model.parameters():
        parameter.set_value(paddle.randn(parameter.shape))

    ids, types = (paddle.to_tensor([value]) for value in ROW.values())
    x = tables.word_embeddings(ids) + tables.position_embeddings(paddle.arange(5))
    x += tables.token_type_embeddings(types) + tables.task_type_embeddings(ids * 0)
    pooled = paddle.tanh(ernie.pooler.dense(ernie.encoder(tables.layer_norm(x))[:, 0]))
    folder = new_folder("paddle", model.classifier(pooled))
    paddle.save(model.state_dict(), str(folder / "model_state.pdparams"))
    base = {"init_class": "ErnieModel", "hidden_act": "relu", "use_task_id": True, **SIZES}
    config = {"init_class": "ErnieForSequenceClassification", "init_args": [base], "num_classes": 3}
    (folder / "model_config.json").write_text(json.dumps(config) + "\n")


if __name__ == "__main__":
    {"torch": write_torch, "paddle": write_paddle}[sys.argv[1]]()
