#!/usr/bin/env python3
"""Times compiled programs beside PyTorch and ONNX Runtime, in turn, and compares their results.

Build //trainer:lockstep and //benchmarks:serve first. It downloads BERT-base and GPT-2, and needs
`pip install torch transformers onnx onnxruntime`.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import transformers
from runs import BINARIES, print_header, print_row
from workloads import WARM_UP

PROMPT = "The history of the steam engine begins"
NEW_TOKENS = 64
PAUSE = 0.5  # For the last runner's threads to stop spinning.

Timed = tuple[list[float], str]  # Each call's seconds, and the result as text.
Runner = Callable[[int], Timed]


def compiled(model: Path) -> Path:
    program = model.with_suffix(".program")
    flags = ["--for=inference", f"--model_name_or_path={model}", f"--output_dir={program}"]
    subprocess.run([BINARIES / "trainer/lockstep", "compile", *flags], check=True)
    return program


def serve(program: Path, threads: int, work: tuple[object, ...], calls: int) -> Timed:
    command = [
        str(word) for word in (BINARIES / "benchmarks/serve", program, threads, calls, *work)
    ]
    times, result = subprocess.check_output(command, text=True).split("\n", 1)
    return [float(seconds) for seconds in times.split()], result


def repeat(call: Callable[[], str], calls: int) -> Timed:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        with torch.inference_mode():
            result = call()
        times.append(time.perf_counter() - start)
    return times, result


def compare(work: str, runners: dict[str, Runner], calls: int, rounds: int) -> list[str]:
    """The first runner is the baseline. Returns each one's result."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    results = {}
    for _ in range(rounds):
        for name, runner in runners.items():
            time.sleep(PAUSE)
            seconds, results[name] = runner(WARM_UP + calls)
            times[name] += seconds[WARM_UP:]
    medians = [statistics.median(seconds) for seconds in times.values()]
    for name, median in zip(runners, medians, strict=True):
        print_row(work, name, f"{1000 * median:.1f} ms", f"{medians[0] / median:.2f}×")
    return list(results.values())


def inputs_of(batch: int, length: int) -> dict[str, Any]:
    ids = 1000 + torch.arange(batch * length).view(batch, length)
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def bert(folder: Path, threads: int, rounds: int) -> None:
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained("google-bert/bert-base-uncased").eval()
    model.save_pretrained(folder / "bert")
    program = compiled(folder / "bert")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def eager(inputs: dict[str, Any]) -> str:
        return " ".join(map(str, model(**inputs).logits.flatten().tolist()))

    def exported(session: Any, inputs: dict[str, Any]) -> str:
        arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
        return " ".join(map(str, session.run(None, arrays)[0].flatten()))

    for batch, length, calls in ((1, 32, 40), (8, 128, 4)):
        inputs, file = inputs_of(batch, length), folder / "bert.onnx"
        torch.onnx.export(model, (), file, kwargs=inputs, input_names=list(inputs), dynamo=False)
        model.eval()
        session = onnxruntime.InferenceSession(file, options)
        runners: dict[str, Runner] = {
            "PyTorch eager": partial(repeat, partial(eager, inputs)),
            "ONNX Runtime": partial(repeat, partial(exported, session, inputs)),
            "Lockstep": partial(serve, program, threads, ("forward", batch, length)),
        }
        results = compare(f"BERT-base, {batch} × {length}", runners, calls, rounds)
        logits = [torch.tensor([float(word) for word in text.split()]) for text in results]
        torch.testing.assert_close(logits[-1], logits[0], atol=1e-4, rtol=0)


def gpt2(folder: Path, threads: int, rounds: int) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    model.save_pretrained(folder / "gpt2")
    tokenizer.save_pretrained(folder / "gpt2")

    def generate() -> str:
        inputs = tokenizer(PROMPT, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        return str(tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :]))

    work = ("generate", PROMPT, NEW_TOKENS)
    runners: dict[str, Runner] = {
        "Transformers": partial(repeat, generate),
        "Lockstep": partial(serve, compiled(folder / "gpt2"), threads, work),
    }
    theirs, ours = compare(f"GPT-2, {NEW_TOKENS} tokens", runners, 2, rounds)
    if theirs != ours:
        raise SystemExit(f"The texts differ:\n{theirs}\n{ours}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(args.threads)
    print_header("work", "runner", "median", "speed")
    with tempfile.TemporaryDirectory() as scratch:
        bert(Path(scratch), args.threads, args.rounds)
        gpt2(Path(scratch), args.threads, args.rounds)


if __name__ == "__main__":
    main()
