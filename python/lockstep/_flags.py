"""Turns a command's keywords into its command line. The program alone judges the values."""

import json
import numbers
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lockstep import _programs
from lockstep._rows import write_rows


class Flags:
    def __init__(self, keywords: dict[str, Any], kinds: Mapping[str, str]) -> None:
        """`keywords` are the locals of a function in commands.py. None leaves a flag unset."""
        keywords = dict(keywords)
        keywords.update(keywords.pop("other"))
        self.given = {
            name.removesuffix("_"): value for name, value in keywords.items() if value is not None
        }
        self._kinds = kinds

    def in_memory(self) -> list[str]:
        """The flags that were given rows in place of a path."""
        return [
            name
            for name, value in self.given.items()
            if self._kinds.get(name) == "rows" and not isinstance(value, str | os.PathLike)
        ]

    def _text(self, name: str, value: Any) -> str:
        if self._kinds.get(name) == "texts" and isinstance(value, str | list | tuple):
            # As a list, so that a backslash is no escape.
            return json.dumps([value] if isinstance(value, str) else list(value))
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist"):  # NumPy's scalars and arrays.
            value = value.tolist()
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, numbers.Real):
            return str(value)
        if isinstance(value, Mapping) and name.endswith("_kwargs"):
            return json.dumps(dict(value))
        if isinstance(value, list | tuple) and self._kinds.get(name, "list") == "list":
            return " ".join(self._text(name, item) for item in value)
        raise TypeError(f"{name} does not take a {type(value).__name__}")

    def run(self, command: str, *more: str) -> str:
        """Returns the command's standard output."""
        with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
            scratch = Path(folder)
            files = {name: write_rows(self.given[name], name, scratch) for name in self.in_memory()}
            line = [
                f"--{name}={self._text(name, value)}"
                for name, value in (self.given | files).items()
            ]
            return _programs.run([command, *line, *more], scratch)
