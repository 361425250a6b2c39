#!/usr/bin/env python3
"""Compares Lockstep's token ids and logits with Transformers' on real models, which it downloads.

./bazelw build //tests/reference:probe
tests/reference/compare_hub_models.py distilbert/distilgpt2 out/my_model --data corpus.txt
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import torch
import transformers as hf
from texts import HARD_TEXTS

PROBE = Path(__file__).parents[2] / "bazel-bin/tests/reference/probe"


def probe(arguments, inputs=()):
    text = "".join(json.dumps(line) + "\n" for line in inputs)
    output = subprocess.run(
        [PROBE, *arguments], input=text.encode(), stdout=subprocess.PIPE, check=True
    )
    return [json.loads(line) for line in output.stdout.splitlines()]


def count_token_differences(name, tokenizer, files):
    cases = [[text] for text in HARD_TEXTS] + [HARD_TEXTS[2:4]]
    different = 0
    for path in files:
        text = path.read_text()
        cases += [[cell] for line in text.split("\n") for cell in line.split("\t")]
        if path.suffix == ".txt":
            different += probe(["file", name, path])[0] != tokenizer.encode(
                text, add_special_tokens=False
            )
    for texts, (ids, types, decoded) in zip(cases, probe(["tokens", name], cases), strict=True):
        expected = tokenizer(*texts, return_token_type_ids=True)
        text = tokenizer.decode(expected["input_ids"], skip_special_tokens=True)
        if [ids, types, decoded] != [expected["input_ids"], expected["token_type_ids"], text]:
            different += 1
            if different <= 3:
                print(f"  {texts!a}\n    {ids}\n    {expected['input_ids']}")
    print(f"{name}: token ids or decoded text differ on {different} of {len(cases)} texts")
    return different


def logit_error(name, tokenizer):
    """The largest difference, relative to the largest logit."""
    config = hf.AutoConfig.from_pretrained(name)
    model, report = getattr(hf, config.architectures[0]).from_pretrained(
        name, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"], report
    ids = tokenizer(" ".join(HARD_TEXTS[2:7]), return_tensors="pt")["input_ids"][:, :48]
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.cat([ids[:, :1] * 0, ids[:, :7]], dim=1)
    with torch.no_grad():
        expected = model.eval()(**inputs)[0].flatten()
    actual = torch.tensor(
        probe(["logits", name], [{key: value.tolist() for key, value in inputs.items()}])[0]
    )
    error = ((actual - expected).abs().max() / expected.abs().max()).item()
    print(f"{name}: logits differ by {error:.1e}")
    return error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="hub names or folders")
    parser.add_argument(
        "--data", nargs="*", type=Path, default=[], help="text or TSV files to tokenize"
    )
    args = parser.parse_args()
    failures = 0
    for name in args.models:
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        failures += count_token_differences(name, tokenizer, args.data)
        failures += logit_error(name, tokenizer) > 1e-4
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
