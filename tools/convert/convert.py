#!/usr/bin/env python3
"""Writes model.safetensors beside a folder's pytorch_model.bin or model_state.pdparams.

Needs only Python's standard library, runs no code from the files, and changes none of them.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

import paddle_names
import pickles
from arrays import Array, ConversionError, write_safetensors


def read_shards(whole: Path, read: Callable[[Path], dict[str, Array]]) -> dict[str, Array]:
    """The tensors of `whole`, or of the shards that its index lists. Empty if there is neither."""
    index = whole.with_name(whole.name + ".index.json")
    names = [whole.name] if whole.is_file() else []
    if not names and index.is_file():
        names = sorted(set(json.loads(index.read_text())["weight_map"].values()))
    arrays: dict[str, Array] = {}
    for name in names:
        if Path(name).name != name:
            raise ConversionError(f"{index.name} names a file outside its folder")
        try:
            arrays.update(read(whole.with_name(name)))
        except ConversionError as error:
            raise ConversionError(f"{name}: {error}") from error
    return arrays


def convert(folder: Path) -> Path:
    output = folder / "model.safetensors"
    if output.exists():
        raise ConversionError("it already has model.safetensors")
    arrays = read_shards(folder / "pytorch_model.bin", pickles.read_torch)
    if not arrays:
        arrays = read_shards(folder / "model_state.pdparams", pickles.read_paddle)
        if not arrays:
            raise ConversionError("it has no pytorch_model.bin or model_state.pdparams")
        config_path = folder / "config.json"
        if config_path.exists():
            arrays = paddle_names.convert(arrays, json.loads(config_path.read_text()))
        else:
            config = paddle_names.modern_config(
                json.loads((folder / "model_config.json").read_text())
            )
            arrays = paddle_names.convert(arrays, config)
            config_path.write_text(json.dumps(config, indent=2) + "\n")
    write_safetensors(output, arrays)
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    try:
        print(f"Wrote {convert(folder)}")
    except (ConversionError, OSError) as error:
        sys.exit(f"{folder}: {error}")
    except Exception as error:  # A damaged pickle can fail in almost any way.
        sys.exit(f"{folder}: a file is damaged or of another format ({error!r})")


if __name__ == "__main__":
    main()
