#!/usr/bin/env python3
"""Finds each key that Transformers reads from a model's folder, and records what it changes.

A key that Transformers has and the lists here lack stops the script. It reads the models and
tokenizers in data/, and rewrites only data/keys/.
"""

import inspect
import json
import shutil
from pathlib import Path
from typing import Any

import config_keys
import tokenizer_keys
import transformers as hf

GENERATION_HONOURED = ["bos_token_id", "eos_token_id", "decoder_start_token_id"]

# They choose speed, memory, or what is returned beside the tokens.
GENERATION_WITHOUT_EFFECT = config_keys.words("""
    _from_model_config assistant_confidence_threshold assistant_early_exit assistant_lookbehind
    cache_config cache_implementation compile_config continuous_batching_config disable_compile
    is_assistant low_memory max_cache_len max_matching_ngram_size num_assistant_tokens
    num_assistant_tokens_schedule output_attentions output_hidden_states output_logits
    output_scores pad_token_id prefill_chunk_size prompt_lookup_num_tokens renormalize_logits
    return_dict_in_generate speculation_type target_lookbehind transformers_version use_cache
    use_mtp
""")


def generation_cases() -> list[dict[str, Any]]:
    """Any key that is in neither list must be named as not applied."""
    keys = config_keys.keys_in(inspect.getsource(hf.GenerationConfig.__init__), "kwargs")
    cases = []
    for key in sorted(keys - {"_commit_hash"}):
        verdict = "no effect" if key in GENERATION_WITHOUT_EFFECT else "named"
        cases.append({"key": key, "verdict": "honoured" if key in GENERATION_HONOURED else verdict})
    return cases


def write_lines(path: Path, cases: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases))


def write(data: Path) -> None:
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    folder = data / "keys"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_lines(folder / "generation.jsonl", generation_cases())
    for family in config_keys.MODELS:
        write_lines(folder / f"config_{family}.jsonl", config_keys.cases(data, family))
    write_lines(folder / "defaults.jsonl", list(map(config_keys.defaults, config_keys.LIKE_LLAMA)))
    tokenizer_keys.write_plain_files(data)
    for name in tokenizer_keys.FOLDERS:
        write_lines(folder / f"tokenizer_{name}.jsonl", tokenizer_keys.cases(data, name))


if __name__ == "__main__":
    write(Path(__file__).parent / "data")
