"""Two matrices, and what bitsandbytes makes of them in 4 and in 8 bits."""

import torch
from bitsandbytes import functional
from safetensors.torch import save_file


def write(path):
    torch.manual_seed(0)
    # As in nn.Linear, and as in GPT-2's Conv1D, which Transformers transposes first. The second
    # one's blocks cross its rows.
    tensors = {"out_in": torch.randn(3, 128), "in_out": torch.randn(41, 7)}
    for name, weight in list(tensors.items()):
        turn = torch.t if name == "in_out" else torch.clone
        rows = turn(weight).contiguous()
        nf4 = functional.dequantize_4bit(*functional.quantize_4bit(rows, quant_type="nf4"))
        codes, scales, _ = functional.int8_vectorwise_quant(rows)
        tensors[f"{name}.nf4"] = turn(nf4).contiguous()
        int8 = functional.int8_vectorwise_dequant(codes, scales)
        tensors[f"{name}.int8"] = turn(int8).contiguous()
    save_file(tensors, str(path))
