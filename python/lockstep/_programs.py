"""The programs that the wheel carries, and how a command runs in one.

A command has a process of its own. So it gives the program's very bytes, can start ranks, and leaves
this process's signals, threads and memory alone.
"""

import codecs
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from lockstep import errors
from lockstep._loading import ucx_settings

type StrPath = str | os.PathLike[str]

_ROOT = Path(__file__).parent / "_native"
_CLEAR_LINE = "\r\x1b[K"
_NOTEBOOK_COLUMNS = 100


def path_text(path: StrPath) -> str:
    text = os.fspath(path)
    if "\0" in text:
        raise errors.InvalidArgumentError(f"the path {text!r} has a null character")
    return text


def _become(program: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    path = str(_ROOT / "bin" / program)
    os.execv(path, [path, *sys.argv[1:]])


def run_lockstep() -> NoReturn:
    os.environ.update(ucx_settings())
    _become("lockstep")


def run_mpirun() -> NoReturn:
    os.environ.update(dict.fromkeys(("OPAL_PREFIX", "PRTE_PREFIX", "PMIX_PREFIX"), str(_ROOT)))
    _become("mpirun")


def _columns() -> int | None:
    """The width of sys.stderr, if it can redraw a line."""
    if type(sys.stderr).__module__.startswith("ipykernel."):
        return _NOTEBOOK_COLUMNS
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or _NOTEBOOK_COLUMNS
    except (AttributeError, OSError, ValueError):
        return None


class _Relay:
    """Copies the program's progress to sys.stderr, which a notebook shows and a descriptor is not."""

    def __init__(self, hidden: str) -> None:
        self._hidden = hidden
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._line_length = 0
        self.last_words = ""

    def show(self, piece: bytes) -> None:
        shown = ""
        text = self._decoder.decode(piece).replace(self._hidden, "")
        for index, part in enumerate(text.split(_CLEAR_LINE)):
            if index > 0 and self._line_length > 0:  # A notebook ignores the escape.
                shown += f"\r{' ' * self._line_length}\r"
                self._line_length = 0
            _, newline, rest = part.rpartition("\n")
            self._line_length = len(rest) + (0 if newline else self._line_length)
            shown += part
        self.last_words = (self.last_words + text.replace(_CLEAR_LINE, "\n"))[-2000:]
        if sys.stderr is not None:
            sys.stderr.write(shown)
            sys.stderr.flush()


def _follow(process: subprocess.Popen[bytes], relay: _Relay) -> bool:
    """Waits for its end, and passes on each Ctrl-C. Returns whether there was one."""
    assert process.stderr is not None
    interrupted = False
    while True:
        try:
            while piece := os.read(process.stderr.fileno(), 1 << 16):
                relay.show(piece)
            process.wait()
            return interrupted
        except KeyboardInterrupt:
            interrupted = True
            process.send_signal(signal.SIGINT)
        except BaseException:
            process.terminate()  # A run still saves its checkpoint.
            process.communicate()
            raise


def run(arguments: Sequence[str], scratch: Path) -> str:
    """Returns the command's standard output, or raises its failure. Messages omit `scratch`."""
    error_file = scratch / "error"
    environment = {**os.environ, **ucx_settings(), "LOCKSTEP_ERROR_FILE": str(error_file)}
    if columns := _columns():
        environment["LOCKSTEP_TERMINAL_COLUMNS"] = str(columns)
    hidden = f"{scratch}/"
    relay = _Relay(hidden)
    with tempfile.TemporaryFile() as output:
        # In a group of its own, or it would hear each Ctrl-C twice, and end without saving.
        with subprocess.Popen(
            [_ROOT / "bin/lockstep", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            env=environment,
            process_group=0,
        ) as process:
            interrupted = _follow(process, relay)
        output.seek(0)
        printed = output.read().decode(errors="replace")
    status = process.returncode
    # A message's further lines are indented. All but the last are of attempts that were repeated.
    text = error_file.read_text("utf-8", "replace") if error_file.exists() else ""
    *earlier, (code, message) = re.findall(r"(\d+) (.*(?:\n  .*)*)", text) or [("", "")]
    for _, repeated in earlier:
        relay.show(f"lockstep: {repeated}\n".encode())
    message = message.replace(hidden, "")
    if interrupted:
        raise errors.Interrupted(message or f"`{arguments[0]}` was stopped")
    if status == 0:
        return printed
    if code:
        raise errors._from_code(int(code), message)
    end = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    last_line = relay.last_words.rstrip().rpartition("\n")[2]
    raise errors.InternalError(f"`lockstep {arguments[0]}` {end}. Its last line was: {last_line}")
