"""PaddleNLP's weights and configurations, as Transformers names and shapes them."""

import re
from typing import Any

from arrays import Array, ConversionError

# Applied in order. The heads of ERNIE 1.0 and 3.0 differ in their spelling.
_ENCODER_RENAMES = [
    (r"embeddings\.layer_norm\.", "embeddings.LayerNorm."),
    (r"encoder\.layers\.", "encoder.layer."),
    (r"self_attn\.q_proj\.", "attention.self.query."),
    (r"self_attn\.k_proj\.", "attention.self.key."),
    (r"self_attn\.v_proj\.", "attention.self.value."),
    (r"self_attn\.out_proj\.", "attention.output.dense."),
    (r"\.norm1\.", ".attention.output.LayerNorm."),
    (r"\.linear1\.", ".intermediate.dense."),
    (r"\.linear2\.", ".output.dense."),
    (r"\.norm2\.", ".output.LayerNorm."),
    (r"predictions\.transform\.(weight|bias)$", r"predictions.transform.dense.\1"),
    (r"predictions\.layer_norm\.", "predictions.transform.LayerNorm."),
    (r"predictions\.decoder_weight$", "predictions.decoder.weight"),
    (r"predictions\.decoder[._]bias$", "predictions.bias"),
]
_RENAMES = {
    "ernie": _ENCODER_RENAMES,
    "bert": _ENCODER_RENAMES,
    "t5": [(r"^t5\.", "")],
    "llama": [(r"^llama\.", "model.")],
}
# Every other matrix is a linear layer's, which Paddle stores as [in, out].
_TABLES = re.compile(
    r"(embeddings|embed_tokens|shared|relative_attention_bias|predictions\.decoder)\.weight$"
)
_FUSED = re.compile(r"qkv_proj|gate_up_fused_proj")


def modern_config(old: dict[str, Any]) -> dict[str, Any]:
    """From a model_config.json, which nests the base model's arguments inside its head's."""
    config = {**next(iter(old.get("init_args", [])), {}), **old}
    class_name = config.pop("init_class", "")
    config.pop("init_args", None)
    family = next((name for name in _RENAMES if class_name.lower().startswith(name)), class_name)
    if "num_classes" in config:
        config["num_labels"] = config.pop("num_classes")
    if family == "ernie":
        config.setdefault("layer_norm_eps", 1e-5)  # Paddle's default, which its ERNIE uses.
    return {"model_type": family, **config}


def convert(arrays: dict[str, Array], config: dict[str, Any]) -> dict[str, Array]:
    family = config.get("model_type")
    if family not in _RENAMES:
        raise ConversionError(f"Paddle's '{family}' is not one of {', '.join(_RENAMES)}")
    converted = {}
    for old_name, array in arrays.items():
        if _FUSED.search(old_name):
            raise ConversionError(f"the fused weight {old_name} is not supported")
        name = old_name
        for pattern, replacement in _RENAMES[family]:
            name = re.sub(pattern, replacement, name)
        is_linear = len(array.shape) == 2 and not _TABLES.search(name)
        if name.endswith(("predictions.decoder.weight", "lm_head.weight")):
            # A tied output layer may be stored either way round.
            is_linear = array.shape[1] == config.get("vocab_size", max(array.shape))
        converted[name] = array.transposed() if is_linear else array
    return converted
