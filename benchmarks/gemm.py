#!/usr/bin/env python3
"""GEMM in fp32 beside OpenBLAS, and in bf16 beside PyTorch's oneDNN: the best of several runs.

On a CPU for which oneDNN has no bf16, PyTorch's own bf16 loops are very slow. The peer is then the
better of oneDNN and MKL in fp32, with the casts. Needs `pip install torch`.
"""

import argparse
import os
import statistics
import timeit
from functools import partial
from typing import Any

from runs import best_kernel_rates, cpu_name, print_header, print_row

# What keeps oneDNN to each of Lockstep's instruction sets.
ONEDNN_ISAS = {
    "amx": "AVX512_CORE_AMX",
    "avx512_bf16": "AVX512_CORE_BF16",
    "avx512": "AVX512_CORE",
    "avx2": "AVX2",
}


def pytorch_rate(shape: str, threads: int) -> float:
    """In FLOP/s. `shape` is as in "512x768x768/NT", where T marks a transposed operand."""
    import torch

    def in_fp32(a: Any, b: Any) -> Any:
        return (a.float() @ b.float()).bfloat16()

    def in_fp32_by_onednn(a: Any, b: Any) -> Any:
        linear = torch.ops.mkldnn._linear_pointwise
        return linear(a.float(), b.float().T, None, "none", [], "").bfloat16()

    torch.set_num_threads(threads)
    sizes, layout = shape.split("/")
    m, n, k = map(int, sizes.split("x"))
    a = torch.rand(k, m).bfloat16().T if layout[0] == "T" else torch.rand(m, k).bfloat16()
    b = torch.rand(n, k).bfloat16().T if layout[1] == "T" else torch.rand(k, n).bfloat16()
    native = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ways = [torch.matmul] if native else [in_fp32, in_fp32_by_onednn]
    calls = 1 + 10**10 // (m * n * k)
    best = min(min(timeit.repeat(partial(way, a, b), number=calls, repeat=6)) for way in ways)
    return 2 * m * n * k * calls / best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--isa", choices=ONEDNN_ISAS, help="for oneDNN too, and OpenBLAS if avx2")
    args = parser.parse_args()
    flags = [f"--threads={args.threads}"]
    if args.isa:
        flags.append(f"--isa={args.isa}")
        os.environ["ONEDNN_MAX_CPU_ISA"] = ONEDNN_ISAS[args.isa]
    rates = best_kernel_rates("Gemm", flags)
    shapes = [name[len("Gemm/") : -len("/fp32")] for name in rates if name.endswith("/fp32")]
    rows = {
        shape.replace("/", " "): [
            *(rates[f"Gemm/{shape}/{way}"] for way in ("fp32", "openblas", "bf16")),
            pytorch_rate(shape, args.threads),
        ]
        for shape in shapes
    }
    rows["geometric mean"] = list(map(statistics.geometric_mean, zip(*rows.values(), strict=True)))
    print(f"GFLOP/s of {args.threads} threads on {cpu_name()}\n")
    print_header("M × N × K, layout", "fp32", "OpenBLAS", "bf16", "PyTorch")
    for name, row in rows.items():
        print_row(name, *(f"{rate / 1e9:.0f}" for rate in row))


if __name__ == "__main__":
    main()
