#!/usr/bin/env python3
"""Times steps of real fine-tuning jobs, in Lockstep and in each way that PyTorch can run them.

Both sides load the same pretrained model and take the same batches of real text. PyTorch pads each
to its longest row, and the `grouped` runners give it batches of similar lengths in their place. Build
//trainer:lockstep and //benchmarks:kernels first, and `pip install torch transformers peft matplotlib`.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chart import draw_steps
from floor import Machine, floor_seconds
from job_rows import JOBS, Job, grouped_rows, tokenized_rows
from peers import log_steps, torch_class, torch_trainer
from runs import BINARIES, Measured, cpu_name, in_turn, print_header, print_row
from workloads import WARM_UP

LOCKSTEP = ["static", "eager"]
PYTORCH = ["torch", "torch-compile"]
GROUPED = ["torch-grouped", "torch-compile-grouped"]


def train_in_pytorch(job: Job, runner: str, folder: Path, threads: int, bf16: bool) -> None:
    import torch

    def padded(lists: list[list[int]], filler: int) -> Any:
        longest = max(map(len, lists))
        return torch.tensor([row + [filler] * (longest - len(row)) for row in lists])

    torch.set_num_threads(threads)
    model = torch_class(job.task).from_pretrained(job.model, dtype=torch.float32)
    model.config.use_cache = False
    if job.lora_r:
        import peft

        lora = peft.LoraConfig(r=job.lora_r, lora_alpha=2 * job.lora_r, target_modules="all-linear")
        model = peft.get_peft_model(model, lora)
    compiled = "compile" in runner
    train = torch_trainer(
        model.train(),
        torch.compile(model, dynamic=job.batch > 1) if compiled else model,
        bf16,
    )
    file = folder / ("grouped.jsonl" if runner in GROUPED else "rows.jsonl")
    rows = map(json.loads, file.read_text().splitlines())

    def step() -> None:
        batch = [next(rows) for _ in range(job.batch)]
        ids = [row["input_ids"] for row in batch]
        train(
            input_ids=padded(ids, 0),
            attention_mask=padded([[1] * len(row) for row in ids], 0) if job.batch > 1 else None,
            labels=torch.tensor([row["label"] for row in batch])
            if job.task == "classification"
            else padded([row["labels"] for row in batch], -100),
        )

    log_steps(step, WARM_UP + job.steps, folder)


def command(name: str, runner: str, folder: Path, args: argparse.Namespace) -> list[str]:
    job = JOBS[name]
    if runner not in LOCKSTEP:
        flags = [f"--threads={args.threads}", f"--precision={args.precision}", f"--be={runner}"]
        return [sys.executable, __file__, str(folder), name, *flags]
    lora = f"--use_peft --lora_r={job.lora_r} --lora_alpha={2 * job.lora_r} --lora_dropout=0"
    return [
        str(BINARIES / "trainer/lockstep"),
        "train",
        f"--model_name_or_path={job.model}",
        f"--task={job.task}",
        f"--train_file={folder / 'rows.jsonl'}",
        f"--output_dir={folder}",
        f"--cache_dir={folder}",
        f"--per_device_train_batch_size={job.batch}",
        f"--max_seq_length={job.length}",
        f"--threads={args.threads}",
        f"--mode={runner}",
        f"--bf16={args.precision == 'bf16'}",
        "--shuffle=false",
        "--num_train_epochs=1",
        "--learning_rate=1e-4",
        "--weight_decay=0.01",
        "--logging_steps=1",
        "--overwrite_output_dir",
        *([*lora.split(), "--lora_target_modules=all-linear"] if job.lora_r else []),
    ]


@dataclass(frozen=True)
class Result:
    runs: dict[str, Measured]  # By runner.
    floor: float

    def step(self, runner: str) -> float:
        """The mean, since the batches differ in size."""
        return statistics.mean(self.runs[runner].steps)

    def fastest(self, runners: list[str]) -> str | None:
        return min(
            (runner for runner in runners if runner in self.runs), key=self.step, default=None
        )


def run_job(name: str, args: argparse.Namespace, machine: Machine) -> Result:
    job = JOBS[name]
    rows = tokenized_rows(job, args.data, WARM_UP + job.steps)
    runners = [runner for runner in args.runners if job.batch > 1 or runner not in GROUPED]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Otherwise what an earlier run compiled would shorten the time to the first step.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
        (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        if set(runners) & set(GROUPED):
            grouped = grouped_rows(job, args.data, rows)
            (folder / "grouped.jsonl").write_text("\n".join(map(json.dumps, grouped)))
        commands = {runner: command(name, runner, folder, args) for runner in runners}
        runs = in_turn(commands, folder, args.rounds)
    return Result(runs, floor_seconds(job, rows[WARM_UP * job.batch :], machine))


def summarize(results: dict[str, Result]) -> dict[str, dict[str, float]]:
    """Prints static mode against PyTorch's best, and returns the times for a chart."""
    print_header(
        "job",
        "PyTorch's best",
        "Lockstep",
        "speed",
        "against grouped batches",
        "floor",
        "peak memory",
        "first step",
    )
    seconds = {}
    for name, result in results.items():
        best, grouped = result.fastest(PYTORCH), result.fastest(GROUPED)
        if best is None or "static" not in result.runs:
            continue
        ours, step = result.runs["static"], result.step("static")
        peers = [run for runner, run in result.runs.items() if runner in PYTORCH]
        print_row(
            name,
            f"{result.step(best):.2f} s",
            f"{step:.2f} s",
            f"**{result.step(best) / step:.2f}×**",
            f"{result.step(grouped) / step:.2f}×" if grouped else "",
            f"{result.floor:.2f} s",
            f"{ours.peak_mib:.0f} MiB against {min(run.peak_mib for run in peers):.0f}",
            f"{ours.first_step:.0f} s against {min(run.first_step for run in peers):.0f}",
        )
        shown = {
            "PyTorch's best": best,
            "PyTorch, grouped by length": grouped,
            "Lockstep": "static",
        }
        seconds[name] = {label: result.step(runner) for label, runner in shown.items() if runner}
    return seconds


def main() -> None:
    runners = LOCKSTEP + PYTORCH + GROUPED
    has_bf16 = {"amx_bf16", "avx512_bf16"} & set(Path("/proc/cpuinfo").read_text().split())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with " + ", ".join(j.file for j in JOBS.values()))
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--runners", nargs="+", default=runners, choices=runners)
    parser.add_argument(
        "--precision",
        choices=["fp32", "bf16"],
        default="bf16" if has_bf16 else "fp32",
        help="bf16 where the CPU has instructions for it, if unset",
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="an image file to draw")
    parser.add_argument("--be", help=argparse.SUPPRESS)  # A peer's own process.
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(unknown)}")
    if args.chart and not ("static" in args.runners and set(args.runners) & set(PYTORCH)):
        parser.error(f"--chart needs the runner static, and {' or '.join(PYTORCH)}")
    bf16 = args.precision == "bf16"
    if args.be:
        return train_in_pytorch(JOBS[args.jobs[0]], args.be, args.data, args.threads, bf16)
    machine = Machine.measure(args.threads, bf16)
    title = f"A step in {args.precision}, on {args.threads} threads of {cpu_name()}"
    print(f"{title}: {machine.flops / 1e9:.0f} GFLOP/s, {machine.bandwidth / 1e9:.0f} GB/s\n")
    print_header("job", "runner", "mean step", "peak memory", "first step")
    results = {}
    for name in args.jobs:
        result = results[name] = run_job(name, args, machine)
        for runner, run in result.runs.items():
            print_row(
                name,
                runner,
                f"{result.step(runner):.2f} s",
                f"{run.peak_mib:.0f} MiB",
                f"{run.first_step:.1f} s",
            )
    print()
    seconds = summarize(results)
    if args.chart:
        draw_steps(args.chart, title, seconds, {name: results[name].floor for name in seconds})


if __name__ == "__main__":
    main()
