"""Reads PyTorch's and Paddle's pickled weights without running code from them.

A pickle calls whatever it names. Here each name that these formats need stands for a small function
that only records its arguments, and any other name is refused. Nothing is imported on a file's say.
"""

import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from arrays import SIZES, Array, ConversionError, dense_strides

_TORCH_STORAGES = {
    "Float": "F32",
    "Half": "F16",
    "BFloat16": "BF16",
    "Double": "F64",
    "Long": "I64",
    "Int": "I32",
    "Byte": "U8",
    "Bool": "BOOL",
}
# NumPy has no bfloat16, so Paddle stores it as uint16.
_NUMPY_TYPES = {
    "f4": "F32",
    "f2": "F16",
    "u2": "BF16",
    "f8": "F64",
    "i8": "I64",
    "i4": "I32",
    "u1": "U8",
    "b1": "BOOL",
}

Storage = tuple[str, Callable[[], bytes]]


class _NumpyType:
    def __init__(self, code: str, *_: object) -> None:
        if code not in _NUMPY_TYPES:
            raise ConversionError(f"it holds an array of the type '{code}', which is not supported")
        self.name = _NUMPY_TYPES[code]

    def __setstate__(self, state: tuple[object, ...]) -> None:
        if state[1] == ">":
            raise ConversionError("big-endian arrays are not supported")


class _NumpyArray:
    def __init__(self, *_: object) -> None:
        self.array: Array | None = None

    def __setstate__(
        self, state: tuple[int, tuple[int, ...], _NumpyType, bool, bytes | str]
    ) -> None:
        _, shape, dtype, by_columns, stored = state
        data = stored.encode("latin1") if isinstance(stored, str) else stored
        strides = dense_strides(shape[::-1])[::-1] if by_columns else dense_strides(shape)
        self.array = Array(dtype.name, shape, strides, 0, lambda: data)


def _numpy_from_buffer(
    data: bytes, dtype: _NumpyType, shape: tuple[int, ...], order: str
) -> _NumpyArray:
    array = _NumpyArray()
    array.__setstate__((1, shape, dtype, order == "F", bytes(data)))
    return array


def _torch_tensor(
    storage: Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
) -> Array:
    return Array(storage[0], tuple(shape), tuple(strides), offset, storage[1])


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], read_storage: Callable[[str], bytes] | None = None) -> None:
        super().__init__(file, encoding="latin1")
        self.read_storage = read_storage
        self.storage_types: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Each function is made anew, so a file that sets its attributes changes nothing else.
        stand_ins: dict[str, Any] = {
            "collections.OrderedDict": OrderedDict,
            "builtins.tuple": tuple,
            "__builtin__.tuple": tuple,
            "_codecs.encode": lambda text, _: text.encode("latin1"),
            "numpy.dtype": lambda *arguments: _NumpyType(*arguments),
            "numpy.ndarray": None,
            "numpy.core.multiarray._reconstruct": lambda *_: _NumpyArray(),
            "numpy.core.numeric._frombuffer": lambda *arguments: _numpy_from_buffer(*arguments),
            "torch._utils._rebuild_tensor_v2": lambda *arguments: _torch_tensor(*arguments),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            **{f"torch.{kind}Storage": dtype for kind, dtype in _TORCH_STORAGES.items()},
        }
        full_name = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if full_name not in stand_ins:
            raise ConversionError(f"it asks to run {module}.{name}, which plain weights never need")
        return stand_ins[full_name]

    def persistent_load(self, pid: tuple[Any, ...]) -> Storage:
        read, dtype, key = self.read_storage, pid[1], pid[2]
        if read is None or dtype not in SIZES:
            raise ConversionError("it refers to data of an unknown kind")
        self.storage_types[key] = dtype
        return dtype, lambda: read(key)


def _arrays_in(state: Any) -> dict[str, Array]:
    if not isinstance(state, dict):
        raise ConversionError("it does not hold a dictionary of weights")
    if "UnpackBigParamInfor@@" in state:
        raise ConversionError("it splits a tensor into parts; save it again with protocol=4")
    arrays = {}
    for name, stored in state.items():
        value = stored[1] if isinstance(stored, tuple) else stored  # Paddle may add a name.
        value = value.array if isinstance(value, _NumpyArray) else value
        if isinstance(value, Array):
            arrays[name] = value
        elif name != "StructuredToParameterName@@":
            raise ConversionError(f"its entry '{name}' is not a tensor")
    return arrays


def read_paddle(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        return _arrays_in(_Unpickler(file).load())


def _read_old_torch(path: Path) -> dict[str, Array]:
    """Before PyTorch 1.6: three pickles of header, the weights, their storages' keys, and the data."""
    places: dict[str, tuple[int, int]] = {}

    def read(key: str) -> bytes:
        with path.open("rb") as data:
            data.seek(places[key][0])
            return data.read(places[key][1])

    with path.open("rb") as file:
        for _ in range(3):
            _Unpickler(file).load()
        weights = _Unpickler(file, read)
        state = weights.load()
        for key in _Unpickler(file).load():
            size = struct.unpack("<q", file.read(8))[0] * SIZES[weights.storage_types[key]]
            places[key] = (file.tell(), min(size, path.stat().st_size))
            file.seek(size, 1)
    return _arrays_in(state)


def read_torch(path: Path) -> dict[str, Array]:
    with path.open("rb") as start:
        if start.read(2) != b"PK":
            return _read_old_torch(path)
    archive = zipfile.ZipFile(path)
    root = archive.namelist()[0].split("/")[0]
    with archive.open(f"{root}/data.pkl") as file:
        return _arrays_in(_Unpickler(file, lambda key: archive.read(f"{root}/data/{key}")).load())
