"""The texts that Transformers generates from the tiny models under many settings."""

import collections
import json

import torch
import transformers as hf

PROMPT = "hello"


def settings_for(plain, letters):
    """They end on letters that the model likes, so that searches finish at different lengths."""
    liked = [letter for letter, _ in collections.Counter(plain).most_common()]
    end = {"eos_token_id": [1, letters.token_to_id(liked[-1])]}
    return [
        {"repetition_penalty": 1.7},
        {"repetition_penalty": 0.6},
        {"no_repeat_ngram_size": 2},
        {"stop_strings": ["zzz", plain[3:5]]},
        {"stop_strings": PROMPT[-1] + plain[0]},
        {"min_new_tokens": 9, "eos_token_id": letters.token_to_id(plain[1])},
        {"min_length": 9, "eos_token_id": letters.token_to_id(plain[1])},
        {"max_length": 11, "max_new_tokens": None},
        {"num_beams": 3},
        {"num_beams": 3, **end},
        {"num_beams": 4, "length_penalty": 0.3, **end},
        {"num_beams": 4, "length_penalty": 2.0, **end},
        {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, **end},
        {"num_beams": 2, "repetition_penalty": 1.5, "no_repeat_ngram_size": 3},
        {"num_beams": 3, "stop_strings": [plain[2:4]], "length_penalty": 0.5},
        {"num_beams": 40, "min_new_tokens": 4, **end},
    ]


def text_of(model, letters, settings):
    prompt = torch.tensor([letters.encode(PROMPT).ids])
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=letters)
    config = hf.GenerationConfig(**settings)
    ids = model.generate(prompt, config, attention_mask=prompt * 0 + 1, tokenizer=tokenizer)[0]
    new = ids[1 if model.config.is_encoder_decoder else prompt.shape[1] :].tolist()
    ends = torch.tensor(settings["eos_token_id"]).flatten().tolist()
    return letters.decode(new[:-1] if new[-1] in ends else new)


def write(path, models, letters):
    lines = []
    for name in ("gpt2", "llama", "mistral", "t5_v1_1"):
        kind = hf.AutoModelForSeq2SeqLM if name.startswith("t5") else hf.AutoModelForCausalLM
        model = kind.from_pretrained(models / name)
        base = {"max_new_tokens": 14, "eos_token_id": 1}
        if model.config.is_encoder_decoder:
            base["decoder_start_token_id"] = 9  # After its own, it writes nothing.
        for own in settings_for(text_of(model, letters, base), letters):
            settings = {**base, **own}
            text = text_of(model, letters, settings)
            lines.append(json.dumps({"model": name, "settings": settings, "text": text}) + "\n")
    path.write_text("".join(lines))
