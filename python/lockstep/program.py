"""Serves a stored program. It needs no model code."""

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lockstep import _core, _state
from lockstep._dims import DType
from lockstep._programs import StrPath, path_text
from lockstep._tensor import Tensor
from lockstep.errors import FailedPreconditionError

type Texts = Iterable[str | tuple[str, str]]


def text_pairs(texts: Texts) -> list[tuple[str, str | None]]:
    if isinstance(texts, str):
        raise TypeError("give a list of texts, not one text")
    if isinstance(texts, Mapping) or hasattr(texts, "columns") or hasattr(texts, "column_names"):
        raise TypeError('give the texts, as in frame["text"], and not a table of them')
    pairs = [(text, None) if isinstance(text, str) else text for text in texts]
    for number, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], str):
            raise TypeError(f"text {number} is neither a string nor a pair: {pair!r:.60}")
    return list(pairs)


class _Calls:
    """The calls that run without the GIL.

    A thread that asks for it back while the interpreter ends is killed in the middle of C++ code,
    which aborts the process. So the end waits for daemon threads to leave their calls.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: set[object] = set()
        self._ending = False
        atexit.register(self._end)

    def _end(self) -> None:
        with self._changed:
            self._ending = True
            # One may have been interrupted as it left, or be a thread of the parent of a fork.
            alive = set(threading.enumerate()) - {threading.current_thread()}
            self._changed.wait_for(lambda: not self._running & alive)

    def check(self) -> None:
        if self._ending and threading.current_thread().daemon:
            raise SystemExit  # It ends only this thread.

    @contextlib.contextmanager
    def one(self) -> Iterator[None]:
        _state.refuse_in_trace("a Program")
        thread = threading.current_thread()
        if thread in self._running:
            raise FailedPreconditionError("a Program cannot be called from on_text")
        try:
            with self._changed:
                self.check()
                self._running.add(thread)
            yield
        finally:
            with self._changed:
                self._running.discard(thread)
                self._changed.notify_all()


_calls = _Calls()


def _set(struct: object, **fields: object) -> None:
    for name, value in fields.items():
        if value is not None:
            try:
                setattr(struct, name, value)
            except TypeError:
                raise TypeError(f"{name} cannot be {value!r}") from None


class Prediction(NamedTuple):
    label: str  # Empty for a score, and if a text may have several classes.
    logits: list[float]


class Program:
    """A folder that compile_program(for_="inference") or a compiled function's save() wrote.

    Any number of threads may call it at once, and each call releases the GIL.
    """

    def __init__(
        self,
        folder: StrPath,
        *,
        max_batch: int | None = None,
        max_requests: int | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        """The keywords limit the requests to generate(), as ServingLimits does in C++."""
        limits = _core.ServingLimits()
        _set(limits, max_batch=max_batch, max_requests=max_requests, cache_bytes=cache_bytes)
        with _calls.one():
            self._native = _core.Program.load(path_text(folder), limits)

    @property
    def inputs(self) -> dict[str, tuple[DType, tuple[Any, ...]]]:
        """The dtype and shape of each."""
        return {
            name: (DType(dtype), tuple(shape))
            for name, (dtype, shape) in self._native.inputs().items()
        }

    def __call__(
        self, inputs: Mapping[str, Tensor] | None = None, /, **more: Tensor
    ) -> dict[str, Tensor]:
        """The model's forward pass, or the saved function."""
        with _calls.one():
            return self._native({**(inputs or {}), **more})

    def state(self) -> dict[str, Tensor]:
        """The weights and other state of a saved training step."""
        return self._native.state()

    def classify(self, texts: Texts) -> list[Prediction]:
        """For a classifier or a regression, on one batch of texts or pairs."""
        pairs = text_pairs(texts)
        with _calls.one():
            return [Prediction(one.label, one.logits) for one in self._native.classify(pairs)]

    def generate(
        self,
        prompt: str,
        *,
        on_text: Callable[[str], object] | None = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        seed: int | None = None,
        min_new_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        repetition_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
        num_beams: int | None = None,
        length_penalty: float | None = None,
        early_stopping: bool | None = None,
        use_generation_config: bool = False,
    ) -> str:
        """The text that continues or answers `prompt`. Calls from several threads share a batch.

        `on_text` gets each piece as it comes, and may return False to end the text there. The
        other keywords are the fields of GenerateOptions in C++. None leaves the default, or with
        `use_generation_config`, what the model's generation_config.json says.
        """
        fields = {**locals(), "stop": [stop] if isinstance(stop, str) else stop}
        for name in ("self", "prompt", "on_text", "use_generation_config"):
            del fields[name]

        def on_token(_: int, piece: str) -> bool:  # Any Python code also lets Ctrl-C through.
            _calls.check()
            return on_text is None or not piece or on_text(piece) is not False

        options = _core.GenerateOptions()
        if use_generation_config:
            options = self._native.configured_options()
            if temperature == 0:
                _set(options, top_k=0, top_p=1.0, min_p=0.0)
            if num_beams == 1:
                _set(options, length_penalty=1.0, early_stopping=False)
        _set(options, **fields)
        options.set_on_token(on_token)
        with _calls.one():
            return self._native.generate(prompt, options)
