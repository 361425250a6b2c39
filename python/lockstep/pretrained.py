"""A Hugging Face model and its tokenizer, for a loop of one's own."""

from collections.abc import Mapping, Sequence

from lockstep import _core, _state
from lockstep._programs import StrPath, path_text
from lockstep._tensor import Tensor
from lockstep.distributed import Cut
from lockstep.nn import LoraConfig
from lockstep.nn.layers import Layer
from lockstep.program import Texts, text_pairs


class PretrainedModel(Layer):
    """A model or a PEFT adapter, from a folder or a hub name. It starts in training.

    head: causal_lm, masked_lm, pretraining, classifier, seq2seq, token_classifier or embedding.
        Without it, the one that config.json names.
    labels: a classifier's classes, or one name for a regression.
    tokenizer: a folder, a hub name, a tokenizer.json or "bytes", in place of the model's own.
    lora: adds a new adapter, and freezes all else but a classifier and any new head.
    base: for an adapter, in place of the base that it names.
    """

    _native: _core.PretrainedModel
    _is_own_tree = True

    def __init__(
        self,
        name: StrPath,
        *,
        head: str | None = None,
        labels: Sequence[str] = (),
        tokenizer: StrPath = "",
        lora: LoraConfig | None = None,
        base: StrPath = "",
    ) -> None:
        super().__init__()
        _state.refuse_in_trace("loading a model")
        self._native = _core.PretrainedModel.load(
            path_text(name),
            None if head is None else _state.choose(_core.Head, head, "the head"),
            labels,
            path_text(tokenizer),
            next(self._seeds.models),
            lora._options() if lora else None,
            path_text(base),
        )

    def forward(
        self, inputs: Mapping[str, Tensor] | None = None, /, **more: Tensor
    ) -> dict[str, Tensor]:
        """Takes input_ids and the like, in a dict or as keywords. Gives logits or embeddings."""
        inputs = {**(inputs or {}), **more}
        if "labels" in inputs:
            raise TypeError("a model takes no labels; give them and its logits to cross_entropy()")
        return self._native(inputs)

    def encode(self, texts: Texts, max_length: int) -> dict[str, Tensor]:
        """The inputs for texts or pairs, cut to `max_length` tokens and padded on the right."""
        return self._native.encode(text_pairs(texts), max_length)

    def decode(self, ids: Sequence[int] | Tensor) -> str:
        """Leaves out special tokens."""
        return self._native.decode(ids.tolist() if isinstance(ids, Tensor) else ids)

    def special_id(self, role: str) -> int:
        """The id of the "eos", "mask", "decoder_start" or other such token."""
        return self._native.special_id(role)

    def cuts(self) -> list[Cut]:
        """Where tensor parallelism cuts the parameters."""
        return [Cut(*cut) for cut in self._native.cuts()]

    def save(self, folder: StrPath) -> None:
        """Writes a new folder that Transformers loads, or with an adapter, one that PEFT loads."""
        _state.refuse_in_trace("save()")
        self._native.save(path_text(folder))
