"""What Python costs: a small GPT's step against its C++ twin's, and the time of the import.

    ./bazelw build //python:wheel //python:gpt_twin
    pip install bazel-bin/python/*.whl
    python benchmarks/python_overhead.py

The two take short turns, so that a change in the machine's load meets both. Where a process's
memory lies moves its time by a percent or two, so each pair of processes gives one ratio.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
STEPS_IN_TURN = 4  # The first finds the caches cold and the other's threads spinning.


def serve(way: str) -> None:
    """Does what gpt_twin does: a step for each line of input, whose seconds it prints."""
    sys.path.insert(0, str(ROOT / "python/examples"))
    import gpt

    training = gpt.Training(compiled=way == "compiled")
    for done, _ in enumerate(sys.stdin):
        batches = training.batches(done)
        start = time.perf_counter()
        training.step(batches)
        print(time.perf_counter() - start, flush=True)


def turn(process: subprocess.Popen[bytes]) -> float:
    assert process.stdin and process.stdout
    process.stdin.write(b"\n" * STEPS_IN_TURN)
    process.stdin.flush()
    return min([float(process.stdout.readline()) for _ in range(STEPS_IN_TURN)][1:])


def compare(way: str, rounds: int) -> tuple[float, float]:
    """The twin's median seconds, and the median of the rounds' ratios to it."""
    with tempfile.TemporaryDirectory() as folder:
        commands = [
            [str(ROOT / "bazel-bin/python/gpt_twin"), f"{folder}/weights"],
            [sys.executable, __file__, f"--serve={way}"],
        ]
        twin, python = (
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            for command in commands
        )
        times = [(turn(twin), turn(python)) for _ in range(rounds + 1)][1:]
        twin.communicate()
        python.communicate()
    return statistics.median(a for a, _ in times), statistics.median(b / a for a, b in times)


def import_seconds() -> float:
    code = "import time; t = time.perf_counter(); import lockstep; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, help="Of processes")
    parser.add_argument("--rounds", type=int, default=20, help="For each pair")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve)
    for way in ("compiled", "eager"):
        seconds, ratios = zip(
            *(compare(way, options.rounds) for _ in range(options.pairs)), strict=True
        )
        print(
            f"{way}: {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f}) "
            f"of the compiled C++ step's {1000 * statistics.median(seconds):.1f} ms"
        )
    print(f"import: {statistics.median(import_seconds() for _ in range(9)):.3f} s")
    for wheel in ROOT.glob("bazel-bin/python/*.whl"):
        print(f"wheel: {wheel.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
