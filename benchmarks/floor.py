"""The least time that a step can take on this machine.

That is the products of its real tokens at the peak of the matrix unit, and the update's bytes at the
speed of memory. A causal mask halves attention, and nothing is computed twice.
"""

from dataclasses import dataclass
from typing import Any

from job_rows import Job, Row
from runs import best_kernel_rates

UPDATE_BYTES = 28  # AdamW reads a gradient, and reads and writes a weight and two moments.


@dataclass(frozen=True)
class Machine:
    flops: float  # In a second.
    bandwidth: float

    @staticmethod
    def measure(threads: int, bf16: bool) -> "Machine":
        # On some CPUs a large product beats the loop that stands for the bf16 unit's peak.
        products = "FmaPeak|Bf16Peak|Gemm/512x.*bf16" if bf16 else "FmaPeak"
        rates = best_kernel_rates(f"{products}|AdamW", [f"--threads={threads}"])
        bandwidth = rates.pop("AdamW")
        return Machine(max(rates.values()), bandwidth)


# Each gives a row's multiply-adds in both passes, and the count of the weights that are trained. A
# trained weight has three products, and a frozen one two. Attention has six.
def classifier_work(c: Any, row: Row, _: Job) -> tuple[int, int]:
    n, width, layers = len(row["input_ids"]), c.hidden_size, c.num_hidden_layers
    attention, mlp = 4 * width * width, 2 * width * c.intermediate_size
    # The last MLP serves only the first token.
    products = n * layers * attention + (n * (layers - 1) + 1) * mlp
    weights = layers * (attention + mlp) + c.vocab_size * width
    return 3 * products + 6 * layers * n * n * width, weights


def seq2seq_work(c: Any, row: Row, _: Job) -> tuple[int, int]:
    n, m, width = len(row["input_ids"]), len(row["labels"]), c.d_model
    # A pair of blocks. The source also gives the keys and the values of cross-attention.
    block, table = width * (6 * width + 2 * c.d_ff), c.vocab_size * width
    products = c.num_layers * (n + m) * block + m * table
    scores = c.num_layers * (n * n + n * m + m * m // 2) * width
    return 3 * products + 6 * scores, 2 * c.num_layers * block + table


def decoder_work(c: Any, row: Row, job: Job) -> tuple[int, int]:
    n, width, layers = len(row["input_ids"]), c.hidden_size, c.num_hidden_layers
    outputs = 2 * [width, c.num_key_value_heads * c.head_dim] + 3 * [c.intermediate_size]
    weights = layers * width * sum(outputs) + c.vocab_size * width
    adapter = layers * job.lora_r * (len(outputs) * width + sum(outputs))
    trained = adapter or weights
    products = 2 * (weights + adapter) + trained
    return n * products + 3 * layers * n * n * width, trained


def floor_seconds(job: Job, rows: list[Row], machine: Machine) -> float:
    """The mean over the steps that `rows` make."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(job.model)
    work = {"classification": classifier_work, "seq2seq": seq2seq_work, "causal_lm": decoder_work}
    products, trained = zip(*(work[job.task](config, row, job) for row in rows), strict=True)
    flops: float = 2 * sum(products) * job.batch / len(rows)
    update: float = UPDATE_BYTES * trained[0]
    return flops / machine.flops + update / machine.bandwidth
