// A small model of each family with dropout on, and rows of different lengths, for tests of the
// same-bits contract.
#pragma once

#include "core/math/random.h"
#include "tests/support/run.h"

namespace lockstep {

struct Recipe {
  std::string name;
  std::string config;
  std::string flags;
};

// Wide enough that every kernel splits its work among the threads.
inline constexpr char kEncoder[] =
    R"("vocab_size": 301, "hidden_size": 132, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 140)";
inline constexpr char kT5[] =
    R"({"model_type": "t5", "vocab_size": 301, "d_model": 132, "d_kv": 20, "num_heads": 3, "num_layers": 2, "d_ff": 140)";
inline const Recipe kRecipes[] = {
    {"ernie", absl::StrCat(R"({"model_type": "ernie", "use_task_id": true, )", kEncoder, "}"),
     "--task=ernie_pretrain"},
    {"bert", absl::StrCat(R"({"model_type": "bert", )", kEncoder, "}"), "--task=classification"},
    {"t5", absl::StrCat(kT5, "}"), "--task=seq2seq"},
    {"t5_v1_1",
     absl::StrCat(kT5, R"(, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": false})"),
     "--task=seq2seq"},
    {"llama",
     R"({"model_type": "llama", "vocab_size": 301, "hidden_size": 132, "num_attention_heads": 6, "num_key_value_heads": 2, "num_hidden_layers": 2, "intermediate_size": 140, "attention_dropout": 0.1})",
     "--task=causal_lm"},
    {"gpt2",
     R"({"model_type": "gpt2", "vocab_size": 301, "n_positions": 64, "n_embd": 132, "n_head": 4, "n_layer": 2})",
     "--task=causal_lm"},
};

// The families that grew from Llama, with windows shorter than the rows. They have a list of their
// own, since the recorded hashes cover the one above. Gemma's differs most, and comes first.
inline Recipe LikeLlama(const std::string& type, const std::string& keys) {
  return {
      type,
      absl::StrCat(
          R"({"model_type": ")", type,
          R"(", "vocab_size": 301, "hidden_size": 64, "num_attention_heads": 4, "head_dim": 12, "num_hidden_layers": 2, "intermediate_size": 70, "attention_dropout": 0.1, )",
          keys, "}"),
      "--task=causal_lm"};
}
inline const Recipe kLlamaLikeRecipes[] = {
    LikeLlama(
        "gemma3_text",
        R"("num_key_value_heads": 1, "sliding_window": 9, "sliding_window_pattern": 2, "final_logit_softcapping": 5)"),
    LikeLlama(
        "qwen2",
        R"("num_key_value_heads": 2, "use_sliding_window": true, "sliding_window": 9, "max_window_layers": 1)"),
    LikeLlama("qwen3", R"("num_key_value_heads": 2)"),
    LikeLlama("mistral", R"("num_key_value_heads": 2, "sliding_window": 9)"),
    LikeLlama("ernie4_5", R"("num_key_value_heads": 2, "use_bias": true)"),
};

// The families with experts, of which each has 12, for any count of expert ranks up to 4. ERNIE's
// has the most parts, and comes first.
inline const Recipe kExpertRecipes[] = {
    LikeLlama(
        "ernie4_5_moe",
        R"("num_key_value_heads": 4, "use_bias": true, "moe_num_experts": 12, "moe_k": 3, "moe_intermediate_size": 22, "moe_layer_start_index": 0, "output_router_logits": true)"),
    LikeLlama(
        "granitemoe",
        R"("num_key_value_heads": 2, "num_local_experts": 12, "residual_multiplier": 0.5, "output_router_logits": true, "router_aux_loss_coef": 0.1)"),
    LikeLlama("mixtral",
              R"("num_key_value_heads": 2, "num_local_experts": 12, "sliding_window": 9)"),
    LikeLlama(
        "qwen3_moe",
        R"("num_key_value_heads": 2, "num_experts": 12, "moe_intermediate_size": 9, "decoder_sparse_step": 2)"),
};

inline std::string RaggedRows() {
  std::string rows;
  for (int row = 0; row < 23; ++row) {
    Json ids;
    for (uint64_t i = 0; i < 2 + FoldKey(1, row) % 60; ++i) ids.Append(5 + FoldKey(row, i) % 290);
    rows += Json(Json::Object{{"input_ids", ids}, {"labels", ids}, {"label", row % 2}}).ToString() +
            "\n";
  }
  return Scratch("rows.jsonl", rows);
}

// For regression, whose gradients are about as large as its labels.
inline std::string RowsWithScores(const std::vector<double>& labels) {
  std::string rows;
  for (uint64_t row = 0; row < labels.size(); ++row) {
    Json ids;
    for (uint64_t i = 0; i < 2 + row % 5; ++i) ids.Append(5 + FoldKey(row, i) % 20);
    rows += Json(Json::Object{{"input_ids", ids}, {"label", labels[row]}}).ToString() + "\n";
  }
  return Scratch("scores.jsonl", rows);
}

inline constexpr const char* kPrecisions[] = {"", " --bf16", " --fp16 --fp16_opt_level=O2"};

// A command line that trains the recipe for four steps.
inline std::string TrainCommand(const Recipe& recipe, const std::string& out) {
  return absl::StrCat("train --config_name=", Scratch("config.json", recipe.config),
                      " --train_file=", RaggedRows(), " --output_dir=", out,
                      " --overwrite_output_dir --max_steps=4 --logging_steps=1 "
                      "--learning_rate=1e-3 --weight_decay=0.1 ",
                      recipe.flags, " ");
}

}  // namespace lockstep
