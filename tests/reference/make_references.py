#!/usr/bin/env python3
"""Rewrites data/ with PyTorch and Transformers, which the tests themselves do not need.

pip install torch transformers sentencepiece protobuf && tests/reference/make_references.py
"""

import shutil
from pathlib import Path

import model_references
import tokenizer_references


def main():
    data = Path(__file__).parent / "data"
    shutil.rmtree(data, ignore_errors=True)
    tokenizer_references.write(data / "tokenizers")
    letters = tokenizer_references.letters()
    letters.save(str(data / "letters.json"), pretty=False)
    model_references.write(data / "models", letters)


if __name__ == "__main__":
    main()
