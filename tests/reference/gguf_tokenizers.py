"""A tokenizer of each kind that GGUF holds, trained on the manual, for compare_gguf.py."""

import json
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import sentencepiece as spm
import tokenizers as tk
from texts import HARD_TEXTS
from tokenizer_references import LLAMA3_WORDS, tekken
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

SIZE = 3000
MANUAL = [page.read_text() for page in sorted((Path(__file__).parents[2] / "docs").glob("*.md"))]
LINES = [line for page in MANUAL for line in page.splitlines(keepends=True)]
CORPUS = LINES[::2] + HARD_TEXTS[2:13] * 20
TEXTS = HARD_TEXTS + [page[:3000] for page in MANUAL] + ["<s>a</s><s> b<think>c <think> d  <think>"]

TURNS = "{% for m in messages %}{{ unk_token + m.role }}: {{ m.content + eos_token }}{% endfor %}"
MARKED_TURNS = TURNS.replace(
    "{{ m.content + eos_token }}", "{% generation %}{{ m.content + eos_token }}{% endgeneration %}"
)


@dataclass
class Kind:
    stages: tk.Tokenizer | dict  # Or else the options of a lone SentencePiece model.
    config: dict
    # What docs/gguf.md says to do with a plain prompt, or None if that would be tokenized otherwise.
    prompt: object = lambda text: text


def trained(pre_tokenizer, fixed=(), alphabet=(), **options):
    """Its merges cross words, so that any other way to cut a text gives other ids."""
    tokenizer = tk.Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    special = ["<unk>", "<s>", "</s>", *fixed]
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE,
        special_tokens=special,
        initial_alphabet=list(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    described = json.loads(tokenizer.to_str())
    del described["added_tokens"][3:]
    tokenizer = tk.Tokenizer.from_str(json.dumps(described))
    tokenizer.add_tokens([tk.AddedToken("<think>", normalized=False)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def byte_level(cut=None, use_regex=False, normalizer=None, **options):
    whole = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer = trained(whole, alphabet=whole.alphabet(), **options)
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([cut, last]) if cut else last
    tokenizer.normalizer = normalizer
    return tokenizer


def pieces(pre_tokenizer=None, normalizer=None):
    whole = pre_tokenizers.Metaspace(split=False)
    tokenizer = trained(whole, [f"<0x{byte:02X}>" for byte in range(256)], byte_fallback=True)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.normalizer = normalizer
    return tokenizer


def kinds():
    def words(pattern):
        return pre_tokenizers.Split(tk.Regex(pattern), "isolated")

    def metaspace(scheme):
        return pieces(pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False))

    def is_plain(text):
        return not text.startswith(" ") and "s>" not in text and "<unk>" not in text

    def without_marks(text):
        return None if any(unicodedata.category(c).startswith("M") for c in text) else text

    mark = normalizers.Replace(" ", "\u2581")
    gemma = pieces(pre_tokenizers.Split(" ", "merged_with_previous"), mark)
    gemma.add_tokens([tk.AddedToken(run, normalized=False) for run in ("\u2581\u2581", "\n\n")])
    nfc = normalizers.NFC()
    chat = {"chat_template": "{{ bos_token }}" + TURNS}
    return {
        "gpt-2": Kind(
            byte_level(use_regex=True), {"chat_template": "{{ bos_token }}" + MARKED_TURNS}
        ),
        "smollm": Kind(
            byte_level(pre_tokenizers.Digits(True), use_regex=True),
            {"chat_template": TURNS},
            lambda text: "<s>" + text,
        ),
        "llama-bpe": Kind(byte_level(words(LLAMA3_WORDS), ignore_merges=True), chat),
        "dbrx": Kind(byte_level(words(LLAMA3_WORDS)), chat),
        "qwen2": Kind(
            byte_level(words(LLAMA3_WORDS.replace("{1,3}", "")), normalizer=nfc),
            chat,
            nfc.normalize_str,
        ),
        "tekken": Kind(
            byte_level(tekken().pre_tokenizer[0], ignore_merges=True), chat, without_marks
        ),
        "Prepend": Kind(
            pieces(None, normalizers.Sequence([normalizers.Prepend("\u2581"), mark])), chat
        ),
        "Metaspace": Kind(metaspace("first"), {}, lambda text: text if is_plain(text) else None),
        "Metaspace with a template": Kind(
            metaspace("first"),
            chat,
            lambda text: " " + text if text and not text.startswith((" ", "<s>")) else text,
        ),
        "Gemma's": Kind(gemma, chat),
        "tokenizer.model": Kind({}, chat),
        "ERNIE's": Kind({"add_dummy_prefix": False, "user_defined_symbols": "2,<think>"}, chat),
    }


def save(kind, folder):
    folder.mkdir()
    config = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", **kind.config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if isinstance(kind.stages, tk.Tokenizer):
        kind.stages.save(str(folder / "tokenizer.json"))
        return
    spm.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_prefix=folder / "tokenizer",
        vocab_size=SIZE,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **kind.stages,
    )
