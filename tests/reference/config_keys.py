"""Each key of a family's config.json with another value, and what that changes in Transformers."""

import dataclasses
import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tokenizers as tk
import torch
import transformers as hf
from model_references import VOCABULARY, collate, routers_of


def words(text: str) -> list[str]:
    return text.split()


WITH_EXPERTS = words("mixtral qwen3_moe ernie4_5_moe granitemoe")
LIKE_LLAMA = words("qwen2 qwen3 mistral gemma3_text ernie4_5") + WITH_EXPERTS

MODELS = {
    "gpt2": "gpt2",
    "llama": "llama",
    "bert": "bert_classification",
    "bert_masked_lm": "bert_masked_lm",
    "ernie": "ernie_regression",
    "t5": "t5",
    "roberta": "roberta_masked_lm",
    "distilbert": "distilbert_tagging",
    "modernbert": "modernbert_classification",
} | {family: family for family in LIKE_LLAMA}

# Code that every family runs through.
SHARED_MODULES = [hf.modeling_utils, hf.masking_utils, hf.cache_utils, hf.modeling_rope_utils]

# What the patterns find that is no key: methods, and attributes of other objects or of the class.
NO_KEYS = words("""
    __class__ base_model_pp_plan base_model_tp_plan config create_compatible_mapping default_theta
    device_map device_mesh disable_mmap disk_offload_folder distributed_config extra_files get
    get_mtp_config get_text_config hf_quantizer ignore_mismatched_sizes is_heterogeneous
    is_quantized json nested_rope_parameter_keys pop pretrained_model_name_or_path quant_method
    sanitize_kernel_mapping save_pretrained sharded_metadata standardize_rope_params sub_configs
    to_dict validate_rope weight_mapping weights_only _commit_hash compile_config disk
""")

YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 50.0}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0}

# The value to try, for a key that does not take the one that trial_value makes up.
VALUES: dict[str, Any] = {
    "_attn_implementation": "eager",
    "_attn_implementation_internal": "eager",
    "_experts_implementation": "eager",
    "_experts_implementation_internal": "eager",
    "_name_or_path": "elsewhere",
    "activation_function": "relu",
    "architectures": None,
    "attn_implementation": "eager",
    "bos_token_id": 9,
    "chunk_size_feed_forward": 1,
    "classifier_dropout": 0.5,
    "configuration_files": ["config.4.0.0.json"],
    "dense_act_fn": "gelu",
    "dtype": "float16",
    "eos_token_id": list(range(VOCABULARY)),
    "experts_implementation": "eager",
    "feed_forward_proj": "gated-gelu",
    "fusion_config": {},
    "hidden_act": "tanh",
    "hidden_activation": "tanh",
    "id2label": dict(enumerate("abcde")),
    "is_decoder": True,
    "is_gated_act": True,
    "kv_sharing_modes": None,
    "label2id": None,
    "layer_norm_eps": 0.5,
    "layer_norm_epsilon": 0.5,
    "layer_types": ["sliding_attention"] * 2,
    "model_type": "mamba",
    "n_inner": 7,
    "name_or_path": "elsewhere",
    "num_labels": 5,
    "pad_token_id": -3,
    "partial_rotary_factor": 0.5,
    "per_layer_config": {"0": {"hidden_size": 4}},
    "problem_type": "multi_label_classification",
    "quantization_config": {"quant_method": "gptq"},
    "rms_norm_eps": 0.5,
    "rope_parameters": None,
    "rope_scaling": None,
    "summary_activation": "tanh",
    "summary_type": "mean",
    "torch_dtype": "float16",
    "transformers_version": "4.0.0",
    "transformers_weights": "other.safetensors",
}
FAMILY_VALUES: dict[str, dict[str, Any]] = {
    "gpt2": {"is_causal": False},
    "llama": {
        "is_causal": False,
        "num_attention_heads": 2,
        "num_key_value_heads": 4,
        "rope_parameters": YARN,
        "rope_scaling": YARN,
    },
    "bert": {"is_causal": True},
    "bert_masked_lm": {"is_causal": True},
    "ernie": {"is_causal": True},
    "roberta": {"is_causal": True, "pad_token_id": 0},
    "distilbert": {
        "is_causal": True,
        "activation": "relu",
        "id2label": dict(enumerate("abcdef")),
        "num_labels": 6,
    },
    "modernbert": {
        "is_causal": True,
        "classifier_activation": "tanh",
        "classifier_pooling": "cls",
        "layer_types": ["sliding_attention", "full_attention"],
        "norm_eps": 0.5,
        "num_attention_heads": 3,
        "rope_scaling": YARN,
    },
    "t5": {
        "is_causal": False,
        "pad_token_id": 5,
        "decoder_start_token_id": 5,
        "head_dim": 5,
        "return_dict": True,
    },
}
FAMILY_VALUES |= dict.fromkeys(LIKE_LLAMA, FAMILY_VALUES["llama"])
FAMILY_VALUES["qwen2"] = FAMILY_VALUES["llama"] | {"head_dim": 6}
FAMILY_VALUES["qwen3"] = FAMILY_VALUES["llama"] | {"layer_types": ["full_attention"] * 2}
FAMILY_VALUES["mistral"] = FAMILY_VALUES["llama"] | {
    "layer_types": ["full_attention", "sliding_attention"]
}
FAMILY_VALUES["gemma3_text"] = FAMILY_VALUES["llama"] | {
    "rope_parameters": {"full_attention": LLAMA3, "sliding_attention": YARN},
    "attn_logit_softcapping": 2.0,
}
for family in WITH_EXPERTS:
    FAMILY_VALUES[family] = FAMILY_VALUES["llama"] | {
        "head_dim": 6,
        "hidden_act": "relu",
        "layer_types": ["full_attention", "sliding_attention"],
        "mlp_only_layers": [0, 1],
        "moe_layer_end_index": 1,
        "moe_norm_min": 0.9,
        "num_mtp_layers": 1,
        "num_nextn_predict_layers": 1,
    }

# Keys that act only beside others. Each trial has the key's name and all the changes.
COMBINED: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "llama": [
        ("rope_theta", {"rope_parameters": None, "rope_theta": 7.0}),
        ("rope_scaling", {"rope_parameters": YARN, "rope_scaling": {}}),
        ("max_position_embeddings", {"rope_parameters": YARN, "max_position_embeddings": 8}),
        *[
            (key, {"rope_parameters": rope, key: 4})
            for key in ["original_max_position_embeddings"]
            for rope in (YARN, LLAMA3)
        ],
        *[
            (key, {"rope_parameters": YARN | {"original_max_position_embeddings": 300, key: value}})
            for key, value in {
                "attention_factor": 2.0,
                "beta_fast": 4,
                "beta_slow": 8,
                "mscale": 2.0,
                "mscale_all_dim": 2.0,
                "truncate": False,
            }.items()
        ],
    ],
    "modernbert": [
        (key, {"rope_parameters": None, key: 3.0})
        for key in ("global_rope_theta", "local_rope_theta")
    ]
    + [("global_attn_every_n_layers", {"global_attn_every_n_layers": 1})],
    "ernie": [("task_type_vocab_size", {"use_task_id": True, "task_type_vocab_size": 5})],
    "qwen2": [
        ("num_key_value_heads", {"num_key_value_heads": None}),
        ("sliding_window", {"sliding_window": None}),
    ],
    "qwen3": [
        ("max_window_layers", {"use_sliding_window": True, "sliding_window": 3, **layers})
        for layers in ({}, {"max_window_layers": 0}, {"layer_types": ["sliding_attention"] * 2})
    ],
    "mistral": [("sliding_window", {"sliding_window": None}), ("head_dim", {"head_dim": None})],
    "gemma3_text": [
        ("sliding_window_pattern", {"sliding_window_pattern": 1}),
        ("_sliding_window_pattern", {"_sliding_window_pattern": 1}),
        ("hidden_act", {"hidden_act": "unknown"}),
        ("final_logit_softcapping", {"final_logit_softcapping": None}),
        ("rope_parameters", {"rope_parameters": None}),
        ("rope_theta", {"rope_theta": 3.0, "rope_local_base_freq": 3.0}),
        ("rope_theta", {"rope_parameters": None, "rope_theta": 3.0}),
        ("rope_local_base_freq", {"rope_parameters": None, "rope_local_base_freq": 3.0}),
        (
            "rope_scaling",
            {"rope_parameters": None, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        ),
    ],
    "mixtral": [
        ("router_aux_loss_coef", {"output_router_logits": True, "router_aux_loss_coef": 0.0})
    ],
    "qwen3_moe": [
        ("num_local_experts", {"num_local_experts": 0}),
    ],
    "ernie4_5": [
        ("rope_parameters", {"rope_parameters": None}),
        ("rope_theta", {"rope_parameters": None, "rope_theta": 7.0}),
        ("attention_dropout", {"attention_dropout": 0.5}),
    ],
}

# Transformers saves these beside the keys that they follow from, and they would hide those.
DERIVED = ["dense_act_fn", "is_gated_act", "layer_types"]

REFUSED = words("""
    attention_chunk_size configuration_files is_causal is_encoder_decoder layer_types model_type
    per_layer_config quantization_config sliding_window transformers_weights
""")
FAMILY_REFUSED = {
    "gpt2": ["add_cross_attention"],
    "llama": ["mscale_all_dim", "partial_rotary_factor"],
    "bert": ["add_cross_attention", "is_decoder", "problem_type"],
    "roberta": ["add_cross_attention", "is_decoder"],
    "distilbert": ["sinusoidal_pos_embds"],
    "modernbert": [
        "head_dim",
        "initializer_cutoff_factor",
        "partial_rotary_factor",
        "problem_type",
        "rope_scaling",
        "sparse_pred_ignore_index",
    ],
    "ernie": ["add_cross_attention", "is_decoder", "problem_type"],
    "bert_masked_lm": ["add_cross_attention", "is_decoder"],
    "t5": ["is_gated_act", "tie_word_embeddings"],
} | {family: ["partial_rotary_factor"] for family in LIKE_LLAMA}
FAMILY_REFUSED["mixtral"] += ["router_jitter_noise"]
FAMILY_REFUSED["gemma3_text"] += ["attn_logit_softcapping", "use_bidirectional_attention"]

# These honour "layer_types" and "sliding_window".
WINDOWED = words("qwen2 qwen3 mistral gemma3_text modernbert")

# What Gemma's module reads for the model with images.
IMAGE_KEYS = words("""
    image_token_id mm_tokens_per_image text_config vision_config
""")


def keys_in(source: str, holder: str) -> set[str]:
    """The names that `source` looks up in a dictionary or an object whose name ends in `holder`."""
    calls = rf"{holder}\.(?:get|pop|setdefault)\(\s*\"(\w+)\"|\"(\w+)\" in \w*{holder}\b"
    attributes = rf"[gh][ea][ts]attr\([\w.]*{holder}, \"(\w+)\"|\b{holder}\.(\w+)\b(?!\()"
    return {"".join(found) for found in re.findall(f"{calls}|{attributes}", source)}


def keys_of(model: type) -> set[str]:
    config = model.config_class
    keys = {field.name for field in dataclasses.fields(config)} | set(config.attribute_map)
    keys |= keys_in(inspect.getsource(hf.PreTrainedConfig.__post_init__), "kwargs")
    for module in [inspect.getmodule(model), *SHARED_MODULES]:
        keys |= keys_in(inspect.getsource(module), "config")
    # The loader reads these before it has a configuration.
    keys |= {"configuration_files", "model_type", "quantization_config"}
    if hasattr(config, "rope_parameters"):
        keys |= {"partial_rotary_factor", "rope_scaling"}
    return keys - set(NO_KEYS + IMAGE_KEYS)


def trial_value(family: str, key: str, config: hf.PretrainedConfig) -> Any:
    given = VALUES | FAMILY_VALUES[family]
    now = getattr(config, key, None)
    if key in given:
        return given[key]
    if isinstance(now, bool):
        return not now
    if "drop" in key:
        return 0.5
    return now * 2 if now else 2


def observe(model_class: type, folder: Path, letters: tk.Tokenizer) -> dict[str, Any]:
    """In the order in which a difference decides the verdict."""
    torch.manual_seed(0)
    config = hf.AutoConfig.from_pretrained(folder)
    if isinstance(config, hf.MinistralConfig):  # That is a Mistral with "layer_types".
        model_class = hf.MinistralForCausalLM
    fresh = model_class(config)
    seen: dict[str, Any] = {"parameters": fresh.num_parameters()}
    if model_class is hf.BertForMaskedLM and not fresh.config.tie_word_embeddings:
        seen["parameters"] -= fresh.cls.predictions.bias.numel()  # Untied, nothing reads it.
    if model_class is hf.RobertaForMaskedLM and not fresh.config.tie_word_embeddings:
        seen["parameters"] -= fresh.lm_head.bias.numel()
    model, report = model_class.from_pretrained(
        folder, dtype=torch.float32, ignore_mismatched_sizes=True, output_loading_info=True
    )
    if report["missing_keys"] or report["mismatched_keys"]:
        return seen
    model.config.return_dict = True
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    # Only training has the balancing loss.
    unbalanced = {"output_router_logits": False} if routers_of(model) else {}
    seen["loss"] = model(**collate(rows), **unbalanced).loss.item()
    model.train()(**collate(rows)).loss.backward()
    trained = [weight for weight in model.parameters() if weight.grad is not None]
    seen["training"] = sum(weight.grad.abs().sum().item() for weight in trained)
    seen["fresh weights"] = sum(weight.abs().sum().item() for weight in fresh.parameters())
    if model.eval().can_generate():
        prompt = torch.tensor([letters.encode("hello").ids])
        options = {"max_new_tokens": 6, "return_dict_in_generate": False}
        ids = model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
        seen["generation"] = ids.tolist()
        if not model.config.is_encoder_decoder:
            seen["generation"] += model.generate(**options).tolist()
    return seen


def differs(first: Any, second: Any) -> bool:
    return abs(first / second - 1) > 1e-5 if isinstance(first, float) else first != second


def defaults(family: str) -> dict[str, Any]:
    """The configuration that a config.json with only a "model_type" stands for."""
    config = hf.AutoConfig.for_model(family)
    with torch.device("meta"):
        parameters = hf.AutoModelForCausalLM.from_config(config).num_parameters()
    keys = {key: value for key, value in config.to_dict().items() if key not in DERIVED}
    if family == "qwen3_moe":  # Lockstep saves the name that older releases read too.
        keys["num_experts"] = config.num_experts
    return {"config": keys, "parameters": parameters}


def cases(data: Path, family: str) -> list[dict[str, Any]]:
    """The first is the model itself. A verdict is "refused", "no effect" or what changes."""
    source = data / "models" / MODELS[family]
    saved = json.loads((source / "config.json").read_text())
    for key in DERIVED:
        saved.pop(key, None)
    model_class = getattr(hf, saved["architectures"][0])
    letters = tk.Tokenizer.from_file(str(data / "letters.json"))

    def observe_with(changes: dict[str, Any]) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(shutil.copytree(source, Path(scratch) / "model"))
            (folder / "generation_config.json").unlink(missing_ok=True)
            (folder / "config.json").write_text(json.dumps(saved | changes))
            return observe(model_class, folder, letters)

    base = observe_with({})
    config = hf.AutoConfig.from_pretrained(source)
    trials = [
        (key, {key: trial_value(family, key, config)}) for key in sorted(keys_of(model_class))
    ]
    found: list[dict[str, Any]] = [{"model": MODELS[family], "config": saved}]
    refused = set(REFUSED + FAMILY_REFUSED[family])
    if family in WINDOWED:
        refused -= {"layer_types", "sliding_window"}
    if family in ("mixtral", "qwen3_moe"):
        refused -= {"sliding_window"}
    for key, changes in trials + COMBINED.get(family, []):
        case = {"key": key, "changes": changes, "verdict": "refused"}
        if key not in refused:
            seen = observe_with(changes)
            changed = [name for name in seen if differs(seen[name], base[name])]
            case["verdict"] = changed[0] if changed else "no effect"
            if case["verdict"] in ("parameters", "loss"):
                case["expected"] = seen[changed[0]]
        found.append(case)
    return found
