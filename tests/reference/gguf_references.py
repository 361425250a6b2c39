"""What the `gguf` package makes of some values, and of the small decoders' weights."""

import hashlib
import json

import gguf
import numpy as np
from safetensors.numpy import load_file

TYPES = gguf.GGMLQuantizationType
ARCHITECTURES = {
    "llama_yarn": "LLAMA",
    "llama_linear": "LLAMA",
    "mistral": "LLAMA",
    "qwen2": "QWEN2",
    "qwen3": "QWEN3",
    "gemma3_text": "GEMMA3",
    "ernie4_5": "ERNIE4_5",
    "gpt2": "GPT2",
}


def write_sample(path):
    """A value of each type, and one matrix in each format. Its blocks have ties, and zeros."""
    writer = gguf.GGUFWriter(path, "sample")
    writer.add_uint32("count", 7)
    writer.add_float32("real", 0.25)
    writer.add_bool("flag", True)
    writer.add_array("ids", [3, -1])
    writer.add_array("scores", [0.5])
    writer.add_array("texts", ["a", "\u00e9 b"])
    values = np.random.default_rng(0).normal(size=(5, 32)).astype(np.float32)
    values[1] = 0
    values[2] = [127, -127, *np.arange(-14.5, 15)]
    values[3] = np.arange(-8, 8, 0.5)
    for kind in (TYPES.F32, TYPES.F16, TYPES.Q8_0, TYPES.Q4_0):
        writer.add_tensor(kind.name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def describe(folder, architecture):
    """Each tensor's extents and checksum in f16, under the name that the package gives it."""
    config = json.loads((folder / "config.json").read_text())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture], 2)
    tensors = {}
    for stored, weight in load_file(folder / "model.safetensors").items():
        name = names.get_name(stored, try_suffixes=(".weight", ".bias"))
        if architecture == "GPT2" and name.startswith("blk."):
            weight = weight.T
        if architecture == "LLAMA" and name.split(".")[-2] in ("attn_q", "attn_k"):
            halves = np.arange(len(weight)).reshape(-1, 2, config["head_dim"] // 2)
            weight = weight[halves.transpose(0, 2, 1).ravel()]
        if architecture == "GEMMA3" and "norm" in name:
            weight = weight + 1
            if "q_norm" in name:
                weight *= np.float32((config["head_dim"] / config["query_pre_attn_scalar"]) ** 0.5)
        if weight.ndim == 2 and name != "position_embd.weight":
            weight = weight.astype(np.float16)
        tensors[name] = f"{list(weight.shape)} {hashlib.sha256(weight.tobytes()).hexdigest()[:8]}"
    return tensors


def write(folder, models):
    folder.mkdir()
    write_sample(folder / "sample.gguf")
    tensors = {name: describe(models / name, kind) for name, kind in ARCHITECTURES.items()}
    (folder / "tensors.json").write_text(json.dumps(tensors) + "\n")
