"""A small GPT, and a loop that teaches it to count in strides.

    python gpt.py eager|compiled WEIGHTS [STEPS]
    lockstep-mpirun -n 2 python gpt.py eager|compiled WEIGHTS [STEPS]

Each way writes the same bytes, and so does the same model in C++ (python/tests/gpt_twin.cc).
"""

import sys

import lockstep as ls
from lockstep import nn
from lockstep.nn import functional as F

VOCABULARY, LENGTH, WIDTH, HEADS, LAYERS = 64, 64, 128, 4, 4
ROWS = 4  # Of a micro-batch.
MICRO_BATCHES = 2  # Of all ranks together.


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: ls.Tensor) -> ls.Tensor:
        batch, length, _ = x.shape
        parts = self.qkv(self.norm1(x)).chunk(3, dim=-1)
        query, key, value = (part.view(batch, length, HEADS, -1) for part in parts)
        x = x + self.dropout(self.mix(F.attention(query, key, value, causal=True).flatten(2)))
        x = x + self.dropout(self.down(F.gelu(self.up(self.norm2(x)))))
        return x


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH, init=nn.init.normal(0.02))
        self.positions = nn.Parameter((LENGTH, WIDTH), init=nn.init.normal(0.02))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, ids: ls.Tensor) -> ls.Tensor:
        x = self.tokens(ids)
        x = self.blocks(x + self.positions[: ids.shape[1]])
        return F.linear(self.norm(x), self.tokens.weight)


def micro_batch(number: int) -> ls.Tensor:
    """It follows from its number among all steps' and ranks', never from the rank."""
    rows = range(number * ROWS, (number + 1) * ROWS)
    return ls.tensor(
        [[(row + i * (1 + row % 3)) % VOCABULARY for i in range(LENGTH + 1)] for row in rows]
    )


class Training:
    def __init__(self, compiled: bool) -> None:
        ls.manual_seed(7)
        self.model = Gpt()
        ls.distributed.parallelize(self.model)
        self.optimizer = ls.optim.AdamW(
            self.model.parameters(),
            lr=3e-3,
            schedule=ls.optim.constant_schedule(5),
            max_grad_norm=1,
        )
        self.compiled = compiled
        self.whole_step = ls.compile(self.backward_and_update, dynamic={"ids": ("batch", "seq")})

    def backward(self, ids: ls.Tensor) -> ls.Tensor:
        logits = self.model(ids[:, :-1])
        loss = F.cross_entropy(logits, ids[:, 1:], reduction="sum") / (
            MICRO_BATCHES * ROWS * LENGTH
        )
        loss.backward()
        return loss

    def backward_and_update(self, ids: ls.Tensor) -> ls.Tensor:
        loss = self.backward(ids)
        self.optimizer.step()  # Compiled, it runs only after a step's last micro-batch.
        return loss

    def batches(self, done: int) -> list[ls.Tensor]:
        each = MICRO_BATCHES // ls.distributed.size()
        first = done * MICRO_BATCHES + ls.distributed.rank() * each
        return [micro_batch(first + i) for i in range(each)]

    def step(self, batches: list[ls.Tensor]) -> float:
        """Returns this rank's share of the loss."""
        loss = 0.0
        with ls.step(len(batches)) as step:
            for i, ids in enumerate(batches):
                step.begin_micro_batch(i)
                loss += float(self.whole_step(ids) if self.compiled else self.backward(ids))
            if not self.compiled:
                self.optimizer.step()
        return loss


def main(way: str, weights: str, steps: str = "100") -> None:
    if way not in ("eager", "compiled") or MICRO_BATCHES % ls.distributed.size():
        sys.exit(__doc__)
    training = Training(way == "compiled")
    for done in range(int(steps)):
        loss = training.step(training.batches(done))
        if done % 10 == 9 and ls.distributed.rank() == 0:
            print(f"step {done + 1}: loss {loss * ls.distributed.size():.3f}")
    ls.save_weights(weights, training.model.parameters())


if __name__ == "__main__":
    main(*sys.argv[1:])
