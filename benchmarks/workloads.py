"""The models and batches on which Lockstep and its peers are timed."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    task: str
    batch: int
    length: int
    steps: int  # That are timed in each run.
    config: dict[str, Any]
    target_length: int = 0
    on_gpu: bool = False  # And then in bf16.

    def flops(self) -> int:
        """Of a step's matrix products. A causal mask halves attention; nothing is recomputed."""
        c, tokens = self.config, self.batch * self.length
        if self.task == "causal_lm":
            width = c["n_embd"]
            block = 12 * width * width + self.length * width
            products: int = tokens * (c["n_layer"] * block + c["vocab_size"] * width)
        elif self.task == "classification":
            width = c["hidden_size"]
            block = width * (4 * width + 2 * c["intermediate_size"] + 2 * self.length)
            products = tokens * c["num_hidden_layers"] * block
        else:
            width, targets = c["d_model"], self.batch * self.target_length
            source = width * (6 * width + 2 * c["d_ff"] + 2 * self.length)
            target = width * (6 * width + 2 * c["d_ff"] + 2 * self.length + self.target_length)
            blocks = c["num_layers"] * (tokens * source + targets * target)
            products = blocks + targets * c["vocab_size"] * width
        return 6 * products  # A multiply and an add, going forward and for two gradients.


def gpt2(layers: int, width: int, heads: int, vocabulary: int, positions: int) -> dict[str, Any]:
    return {
        "model_type": "gpt2",
        "n_layer": layers,
        "n_embd": width,
        "n_head": heads,
        "vocab_size": vocabulary,
        "n_positions": positions,
    }


GPT2_124M = gpt2(12, 768, 12, 50257, 1024)
GPT2_124M_PARAMETERS = 124_439_808
ERNIE_MINI = {
    "model_type": "ernie",
    "num_hidden_layers": 6,
    "hidden_size": 384,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
    "vocab_size": 40000,
}
T5_SMALL = {
    "model_type": "t5",
    "num_layers": 6,
    "d_model": 512,
    "d_ff": 2048,
    "vocab_size": 32128,
    "decoder_start_token_id": 0,
}
WORKLOADS = {
    "gpt2-tiny": Workload("causal_lm", 8, 128, 30, gpt2(4, 128, 4, 256, 128)),
    "gpt2-124m": Workload("causal_lm", 4, 64, 5, GPT2_124M),
    "ernie-mini": Workload("classification", 16, 128, 5, ERNIE_MINI),
    "t5-small": Workload("seq2seq", 8, 128, 5, T5_SMALL, target_length=4),
}
LLAMA_1B = {
    "model_type": "llama",
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
GPU_WORKLOADS = {
    "gpt2-124m-gpu": Workload("causal_lm", 16, 1024, 20, GPT2_124M, on_gpu=True),
    "llama-1b-gpu": Workload("causal_lm", 4, 2048, 10, LLAMA_1B, on_gpu=True),
}
WARM_UP = 2  # Steps that are not timed.
