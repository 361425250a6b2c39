"""Each key of tokenizer_config.json with another value, for each class and kind of vocabulary."""

import inspect
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers as hf
from config_keys import keys_in, words

TEXTS = [
    " Hello the CAF\u00c9 \u4f60\u597d  model , isn ' t it ? we 've said\u2009so . ",
    "hi</s>the [SEP] end</s> <|endoftext|>a <new> b<NEW>c <old><extra_id_1> <s>in",
]
PAIR = ["the model trains in lockstep", "we see the same bits"]
PAIR_LENGTH = 9

# The model's type, the class that the folder names, and the files.
FOLDERS = {
    "bert": ("bert", None, ["tokenizers/wordpiece/tokenizer.json"]),
    "bert_vocab": ("bert", "BertTokenizer", ["keys/vocab.txt"]),
    "ernie": ("ernie", None, ["keys/vocab.txt"]),
    "gpt2": ("gpt2", None, ["tokenizers/digits/tokenizer.json"]),
    "gpt2_vocab": ("gpt2", "GPT2Tokenizer", ["keys/vocab.json", "keys/merges.txt"]),
    "roberta": ("roberta", None, ["keys/vocab.json", "keys/merges.txt"]),
    "xlm_roberta": ("xlm-roberta", None, ["tokenizers/unigram/tokenizer.json"]),
    "llama": ("llama", "LlamaTokenizerFast", ["tokenizers/llama2_legacy/tokenizer.json"]),
    "llama_model": ("llama", "LlamaTokenizer", ["tokenizers/spiece_llama/tokenizer.model"]),
    "t5": ("t5", None, ["tokenizers/unigram/tokenizer.json"]),
    "t5_model": ("t5", "T5Tokenizer", ["tokenizers/spiece_t5/spiece.model"]),
    "generic": ("llama", None, ["tokenizers/llama3/tokenizer.json"]),
    "generic_model": ("llama", None, ["tokenizers/spiece_llama/tokenizer.model"]),
    "generic_bert": ("bert", "PreTrainedTokenizerFast", ["tokenizers/wordpiece/tokenizer.json"]),
    "qwen3": ("qwen3", None, ["tokenizers/llama3/tokenizer.json"]),
    "qwen2_vocab": ("qwen2", "Qwen2Tokenizer", ["keys/vocab.json", "keys/merges.txt"]),
    "gemma": ("gemma3_text", "GemmaTokenizer", ["tokenizers/llama2/tokenizer.json"]),
    "mistral": ("mistral", "LlamaTokenizer", ["tokenizers/llama2_legacy/tokenizer.json"]),
    "ernie4_5": ("ernie4_5", "Ernie4_5_Tokenizer", ["tokenizers/spiece_ernie/tokenizer.model"]),
}

# These types of model overrule the class that a folder names.
FORCING = ["qwen2", "mistral", "ernie4_5"]

# The loader makes these itself, or takes them only as arguments.
NO_KEYS = words("""
    _commit_hash _from_auto _from_pipeline _json_padding _json_truncation _spm_precompiled_charsmap
    merges_file post_processor tokenizer tokenizer_file tokenizer_object tokenizer_padding
    tokenizer_truncation vocab_file kwargs self args
""")

FOR_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
NEW = {"content": "<new>", "lstrip": True, "normalized": True, "special": False}

VALUES: dict[str, Any] = {
    "add_bos_token": True,
    "add_eos_token": True,
    "added_tokens_decoder": {"900": NEW, "800": {"content": "<old>", "special": True}},
    "additional_special_tokens": ["<old>", "<new>"],
    "auto_map": {},
    "backend": "tokenizers",
    "chat_control_tokens": ["<new>"],
    "chat_template": "{{ messages }}",
    "clean_up_tokenization_spaces": True,
    "do_basic_tokenize": False,
    "do_lower_case": False,
    "errors": "ignore",
    "extra_ids": 1,
    "extra_special_tokens": ["<old>", "<new>"],
    "files_loaded": [],
    "image_token": "<new>",
    "legacy": True,
    "max_len": 77,
    "max_length": 3,
    "model_max_length": 77,
    "model_specific_special_tokens": {"image_token": "<new>"},
    "name_or_path": "elsewhere",
    "never_split": ["Hello"],
    "pad_to_multiple_of": 8,
    "pad_token_type_id": 1,
    "padding_side": "left",
    "processor_class": "Processor",
    "response_schema": {},
    "response_template": {},
    "sanitize_control_tokens": True,
    "sp_model_kwargs": {"enable_sampling": True},
    "split_special_tokens": True,
    "stride": 1,
    "strip_accents": False,
    "tokenize_chinese_chars": False,
    "truncation_side": "left",
    "truncation_strategy": "only_first",
    "unk_id": 1,
    "use_default_system_prompt": True,
    "verbose": False,
    FOR_BPE: True,
} | dict.fromkeys(hf.PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES, "<new>")

REFUSED: dict[str, Any] = {
    "fast_tokenizer_files": ["tokenizer.4.0.0.json"],
    "fix_mistral_regex": True,
    "gguf_file": "model.gguf",
    "init_inputs": ["other.txt"],
    "merges": ["a b"],
    "vocab": {"a": 0},
    "tokenizer_class": "BertJapaneseTokenizer",
}

CONFIG = "tokenizer_config.json"
OLD_MAP = "special_tokens_map.json"
OLD_ADDED = "added_tokens.json"

# Trials that take several keys, several values or another file.
COMBINED: list[tuple[str, dict[str, Any]]] = [
    ("add_prefix_space", {CONFIG: {"add_prefix_space": True}}),
    ("add_prefix_space", {CONFIG: {"add_prefix_space": False}}),
    ("model_input_names", {CONFIG: {"model_input_names": ["input_ids"]}}),
    ("model_input_names", {CONFIG: {"model_input_names": ["input_ids", "token_type_ids"]}}),
    (FOR_BPE, {CONFIG: {FOR_BPE: True, "clean_up_tokenization_spaces": True}}),
    ("extra_special_tokens", {CONFIG: {"extra_special_tokens": {"image_token": "<new>"}}}),
    ("pad_token", {CONFIG: {"pad_token": NEW | {"__type": "AddedToken"}}}),
    (OLD_MAP, {CONFIG: {"pad_token": "<old>"}, OLD_MAP: {"pad_token": NEW}}),
    (OLD_MAP, {OLD_MAP: {"additional_special_tokens": ["<new>"]}}),
    (OLD_ADDED, {OLD_ADDED: {"<new>": 901, "<old>": 900}, CONFIG: {"pad_token": "<old>"}}),
    (OLD_ADDED, {CONFIG: {"added_tokens_decoder": {}}, OLD_ADDED: {"<new>": 900}}),
]
BERT_CLASSES = ["ConvBert", "DistilBert", "Electra", "MobileBert", "SqueezeBert"]
LEFT = {"direction": "Left", "max_length": 50, "strategy": "LongestFirst", "stride": 0}
OWN_CODE = {"AutoTokenizer": ["own.OwnTokenizer", None]}
FOR_ONE_FOLDER: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "bert": [
        ("post_processor", {"tokenizer.json": {"post_processor": None}}),
        ("normalizer", {"tokenizer.json": {"normalizer": {"type": "NFC"}}}),
        ("truncation", {"tokenizer.json": {"truncation": LEFT}}),
        ("tokenizer_class", {"config.json": {"tokenizer_class": "DistilBertTokenizer"}}),
        *[
            ("tokenizer_class", {CONFIG: {"tokenizer_class": f"{name}Tokenizer"}})
            for name in BERT_CLASSES
        ],
    ],
    "roberta": [("trim_offsets", {CONFIG: {"trim_offsets": False}})],
    "generic": [("tokenizer_class", {CONFIG: {"tokenizer_class": "LlamaTokenizer"}})],
    "t5": [("post_processor", {"tokenizer.json": {"post_processor": None}})],
    "qwen3": [
        (
            "tokenizer_class",
            {CONFIG: {"tokenizer_class": name}, "config.json": {"model_type": model}},
        )
        for name in ("LlamaTokenizerFast", "GPT2Tokenizer")
        for model in ("qwen2", "qwen3", "mistral")
    ],
    "mistral": [("legacy", {CONFIG: {"legacy": False, "add_prefix_space": True}})],
    "ernie4_5": [
        ("legacy", {CONFIG: {"legacy": False}}),
        ("auto_map", {CONFIG: {"auto_map": OWN_CODE}}),
        ("tokenizer_class", {CONFIG: {"tokenizer_class": "LlamaTokenizer"}}),
    ],
}


def write_plain_files(data: Path) -> None:
    def model_of(name: str) -> dict[str, Any]:
        return json.loads((data / "tokenizers" / name / "tokenizer.json").read_text())["model"]

    bpe = model_of("gpt2")
    (data / "keys/vocab.txt").write_text("\n".join(model_of("wordpiece")["vocab"]) + "\n")
    (data / "keys/vocab.json").write_text(json.dumps(bpe["vocab"]) + "\n")
    merges = ["#version: 0.2", *map(" ".join, bpe["merges"])]
    (data / "keys/merges.txt").write_text("\n".join(merges) + "\n")


def keys_of(tokenizer: type) -> set[str]:
    base, backend = hf.PreTrainedTokenizerBase, hf.TokenizersBackend
    keys = set(inspect.signature(tokenizer.__init__).parameters)
    for function in (base.__init__, backend.__init__, backend.convert_to_native_format):
        keys |= keys_in(inspect.getsource(function), "kwargs")
    keys |= keys_in(inspect.getsource(base._from_pretrained), "init_kwargs")
    return keys - set(NO_KEYS)


def observe(tokenizer: hf.PreTrainedTokenizerBase) -> dict[str, Any]:
    ids = [tokenizer(text).input_ids for text in TEXTS]
    pair = tokenizer(*PAIR, truncation=True, max_length=PAIR_LENGTH)
    return {
        "ids": [" ".join(map(str, row)) for row in ids],
        "decoded": [tokenizer.decode(row, skip_special_tokens=True) for row in ids],
        "pair": " ".join(map(str, pair.input_ids)),
        "types": " ".join(map(str, pair.get("token_type_ids", [0] * len(pair.input_ids)))),
        "max_length": tokenizer.model_max_length if tokenizer.model_max_length < 1e9 else None,
    }


def cases(data: Path, name: str) -> list[dict[str, Any]]:
    """The first is the folder itself. The others have only what differs from it."""
    model_type, tokenizer_class, files = FOLDERS[name]
    settings = {"config.json": {"model_type": model_type}}
    if tokenizer_class:
        settings[CONFIG] = {"tokenizer_class": tokenizer_class}

    def load(changes: dict[str, Any]) -> hf.PreTrainedTokenizerBase:
        with tempfile.TemporaryDirectory() as folder:
            for file in files:
                shutil.copy(data / file, folder)
            for file, keys in [*settings.items(), *changes.items()]:
                path = Path(folder) / file
                before = json.loads(path.read_text()) if path.exists() else {}
                path.write_text(json.dumps(before | keys))
            return hf.AutoTokenizer.from_pretrained(folder)

    tokenizer = load({})
    base = observe(tokenizer)
    trials = [(key, {CONFIG: {key: value}}) for key, value in VALUES.items()]
    trials += COMBINED + FOR_ONE_FOLDER.get(name, [])
    untried = keys_of(type(tokenizer)) - {key for key, _ in trials} - set(REFUSED)
    assert not untried, untried
    inputs = {"texts": TEXTS, "pair": PAIR, "pair_length": PAIR_LENGTH}
    found = [{"files": files, "changes": settings, "expected": base} | inputs]
    for key, value in REFUSED.items():
        if key == "tokenizer_class" and model_type in FORCING:
            continue
        found.append({"key": key, "verdict": "refused", "changes": {CONFIG: {key: value}}})
    for key, changes in trials:
        roles = [keys.get("pad_token") for keys in changes.values()]
        if name in ("generic_model", "ernie4_5") and any(
            isinstance(token, dict) for token in roles
        ):
            found.append({"key": "normalized", "verdict": "refused", "changes": changes})
            continue
        if name == "mistral" and any(isinstance(token, dict) for token in roles):
            continue  # Once normalized, a special token is no longer left out of Transformers' text.
        if key == "unk_token" and type(tokenizer) is hf.BertTokenizer:
            changes = {CONFIG: {key: "[MASK]"}}  # WordPiece needs it in its vocabulary.
        seen = {
            part: value for part, value in observe(load(changes)).items() if value != base[part]
        }
        verdict = "honoured" if seen else "no effect"
        found.append({"key": key, "verdict": verdict, "changes": changes, "expected": seen})
    return found
