"""Small tokenizers, trained here, with the ids that the `tokenizers` library gives."""

import io
import json
import tempfile

import sentencepiece as spm
import tokenizers as tk
from sentencepiece import sentencepiece_model_pb2
from texts import HARD_TEXTS
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

CORPUS = [
    "Hello there, the model trains in lockstep and the weights never change.",
    "It's the same bits; isn't it? We'll see what they've said in 2026 and 1234.",
    "  Runs   of spaces,\ttabs and\n\nnew lines, a caf\u00e9 and \u4f60\u597d.",
] * 3
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level(pre_tokenizer, **options):
    tokenizer = tk.Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=350,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<|endoftext|>"],
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def gpt2():
    return byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False))


def digits():
    stages = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=True)]
    tokenizer = byte_level(pre_tokenizers.Sequence(stages))
    tokenizer.add_tokens([tk.AddedToken("[SEP]", lstrip=True, rstrip=True)])
    tokenizer.add_tokens([tk.AddedToken("and", single_word=True)])
    return tokenizer


def llama3():
    stages = [
        pre_tokenizers.Split(tk.Regex(LLAMA3_WORDS), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    return byte_level(pre_tokenizers.Sequence(stages), ignore_merges=True)


def tekken():
    """As Mistral's later models have it: words are cut where the case changes."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    lead = r"[^\r\n\p{L}\p{N}]?"
    rest = r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    words = f"{lead}{upper}*{lower}+|{lead}{upper}+{lower}*|{rest}"
    stages = [
        pre_tokenizers.Split(tk.Regex(words), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    return byte_level(pre_tokenizers.Sequence(stages), ignore_merges=True)


def llama2(legacy):
    tokenizer = tk.Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    fixed = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=376, special_tokens=fixed))
    described = json.loads(tokenizer.to_str())
    described["added_tokens"] = described["added_tokens"][:3]
    tokenizer = tk.Tokenizer.from_str(json.dumps(described))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    if legacy:
        tokenizer.pre_tokenizer = None
        stages = [normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]
        tokenizer.normalizer = normalizers.Sequence(stages)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", 1)]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("\u2581", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    return tokenizer


def wordpiece():
    tokenizer = tk.Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    trainer = trainers.WordPieceTrainer(vocab_size=260, special_tokens=special)
    tokenizer.train_from_iterator(CORPUS + HARD_TEXTS[2:9], trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def sentencepiece_model(**options):
    model = io.BytesIO()
    spm.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def t5_model():
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("FB01\t66 69\n65 301\tE9\nA0\t20\n9\t20\nA\t20\nD\t20\nFF21\t61\n1\t\n")
        rules.flush()
        model = sentencepiece_model(
            vocab_size=80,
            normalization_rule_tsv=rules.name,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
        )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model)
    proto.normalizer_spec.ClearField("normalization_rule_tsv")
    return proto


def unigram():
    proto = t5_model()
    tokenizer = tk.Tokenizer(models.Unigram([(p.piece, p.score) for p in proto.pieces], unk_id=2))
    tokenizer.normalizer = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    stages = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(stages)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    return tokenizer


def write_sentencepiece(folder):
    """Folders with only a SentencePiece model, against that library."""
    options = {
        "vocab_size": 340,
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
    }
    llama = sentencepiece_model(**options)
    # As ERNIE 4.5's: no space goes before a text, and some pieces are never split.
    ernie = sentencepiece_model(**options, add_dummy_prefix=False, user_defined_symbols="2,CAF")
    for name, file, model, before, after in [
        ("spiece_t5", "spiece.model", t5_model().SerializeToString(), [], [1]),
        ("spiece_llama", "tokenizer.model", llama, [1], []),
        ("spiece_ernie", "tokenizer.model", ernie, [1], []),
    ]:
        (folder / name).mkdir(parents=True)
        (folder / name / file).write_bytes(model)
        processor = spm.SentencePieceProcessor(model_proto=model)
        cases = [
            {"text": text, "ids": before + processor.encode(text) + after}
            for text in HARD_TEXTS
            if "<" not in text
        ]
        if name == "spiece_t5":
            cases.append({"text": "<extra_id_0>", "ids": [len(processor) + 99, 1], "decoded": ""})
        else:
            cases[2]["decoded"] = cases[2]["text"]
        (folder / name / "cases.json").write_text(json.dumps(cases) + "\n")


TOKENIZERS = {
    "unigram": unigram,
    "gpt2": gpt2,
    "digits": digits,
    "llama3": llama3,
    "tekken": tekken,
    "llama2": lambda: llama2(legacy=False),
    "llama2_legacy": lambda: llama2(legacy=True),
    "wordpiece": wordpiece,
}


def write(folder):
    write_sentencepiece(folder)
    for name, make in TOKENIZERS.items():
        tokenizer = make()
        (folder / name).mkdir(parents=True)
        tokenizer.save(str(folder / name / "tokenizer.json"), pretty=False)
        cases = []
        for text in HARD_TEXTS:
            ids = tokenizer.encode(text).ids
            cases.append({"text": text, "ids": ids, "decoded": tokenizer.decode(ids)})
        for length in range(5, 14):
            tokenizer.enable_truncation(length)
            pair = ["the model trains", "a b c"][:: 1 if length % 3 else -1]
            encoding = tokenizer.encode(*pair)
            cases.append(
                {
                    "text": pair[0],
                    "pair": pair[1],
                    "length": length,
                    "ids": encoding.ids,
                    "types": encoding.type_ids,
                }
            )
        (folder / name / "cases.json").write_text(json.dumps(cases) + "\n")


def letters():
    """One token for each of the 37 ids of the reference models."""
    tokens = ["<pad>", "</s>", *"abcdefghijklmnopqrstuvwxyz012345678"]
    tokenizer = tk.Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.add_special_tokens(tokens[:2])
    tokenizer.decoder = decoders.Fuse()
    return tokenizer
