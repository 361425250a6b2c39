"""What the benchmarks share: a `lockstep train` command on random tokens, and its measurement."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import WARM_UP, Workload

BINARIES = Path(__file__).parents[1] / "bazel-bin"


@dataclass(frozen=True)
class Measured:
    steps: list[float]  # In seconds.
    peak_mib: float  # Resident, of the largest process.
    first_step: float  # Seconds from the start of the process to the end of step 1.

    @property
    def step(self) -> float:
        return statistics.median(self.steps)


def train_command(
    folder: Path, config: dict[str, Any], batch: int, length: int, rows: int, targets: int = 0
) -> list[str]:
    """One epoch on so many rows, which logs each step to metrics.jsonl in `folder`."""
    (folder / "model.json").write_text(json.dumps(config))
    with (folder / "rows.jsonl").open("w") as file:
        for row in range(rows):
            ids = random.choices(range(config["vocab_size"]), k=length)
            labels = {"labels": ids[:targets]} if targets else {"label": row % 2}
            print(json.dumps({"input_ids": ids, **labels}), file=file)
    return [
        str(BINARIES / "trainer/lockstep"),
        "train",
        f"--config_name={folder / 'model.json'}",
        f"--train_file={folder / 'rows.jsonl'}",
        f"--output_dir={folder}",
        f"--cache_dir={folder}",
        f"--per_device_train_batch_size={batch}",
        f"--max_seq_length={length}",
        "--num_train_epochs=1",
        "--learning_rate=1e-4",
        "--weight_decay=0.01",
        "--logging_steps=1",
        "--overwrite_output_dir",
    ]


def workload_command(folder: Path, w: Workload, threads: int, ranks: int = 1) -> list[str]:
    rows = ranks * w.batch * (WARM_UP + w.steps)
    command = train_command(folder, w.config, w.batch, w.length, rows, w.target_length)
    return [*command, f"--task={w.task}", f"--threads={threads}", f"--nproc={ranks}"]


def peer_command(peer: str, workload: str, folder: Path, threads: int) -> list[str]:
    script = str(Path(__file__).with_name("peers.py"))
    return [sys.executable, script, peer, workload, str(folder), f"--threads={threads}"]


def measure(command: list[str], folder: Path, warm_up: int = 1) -> Measured:
    (folder / "metrics.jsonl").unlink(missing_ok=True)  # Lockstep would not replace a peer's.
    start = time.perf_counter()
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    log = [(line, time.perf_counter() - start) for line in process.stderr or ()]
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("".join(line for line, _ in log))
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return Measured(
        [json.loads(line)["step_s"] for line in lines[warm_up:]],
        usage.ru_maxrss / 1024,
        next(seconds for line, seconds in log if line.startswith("step 1/")),
    )


def in_turn(commands: dict[str, list[str]], folder: Path, rounds: int) -> dict[str, Measured]:
    """Runs each command once in a round, so that a slow spell of the machine hits them alike."""
    runs: dict[str, list[Measured]] = {label: [] for label in commands}
    for _ in range(rounds):
        for label, command in commands.items():
            runs[label].append(measure(command, folder, WARM_UP))
    return {
        label: Measured(
            [step for run in all_runs for step in run.steps],
            min(run.peak_mib for run in all_runs),
            all_runs[0].first_step,
        )
        for label, all_runs in runs.items()
    }


def run_training(
    config: dict[str, Any], flags: str, batch: int, length: int, rows: int
) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        command = train_command(Path(scratch), config, batch, length, rows)
        return measure([*command, *flags.split()], Path(scratch))


def best_kernel_rates(pattern: str, flags: list[str]) -> dict[str, float]:
    """In FLOP/s or bytes a second, for the benchmarks of //benchmarks:kernels that match."""
    command = [
        str(BINARIES / "benchmarks/kernels"),
        f"--benchmark_filter={pattern}",
        "--benchmark_repetitions=6",
        "--benchmark_min_time=0.2s",
        "--benchmark_enable_random_interleaving",
        "--benchmark_format=json",
    ]
    # Variables that would override what OpenBLAS finds out about the machine.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    if "--isa=avx2" in flags:
        environment["OPENBLAS_CORETYPE"] = "Haswell"
    runs = json.loads(subprocess.check_output([*command, *flags], env=environment))["benchmarks"]
    rates: dict[str, float] = {}
    for run in sorted(runs, key=lambda run: run["family_index"]):
        name = run["run_name"].removesuffix("/real_time")
        rates[name] = max(rates.get(name, 0), run.get("FLOP/s") or run["B/s"])
    return rates


def cpu_name() -> str:
    """Virtual machines often hide the model's name, so this adds its numbers."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))
