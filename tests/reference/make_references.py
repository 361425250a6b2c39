#!/usr/bin/env python3
"""Rewrites data/ with PyTorch and Transformers, which the tests themselves do not need.

pip install torch transformers peft bitsandbytes sentencepiece protobuf trl sentence-transformers
pip install scikit-learn seqeval rouge-score sacrebleu datasets zstandard gguf
tests/reference/make_references.py
"""

import shutil
from pathlib import Path

import adapter_references
import chat_references
import dpo_references
import embedding_references
import file_references
import generation_references
import gguf_references
import key_references
import metric_references
import model_references
import quantized_references
import tokenizer_references


def main():
    data = Path(__file__).parent / "data"
    shutil.rmtree(data, ignore_errors=True)
    tokenizer_references.write(data / "tokenizers")
    letters = tokenizer_references.letters()
    letters.save(str(data / "letters.json"), pretty=False)
    model_references.write(data / "models", letters)
    generation_references.write(data / "generation.jsonl", data / "models", letters)
    adapter_references.write(data / "adapters", data / "models")
    gguf_references.write(data / "gguf", data / "models")
    dpo_references.write(data / "dpo", data / "models/llama")
    embedding_references.write(data / "embedding")
    metric_references.write(data / "metrics.json")
    file_references.write(data / "files")
    key_references.write(data)
    chat_references.write(data)
    quantized_references.write(data / "quantized.safetensors")


if __name__ == "__main__":
    main()
