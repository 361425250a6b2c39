"""Writes lockstep/commands.py and its stub: a function for each command, with a keyword for each flag.

    make_commands.py PROGRAM FLAG_TYPES MODULE STUB

All of it comes from the flag table: a command's flags and their help through `--help`, and their
types through flag_types.cc.
"""

import inspect
import keyword
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# The function, the command, and the type of the result. lockstep/_results.py makes each result.
FUNCTIONS = [
    ("train", "train", "TrainResult"),
    ("evaluate", "eval", "dict[str, Any]"),
    ("predict", "predict", "list[dict[str, Any]]"),
    ("generate", "generate", "str"),
    ("plan", "plan", "dict[str, Any]"),
    ("export", "export", "Path"),
    ("compile_program", "compile", "Path"),
]
NO_KEYWORD = {"json"}  # Results are never text.

HEADER = '''"""The commands of the `lockstep` program as functions. Generated from the flag table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from lockstep import _results
from lockstep._flags import Flags
from lockstep._programs import StrPath
from lockstep._results import TrainResult
from lockstep._rows import Rows
'''


@dataclass
class Flag:
    kind: str
    choices: list[str]
    aliases: list[str]

    def annotation(self, name: str) -> str:
        if self.choices:
            return f"Literal[{', '.join(map(repr, self.choices))}]"
        if name.endswith("_kwargs"):
            return "str | Mapping[str, Any]"
        if name == "resume_from_checkpoint":
            return "StrPath | bool"
        if self.kind == "texts":
            return "str | Sequence[str]"
        other = {"rows": "StrPath | Rows", "list": "str | Sequence[str]", "str": "StrPath"}
        return other.get(self.kind, self.kind)


def read_table(flag_types: str) -> dict[str, Flag]:
    table = {}
    for line in subprocess.check_output([flag_types], text=True).splitlines():
        name, kind, choices, aliases = line.split("\t")
        spellings = [choice.partition("=")[0] for choice in choices.split()]
        table[name] = Flag(kind, spellings, aliases.split())
    return table


def keyword_for(name: str) -> str:
    return name + "_" if keyword.iskeyword(name) else name


def read_help(program: str, command: str) -> tuple[list[str], str]:
    """The command's flags, and the part of its help that lists them, in Python's spelling."""
    text = subprocess.check_output([program, command, "--help"], text=True)
    body = text[text.index("\n") : text.rindex("\nFlags may also")]
    body = re.sub(rf"(?m)^  --({'|'.join(NO_KEYWORD)}) .*\n", "", body)
    names = re.findall(r"(?m)^  --(\w+)", body)
    body = re.sub(r"(?m)^\n.*:\n(?=\n|\Z)", "", body)  # A heading that has no flag left.
    body = re.sub(r"(?m)^  --(\w+) +", lambda found: f"  {keyword_for(found[1]):30} ", body)
    return names, re.sub(r"--(\w+)", r"\1", body)


def summary_of(function: str) -> str:
    results = Path(__file__).parents[1] / "lockstep/_results.py"
    found = re.search(rf'(?s)\ndef {function}\(.*?"""(.*?)"""', results.read_text())
    assert found, f"{results} has no {function}"
    return inspect.cleandoc(found[1])


def main(program: str, flag_types: str, module_path: str, stub_path: str) -> None:
    table = read_table(flag_types)
    kinds = {name: flag.kind for own, flag in table.items() for name in [own, *flag.aliases]}
    module = f"{HEADER}\n_KINDS = {kinds!r}\n"
    stub = HEADER

    def parameter(name: str, own: str) -> str:
        return f"    {keyword_for(name)}: {table[own].annotation(own)} | None = None,\n"

    for function, command, result in FUNCTIONS:
        names, flag_help = read_help(program, command)
        start = f"\n\ndef {function}(\n    *,\n" + "".join(parameter(name, name) for name in names)
        end = f") -> {result}:\n    {summary_of(function) + '\n' + flag_help!r}\n"
        # The program judges any other keyword, as it may be a flag of another trainer.
        module += f"{start}    **other: object,\n{end}"
        module += f"    return _results.{function}(Flags(locals(), _KINDS))\n"
        aliases = [parameter(alias, name) for name in names for alias in table[name].aliases]
        stub += start + "".join(aliases) + end
    Path(module_path).write_text(module)
    Path(stub_path).write_text(stub)


if __name__ == "__main__":
    main(*sys.argv[1:])
