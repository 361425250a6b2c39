"""Small random models, and what PyTorch makes of them in ten steps."""

import json
import random
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import save_file

STEPS = 10
VOCABULARY = 37
BATCH = 4


@dataclass
class Case:
    model: type
    config: hf.PretrainedConfig
    task: str
    flags: dict = field(default_factory=dict)
    class_weights: list | None = None


def gpt2_config(**changes):
    sizes = {"vocab_size": VOCABULARY, "n_positions": 24, "n_embd": 12, "n_head": 2, "n_layer": 2}
    rates = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
    return hf.GPT2Config(bos_token_id=1, eos_token_id=1, **sizes, **rates, **changes)


def encoder_config(kind, **changes):
    return kind(
        vocab_size=VOCABULARY,
        hidden_size=12,
        num_attention_heads=2,
        intermediate_size=10,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        **{"num_hidden_layers": 1, "max_position_embeddings": 24, **changes},
    )


def distilbert_config(**changes):
    sizes = {"dim": 12, "n_heads": 2, "hidden_dim": 10, "n_layers": 1}
    rates = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    return hf.DistilBertConfig(
        vocab_size=VOCABULARY, max_position_embeddings=24, **sizes, **rates, **changes
    )


def modernbert_config(**changes):
    """Its second block sees three tokens to each side."""
    sizes = {"hidden_size": 12, "num_attention_heads": 2, "intermediate_size": 10}
    tokens = {f"{role}_token_id": 1 for role in ("bos", "eos", "cls", "sep")}
    bases = {"full_attention": 50.0, "sliding_attention": 7.0}
    return hf.ModernBertConfig(
        vocab_size=VOCABULARY,
        pad_token_id=0,
        num_hidden_layers=2,
        max_position_embeddings=24,
        local_attention=6,
        rope_parameters={
            kind: {"rope_type": "default", "rope_theta": base} for kind, base in bases.items()
        },
        **sizes | tokens | changes,
    )


def t5_config(**changes):
    sizes = {"d_model": 8, "d_kv": 3, "num_heads": 2, "d_ff": 10, "num_layers": 2}
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
    return hf.T5Config(
        vocab_size=VOCABULARY,
        dropout_rate=0,
        decoder_start_token_id=0,
        **sizes,
        **buckets,
        **changes,
    )


def llama(rope, **changes):
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 6,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "num_hidden_layers": 1,
        "max_position_embeddings": 32,
    }
    config = hf.LlamaConfig(
        vocab_size=VOCABULARY,
        eos_token_id=1,
        rope_parameters={"rope_theta": 50.0, **rope},
        **{**sizes, **changes},
    )
    return Case(hf.LlamaForCausalLM, config, "causal_lm")


def like_llama(model, **changes):
    """Rows and generated texts are longer than any of the windows."""
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 6,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
        "max_position_embeddings": 32,
        "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
    }
    tokens = {"vocab_size": VOCABULARY, "eos_token_id": 1, "bos_token_id": 7}
    return Case(model, model.config_class(**tokens | sizes | changes), "causal_lm")


def with_experts(model, **changes):
    """A token takes two experts. PyTorch's grouped products need widths in multiples of 4."""
    case = like_llama(model, **{"num_experts_per_tok": 2, "intermediate_size": 4} | changes)
    if case.config.output_router_logits:
        case.flags = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    return case


FINE = {"num_experts": 5, "moe_intermediate_size": 4}
BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 0.5}
EXTENDED = {"factor": 2.0, "original_max_position_embeddings": 16}

TAGS = {"id2label": dict(enumerate(["O", "B-X", "I-X", "B-Y", "I-Y"]))}
SEVERAL = {"problem_type": "multi_label_classification"}

CASES = {
    "roberta_masked_lm": Case(hf.RobertaForMaskedLM, encoder_config(hf.RobertaConfig), "masked_lm"),
    "roberta_reranking": Case(
        hf.RobertaForSequenceClassification,
        encoder_config(hf.RobertaConfig, num_labels=1, **SEVERAL),
        "reranking",
    ),
    "xlm_roberta_classification": Case(
        hf.XLMRobertaForSequenceClassification,
        encoder_config(hf.XLMRobertaConfig, num_labels=3),
        "classification",
        {
            "lr_scheduler_type": "warmup_stable_decay",
            "lr_scheduler_kwargs": '{"num_decay_steps":4,"min_lr_ratio":0.1}',
        },
        class_weights=[1, 4, 0.5],
    ),
    "distilbert_tagging": Case(
        hf.DistilBertForTokenClassification, distilbert_config(**TAGS), "token_classification"
    ),
    "distilbert_multi_label": Case(
        hf.DistilBertForSequenceClassification,
        distilbert_config(num_labels=4, **SEVERAL),
        "classification",
    ),
    "modernbert_masked_lm": Case(hf.ModernBertForMaskedLM, modernbert_config(), "masked_lm"),
    "modernbert_classification": Case(
        hf.ModernBertForSequenceClassification,
        modernbert_config(num_labels=3, classifier_pooling="mean"),
        "classification",
    ),
    "bert_tagging_smoothed": Case(
        hf.BertForTokenClassification,
        encoder_config(hf.BertConfig, **TAGS),
        "token_classification",
        {"label_smoothing_factor": 0.2},
    ),
    "gpt2_regression": Case(
        hf.GPT2ForSequenceClassification, gpt2_config(num_labels=1, pad_token_id=0), "regression"
    ),
    "qwen3_classification": Case(
        hf.Qwen3ForSequenceClassification,
        like_llama(hf.Qwen3ForCausalLM, head_dim=4, num_labels=3, pad_token_id=0).config,
        "classification",
    ),
    "ernie_pretraining": Case(
        hf.ErnieForPreTraining,
        encoder_config(hf.ErnieConfig, use_task_id=True, num_hidden_layers=2),
        "ernie_pretrain",
    ),
    # As ERNIE 1.0.
    "ernie_regression": Case(
        hf.ErnieForSequenceClassification,
        encoder_config(hf.ErnieConfig, hidden_act="relu", layer_norm_eps=1e-2, num_labels=1),
        "regression",
    ),
    "bert_masked_lm": Case(
        hf.BertForMaskedLM, encoder_config(hf.BertConfig, pad_token_id=5), "masked_lm"
    ),
    "bert_classification": Case(
        hf.BertForSequenceClassification,
        encoder_config(hf.BertConfig, num_labels=3),
        "classification",
    ),
    "t5": Case(hf.T5ForConditionalGeneration, t5_config(), "seq2seq"),
    "t5_v1_1": Case(
        hf.T5ForConditionalGeneration,
        t5_config(feed_forward_proj="gated-gelu", tie_word_embeddings=False, num_decoder_layers=1),
        "seq2seq",
    ),
    "llama": llama({"rope_type": "default"}, num_hidden_layers=2, pad_token_id=5),
    "llama_linear": llama({"rope_type": "linear", "factor": 2.0}, tie_word_embeddings=True),
    "llama_yarn": llama({"rope_type": "yarn", **EXTENDED}, attention_bias=True, mlp_bias=True),
    "llama_3": llama(
        {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 2.0, **EXTENDED}
    ),
    "qwen2": like_llama(
        hf.Qwen2ForCausalLM,
        hidden_size=16,
        use_sliding_window=True,
        sliding_window=5,
        max_window_layers=1,
        tie_word_embeddings=True,
    ),
    "qwen3": like_llama(hf.Qwen3ForCausalLM, hidden_size=10, head_dim=4),
    "mistral": like_llama(hf.MistralForCausalLM, head_dim=4, sliding_window=4),
    "gemma3_text": like_llama(
        hf.Gemma3ForCausalLM,
        num_key_value_heads=1,
        head_dim=6,
        query_pre_attn_scalar=9,
        sliding_window=4,
        sliding_window_pattern=2,
        final_logit_softcapping=3.0,
        rope_parameters={
            "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 7.0},
        },
    ),
    "ernie4_5": like_llama(hf.Ernie4_5ForCausalLM, head_dim=6, use_bias=True),
    "mixtral": with_experts(
        hf.MixtralForCausalLM, head_dim=4, num_local_experts=5, sliding_window=4
    ),
    "qwen3_moe": with_experts(
        hf.Qwen3MoeForCausalLM,
        head_dim=4,
        num_hidden_layers=3,
        mlp_only_layers=[1],
        use_sliding_window=True,
        sliding_window=5,
        **FINE,
    ),
    "qwen3_moe_balanced": with_experts(
        hf.Qwen3MoeForCausalLM, head_dim=4, norm_topk_prob=True, **FINE | BALANCED
    ),
    "ernie4_5_moe": with_experts(
        hf.Ernie4_5_MoeForCausalLM, num_hidden_layers=3, use_bias=True, **FINE
    ),
    "ernie4_5_moe_balanced": with_experts(
        hf.Ernie4_5_MoeForCausalLM,
        moe_layer_start_index=0,
        moe_num_shared_experts=0,
        **FINE | BALANCED,
    ),
    "granitemoe": with_experts(
        hf.GraniteMoeForCausalLM,
        num_local_experts=5,
        embedding_multiplier=0.9,
        attention_multiplier=1.6,
        residual_multiplier=1.4,
        logits_scaling=1.3,
    ),
    "gpt2": Case(hf.GPT2LMHeadModel, gpt2_config(), "causal_lm"),
    "gpt2_untied_sgd": Case(
        hf.GPT2LMHeadModel,
        gpt2_config(tie_word_embeddings=False, scale_attn_by_inverse_layer_idx=True, n_inner=10),
        "causal_lm",
        {
            "optim": "sgd",
            "learning_rate": 0.05,
            "lr_scheduler_type": "cosine",
            "per_device_train_batch_size": 2,
            "gradient_accumulation_steps": 2,
        },
    ),
}


def make_row(case, rng):
    task = case.task
    ids = [rng.randrange(2, VOCABULARY) for _ in range(rng.randrange(3, 22))]
    row = {"input_ids": ids}
    if task in ("ernie_pretrain", "classification"):
        if hasattr(case.config, "type_vocab_size"):
            row["token_type_ids"] = [int(i > len(ids) / 2) for i in range(len(ids))]
        row["label"] = rng.randrange(3 if task == "classification" else 2)
    if task == "reranking":
        row["label"] = rng.choice([0.0, 0.25, 1.0])
    elif case.config.problem_type == SEVERAL["problem_type"]:
        row["label"] = rng.choices([0.0, 1.0], k=case.config.num_labels)
    elif task == "regression":
        row["label"] = round(rng.uniform(0, 5), 2)
    elif task != "classification":
        choices = list(TAGS["id2label"]) if task == "token_classification" else range(2, VOCABULARY)
        targets = ids if task == "causal_lm" else rng.choices(choices, k=len(ids))
        targets = targets[: rng.randrange(1, 16)] if task == "seq2seq" else targets
        row["labels"] = [token if rng.random() < 0.8 else -100 for token in targets]
    return row


def collate(rows):
    batch = {}
    for key, padding in {"input_ids": 0, "token_type_ids": 0, "labels": -100}.items():
        if key in rows[0]:
            width = max(len(row[key]) for row in rows)
            batch[key] = torch.tensor(
                [row[key] + [padding] * (width - len(row[key])) for row in rows]
            )
    if "label" in rows[0]:
        key = "next_sentence_label" if "labels" in batch else "labels"
        batch[key] = torch.tensor([row["label"] for row in rows])
    batch["attention_mask"] = (batch["input_ids"] != 0).long()
    return batch


def routers_of(model):
    return [module for module in model.modules() if type(module).__name__.endswith("TopKRouter")]


def tilt_first_router(model):
    """Its first expert then gets every token and its last none, which each forward pass checks."""
    router = routers_of(model)[0]
    if hasattr(router, "moe_statics"):
        router.moe_statics.e_score_correction_bias[0, [0, -1]] = torch.tensor([2.0, -2.0])
    else:
        model.get_input_embeddings().weight[:, 0] += 2
        router.weight[[0, -1], 0] = torch.tensor([1.5, -1.5])
        model.model.norm.weight[0] = 0.05  # Or that feature would decide every next token.

    def check(_module, _inputs, outputs):
        choices = outputs[2]
        assert (choices == 0).any(-1).all() and (choices != router.num_experts - 1).all()

    router.register_forward_hook(check)


def balanced_loss(case, model, rows):
    """Each micro-batch has a balancing loss of its own, and counts by its share of the labels."""
    size = case.flags["per_device_train_batch_size"]
    batches = [collate(rows[first : first + size]) for first in range(0, len(rows), size)]
    counts = [(batch["labels"][:, 1:] != -100).sum() for batch in batches]
    losses = [model(**batch).loss * count for batch, count in zip(batches, counts, strict=True)]
    return sum(losses) / sum(counts)


def loss_of(case, model, rows, trains=False):
    if getattr(case.config, "output_router_logits", False):
        return balanced_loss(case, model, rows)
    batch = collate(rows)
    if case.task == "reranking":
        batch["labels"] = batch["labels"][:, None]
    outputs = model(**batch)
    if smoothing := case.flags.get("label_smoothing_factor"):
        return hf.trainer_pt_utils.LabelSmoother(smoothing)(outputs, batch["labels"])
    if case.class_weights and trains:
        weights = torch.tensor(case.class_weights)
        summed = torch.nn.functional.cross_entropy(
            outputs.logits, batch["labels"], weight=weights, reduction="sum"
        )
        return summed / len(rows)
    return outputs.loss


def make_optimizer(model, flags):
    named = dict(model.named_parameters())
    exempt = {
        name for name in named if any(word in name.lower() for word in ("bias", "norm", "ln_"))
    }
    groups = [
        {
            "params": [named[name] for name in named if name not in exempt],
            "weight_decay": flags["weight_decay"],
        },
        {"params": [named[name] for name in named if name in exempt], "weight_decay": 0},
    ]
    if flags.get("optim") == "sgd":
        return torch.optim.SGD(groups, lr=flags["learning_rate"])
    return torch.optim.AdamW(groups, lr=flags["learning_rate"], eps=flags["adam_epsilon"])


def train(model, rows, flags, loss_of_rows=None):
    optimizer = make_optimizer(model, flags)
    shape = json.loads(flags.get("lr_scheduler_kwargs", "{}"))
    schedule = hf.get_scheduler(
        flags["lr_scheduler_type"], optimizer, flags["warmup_steps"], STEPS, shape
    )
    batches = [rows[first : first + BATCH] for first in range(0, len(rows), BATCH)]
    log = {"loss": [], "grad_norm": [], "learning_rate": []}
    for step in range(STEPS):
        batch = batches[step % len(batches)]
        loss = loss_of_rows(batch) if loss_of_rows else model(**collate(batch)).loss
        loss.backward()
        log["loss"].append(loss.item())
        log["grad_norm"].append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        log["learning_rate"].append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return log


def generated_text(model, letters):
    prompt = torch.tensor([letters.encode("hello").ids])
    ids = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=12, do_sample=False
    )
    return letters.decode(ids[0].tolist())


def save_weights(model, path, **options):
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch, **options)
        shutil.copy(Path(scratch) / "model.safetensors", path)


def write_case(folder, case, letters):
    torch.manual_seed(0)
    model = case.model(case.config).eval()
    if not getattr(case.config, "scale_decoder_outputs", True):
        # Transformers unties T5 v1.1's output layer only when it loads one.
        model.lm_head.weight = torch.nn.Parameter(model.shared.weight.detach().clone())
    with torch.no_grad():
        # Far from the defaults, under which attention is flat and every bias is zero.
        for parameter in model.parameters():
            parameter.add_(0.25 * torch.randn_like(parameter))
        if routers_of(model):
            tilt_first_router(model)
    model.save_pretrained(folder)
    if routers_of(model) and not case.config.output_router_logits:
        save_weights(model, folder / "stacked.safetensors", save_original_format=False)
    rng = random.Random(0)
    rows = [make_row(case, rng) for _ in range(14)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    flags = {
        "task": case.task,
        "per_device_train_batch_size": BATCH,
        "learning_rate": 2e-3,
        "weight_decay": 0.1,
        "warmup_steps": 2,
        "lr_scheduler_type": "linear",
        **case.flags,
    }
    if "optim" not in flags:
        # A key's bias has no true gradient. A tiny epsilon would turn its rounding noise into steps.
        flags["adam_epsilon"] = 1e-5
    if case.class_weights:
        flags["class_weights"] = ",".join(f"{i}={w}" for i, w in enumerate(case.class_weights))
    expected = {"flags": " ".join(f"--{name}={value}" for name, value in flags.items())}
    unbalanced = {"output_router_logits": False} if routers_of(model) else {}
    expected["eval_loss"] = (
        model(**collate(rows), **unbalanced).loss.item()
        if case.task != "reranking"
        else loss_of(case, model, rows).item()
    )
    if case.task in ("causal_lm", "seq2seq"):
        expected["generated"] = generated_text(model, letters)
    if case.task == "causal_lm":
        ids = max((row["input_ids"] for row in rows), key=len)
        logits = model(torch.tensor([ids])).logits.detach()
        save_file(
            {"ids": torch.tensor([ids]).float(), "logits": logits}, folder / "logits.safetensors"
        )
    expected.update(train(model, rows, flags, lambda some: loss_of(case, model, some, True)))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    if routers_of(model):  # Their weights have other names in a file.
        save_weights(model, folder / "trained.safetensors")
        return
    save_file(
        {name: value.detach() for name, value in model.named_parameters()},
        folder / "trained.safetensors",
    )


def write(folder, letters):
    for name, case in CASES.items():
        write_case(folder / name, case, letters)
