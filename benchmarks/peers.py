#!/usr/bin/env python3
"""Trains a workload in another framework, and logs its steps as `lockstep train` does.

PyTorch needs `pip install torch transformers`, and Paddle `pip install paddlepaddle`.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads import GPU_WORKLOADS, WARM_UP, WORKLOADS, Workload

Step = Callable[[], None]


def torch_class(task: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    return {
        "causal_lm": transformers.AutoModelForCausalLM,
        "classification": transformers.AutoModelForSequenceClassification,
        "seq2seq": transformers.AutoModelForSeq2SeqLM,
    }[task]


def torch_trainer(model: Any, forward: Any, bf16: bool) -> Callable[..., None]:
    """The result takes a batch as keywords, and does one step."""
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01, fused=True)

    def train(**batch: Any) -> None:
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
            loss = forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # Waits for a GPU, as Lockstep does to log it.

    return train


def torch_step(workload: Workload, threads: int, wrap: Callable[[Any], Any]) -> Step:
    import torch
    import transformers

    torch.set_num_threads(threads)
    config = transformers.AutoConfig.for_model(use_cache=False, **workload.config)
    device = "cuda" if workload.on_gpu else "cpu"
    model = torch_class(workload.task).from_config(config).to(device).train()
    train = torch_trainer(model, wrap(model), bf16=workload.on_gpu)

    def step() -> None:
        ids = torch.randint(config.vocab_size, (workload.batch, workload.length)).to(device)
        labels = {
            "causal_lm": ids,
            "classification": ids[:, 0] % 2,
            "seq2seq": ids[:, : workload.target_length].contiguous(),
        }[workload.task]
        train(input_ids=ids, labels=labels)

    return step


def eager_step(workload: Workload, threads: int) -> Step:
    return torch_step(workload, threads, lambda model: model)


def compiled_step(workload: Workload, threads: int) -> Step:
    import torch

    return torch_step(workload, threads, torch.compile)


def ddp_step(workload: Workload, threads: int) -> Step:
    """For one of the processes that torch.distributed.run starts."""
    import torch

    torch.distributed.init_process_group("gloo")
    return torch_step(workload, threads, torch.nn.parallel.DistributedDataParallel)


def paddle_step(workload: Workload, threads: int) -> Step:
    """An ERNIE classifier, from the layers that PaddleNLP builds it of."""
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    import paddle
    from paddle import nn

    paddle.base.core.set_num_threads(threads)
    c = workload.config
    width = c["hidden_size"]
    tokens, positions, kinds = (nn.Embedding(size, width) for size in (c["vocab_size"], 512, 2))
    layer = nn.TransformerEncoderLayer(
        width, c["num_attention_heads"], c["intermediate_size"], activation="gelu", act_dropout=0
    )
    encoder = nn.Sequential(
        nn.LayerNorm(width), nn.Dropout(0.1), nn.TransformerEncoder(layer, c["num_hidden_layers"])
    )
    head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Dropout(0.1), nn.Linear(width, 2))
    optimizer = paddle.optimizer.AdamW(
        1e-4,
        parameters=nn.LayerList([tokens, positions, kinds, encoder, head]).parameters(),
        grad_clip=nn.ClipGradByGlobalNorm(1.0),
    )

    def step() -> None:
        ids = paddle.randint(0, c["vocab_size"], (workload.batch, workload.length))
        x = tokens(ids) + positions(paddle.arange(workload.length)) + kinds(paddle.zeros_like(ids))
        nn.functional.cross_entropy(head(encoder(x)[:, 0]), ids[:, 0] % 2).backward()
        optimizer.step()
        optimizer.clear_grad()

    return step


PEERS = {"eager": eager_step, "compile": compiled_step, "ddp": ddp_step, "paddle": paddle_step}


def log_steps(step: Step, count: int, folder: Path) -> None:
    lines = []
    for number in range(1, count + 1):
        start = time.perf_counter()
        step()
        lines.append(json.dumps({"step_s": time.perf_counter() - start}))
        print(f"step {number}/{count}", file=sys.stderr, flush=True)
    if os.environ.get("RANK", "0") == "0":
        (folder / "metrics.jsonl").write_text("\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload", choices=WORKLOADS | GPU_WORKLOADS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    workload = (WORKLOADS | GPU_WORKLOADS)[args.workload]
    log_steps(PEERS[args.peer](workload, args.threads), WARM_UP + workload.steps, args.folder)


if __name__ == "__main__":
    main()
