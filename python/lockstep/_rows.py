"""Writes rows that are in memory to a file, for the program to read as it reads any other."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lockstep.errors import InvalidArgumentError

# Dicts, a pandas.DataFrame or a datasets.Dataset, each of which is iterable.
type Rows = Iterable[Any]


def _is_a(value: object, package: str, name: str) -> bool:
    """Imports nothing: a value cannot be of a package that is not loaded."""
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def _plain(value: Any) -> Any:
    """In JSON's types. What pandas counts as missing is null."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        if math.isinf(value):
            raise ValueError(f"{value} is not a finite number")
        return None if math.isnan(value) else value
    if isinstance(value, Mapping):
        return {str(name): _plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    raise ValueError(f"a value of the type {type(value).__name__} is no text, number or list")


def _records(frame: Any, flag: str) -> Rows:
    names = [str(name) for name in frame.columns]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InvalidArgumentError(f"{flag}: two columns are named '{min(repeated)}'")
    return (dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None))


def write_rows(rows: Any, flag: str, folder: Path) -> Path:
    """The file has the flag's name, and in JSON Lines a row's number is its line's."""
    if _is_a(rows, "datasets", "Dataset"):
        # Parquet keeps the names of a ClassLabel.
        path = folder / f"{flag}.parquet"
        rows.to_parquet(path)
        return path
    if _is_a(rows, "pandas", "DataFrame"):
        rows = _records(rows, flag)
    if isinstance(rows, Mapping | bytes) or not isinstance(rows, Iterable):
        raise TypeError(
            f"{flag} takes a path, a list of dicts, a DataFrame or one Dataset, "
            f"not a {type(rows).__name__}"
        )
    path = folder / f"{flag}.jsonl"
    with path.open("w", encoding="ascii") as file:
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise TypeError(f"{flag}: row {number} is a {type(row).__name__}, not a dict")
            try:
                print(json.dumps(_plain(row)), file=file)
            except ValueError as error:
                raise InvalidArgumentError(f"{flag}: row {number}: {error}") from None
    return path
