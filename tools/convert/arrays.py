"""Arrays as plain bytes, and writing them as safetensors."""

import json
import math
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SIZES = {"F32": 4, "F16": 2, "BF16": 2, "F64": 8, "I64": 8, "I32": 4, "U8": 1, "BOOL": 1}
_FORMATS: dict[int, Literal["B", "H", "I", "Q"]] = {1: "B", 2: "H", 4: "I", 8: "Q"}


class ConversionError(Exception):
    """A file that cannot be converted. The message says why."""


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Array:
    """A strided view of bytes that are read only when they are needed. Offsets count elements."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    read: Callable[[], bytes]

    def transposed(self) -> "Array":
        return Array(self.dtype, self.shape[::-1], self.strides[::-1], self.offset, self.read)

    def dense_bytes(self) -> bytes:
        count = math.prod(self.shape)
        if count == 0:
            return b""
        elements = memoryview(self.read()).cast(_FORMATS[SIZES[self.dtype]])
        last = self.offset + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
        if min(self.offset, *self.shape, *self.strides, 0) < 0 or last >= len(elements):
            raise ConversionError("a tensor lies outside its data; the file is damaged")
        if self.strides == dense_strides(self.shape):
            return elements[self.offset : self.offset + count].tobytes()
        starts = [self.offset]
        for length, stride in zip(self.shape[:-1], self.strides, strict=False):
            starts = [start + i * stride for start in starts for i in range(length)]
        length, stride = self.shape[-1], self.strides[-1]
        if stride == 0:
            return b"".join(elements[start : start + 1].tobytes() * length for start in starts)
        return b"".join(elements[at : at + length * stride : stride].tobytes() for at in starts)


def write_safetensors(path: Path, arrays: dict[str, Array]) -> None:
    """The file appears whole or not at all."""
    names = sorted(arrays, key=lambda name: (-SIZES[arrays[name].dtype], name))
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in names:
        array = arrays[name]
        start, end = end, end + math.prod(array.shape) * SIZES[array.dtype]
        header[name] = {"dtype": array.dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    staging = path.with_name(path.name + ".incomplete")
    try:
        with staging.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for name in names:
                file.write(arrays[name].dense_bytes())
            file.flush()
            os.fsync(file.fileno())
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)
