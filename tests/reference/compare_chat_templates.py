#!/usr/bin/env python3
"""Compares Lockstep's chat templates with Transformers', on every template that TRL ships.

./bazelw build //tests/reference:chat_probe
tests/reference/compare_chat_templates.py [NAME...]

The text must be equal, or both must refuse. Ids are compared with the template's own, and counted
tokens with its generation marks or its `_training` twin's. Few of these models can be
downloaded without an account, so two real tokenizers stand in, with each template's special tokens
added: SmolLM2's byte-level one, and T5's SentencePiece one.
"""

import argparse
import collections
import datetime
import importlib.util
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import transformers as hf
from conversations import PLAIN, WITH_EXTRAS
from transformers.utils import chat_template_utils

PROBE = Path(__file__).parents[2] / "bazel-bin/tests/reference/chat_probe"
TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
BYTE_LEVEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIECES = "google-t5/t5-small"

# For these, any difference in ids or counted tokens is a failure, and so is a refusal.
REQUIRED = {"smollm2", "llama3", "llama3_1", "llama3_2", "qwen2_5", "qwen3", "gemma3", "mistral"}
REQUIRED |= {"mistral_v3"}

MARK = re.compile(r"\{%-?\s*generation")
SPECIAL_TOKEN = re.compile(
    r"<[|｜][^<>\s]+[|｜]>|<\|?\w+\|>|<\|\w+>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]"
)


class FixedDay(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(2026, 1, 1)


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception:
        return None


def apply(tokenizer, template, case, **options):
    return tokenizer.apply_chat_template(
        case["messages"],
        tools=case.get("tools"),
        chat_template=template,
        **case.get("kwargs", {}),
        **options,
    )


def probe(folder, requests):
    text = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.run(
        [PROBE, folder], input=text.encode(), stdout=subprocess.PIPE, check=True
    )
    return iter(json.loads(line) for line in output.stdout.splitlines())


def compare_texts(tokenizer, folder, templates, tally):
    cases = [case | {"prompt": prompt} for case in PLAIN + WITH_EXTRAS for prompt in (False, True)]
    answers = probe(
        folder, [x for text in templates.values() for x in [{"template": text}, *cases]]
    )
    for name, template in templates.items():
        for number, case in enumerate(cases):
            ours = next(answers)
            options = {"tokenize": False, "add_generation_prompt": case["prompt"]}
            expected = attempt(apply, tokenizer, template, case, **options)
            if ours.get("text") == expected:
                tally["texts equal" if expected is not None else "texts refused by both"] += 1
            elif "is not supported" in ours.get("error", ""):
                tally["texts refused by name"] += 1
                print(f"{name}, text {number}: {ours['error']}")
            else:
                tally["FAILED"] += 1
                print(f"FAILED {name}, text {number}:\n  {ours}\n  {expected!r}")


def marked_twin(name, templates):
    """A template with marks that should give the same text as `name`, or None."""
    if MARK.search(templates[name]):
        return templates[name]
    if name != "qwen3":
        return templates.get(name + "_training")
    # TRL's twin adds a reasoning block to earlier rounds. Here that is left to the original's rule.
    block = "'<think>\\n' + reasoning_content.strip('\\n') + '\\n</think>\\n\\n'"
    rule = "loop.index0 > ns.last_query_index and (loop.last or reasoning_content)"
    assert templates["qwen3_training"].count(block) == 2
    return templates["qwen3_training"].replace(block, f"(({block}) if {rule} else '')")


def compare_tokens(tokenizer, folder, templates, names, tally):
    cases = [case | {"encode": True} for case in PLAIN + WITH_EXTRAS]
    answers = probe(folder, [x for name in names for x in [{"template": templates[name]}, *cases]])
    for name in names:
        twin = marked_twin(name, templates)
        outcomes = collections.defaultdict(list)
        for number, case in enumerate(cases):
            ours = next(answers)
            plain = attempt(apply, tokenizer, templates[name], case)
            if plain is None:
                continue
            marked = twin and attempt(
                apply, tokenizer, twin, case, return_assistant_tokens_mask=True
            )
            if "no place for" in ours.get("error", "") and plain == attempt(
                apply, tokenizer, templates[name], case | {"tools": None}
            ):
                outcome = "tools refused, which Transformers drops"
            elif "error" in ours:
                outcome = "refused: " + re.sub(r"\d+", "N", ours["error"])[:60]
            elif ours["ids"] != plain["input_ids"]:
                outcome = "other ids"
            elif not marked or marked["input_ids"] != plain["input_ids"]:
                outcome = "ids equal, no twin with that text"
            else:
                same = ours["counted"] == [bool(x) for x in marked["assistant_masks"]]
                outcome = "ids and counted tokens equal" if same else "other counted tokens"
            outcomes[outcome].append(number)
        for outcome, numbers in outcomes.items():
            tally[outcome] += len(numbers)
            if not outcome.startswith(("ids", "tools")):
                failed = name in REQUIRED or twin is templates[name] or outcome == "other ids"
                tally["FAILED"] += failed
                print(f"{'FAILED ' * failed}{name}: {outcome}, in conversations {numbers}")


def stand_in(model, templates, folder):
    tokenizer = hf.AutoTokenizer.from_pretrained(model)
    special = sorted({token for text in templates for token in SPECIAL_TOKEN.findall(text)})
    tokenizer.add_special_tokens({"bos_token": "<s>", "extra_special_tokens": special})
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.save_pretrained(folder)
    return hf.AutoTokenizer.from_pretrained(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="templates to compare; all if none")
    templates = {path.stem: path.read_text() for path in sorted(TEMPLATES.glob("*.jinja"))}
    names = parser.parse_args().names or list(templates)
    chat_template_utils.datetime = FixedDay
    hf.logging.set_verbosity_error()
    failures = 0
    for model, chosen in ((BYTE_LEVEL, names), (PIECES, [x for x in names if x in REQUIRED])):
        tally = collections.Counter()
        with tempfile.TemporaryDirectory() as folder:
            tokenizer = stand_in(model, templates.values(), folder)
            if model == BYTE_LEVEL:
                compare_texts(tokenizer, folder, {name: templates[name] for name in names}, tally)
            compare_tokens(tokenizer, folder, templates, chosen, tally)
        print(
            f"{len(chosen)} templates with the tokenizer of {model}:", json.dumps(tally, indent=2)
        )
        failures += tally["FAILED"]
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
