#!/usr/bin/env python3
"""GEMM beside OpenBLAS: the best of several runs of each shape, taken in a random order.

Arguments such as --threads=1 and --isa=avx2 go to //benchmarks:kernels. The second also keeps
OpenBLAS to AVX2.
"""

import statistics
import sys

from runs import best_kernel_rates, print_header, print_row


def main() -> None:
    rates = best_kernel_rates("Gemm", sys.argv[1:])
    shapes = [name.removesuffix("/lockstep") for name in rates if name.endswith("/lockstep")]
    rows = {
        " ".join(shape.split("/")[1:]): (rates[f"{shape}/lockstep"], rates[f"{shape}/openblas"])
        for shape in shapes
    }
    ours, theirs = (statistics.geometric_mean(side) for side in zip(*rows.values(), strict=True))
    rows["geometric mean"] = (ours, theirs)
    print_header("M × N × K, layout", "GFLOP/s", "OpenBLAS", "ratio")
    for name, (ours, theirs) in rows.items():
        print_row(name, f"{ours / 1e9:.0f}", f"{theirs / 1e9:.0f}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
