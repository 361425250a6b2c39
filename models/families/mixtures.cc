// The decoders whose MLPs are mixtures of experts: Mixtral, Qwen3-MoE, ERNIE 4.5 MoE and Granite
// MoE. Their weights have the names that Transformers saves, and its own names are aliases.
#include <set>

#include "absl/strings/str_replace.h"
#include "models/families/llama_like.h"
#include "ops/math/fused.h"

namespace lockstep::models {
namespace {

constexpr int64_t kMostExperts = 4096;

// The keys for the count of experts, the count that a token takes, and their width.
struct ExpertKeys {
  const char* count = "num_local_experts";
  const char* chosen = "num_experts_per_tok";
  const char* width = "intermediate_size";
};

// Gives every block experts, in a module of that `name`. The family's screen has written out the
// keys, and none may be null.
ExpertsSpec& AddExperts(const Config& config, const ExpertKeys& keys, const std::string& name,
                        TransformerSpec& spec) {
  WithContext("\"hidden_act\"", [&] { GateName(spec.activation); });
  const int64_t count = config.Size(keys.count, 0, kMostExperts);
  return spec.experts.emplace(ExpertsSpec{
      .count = count,
      .chosen = config.Size(keys.chosen, 0, count),
      .width = config.Size(keys.width, 0),
      .balancing = config.Flag("output_router_logits", false)
                       ? config.NonNegative("router_aux_loss_coef", 0.001)
                       : 0,
      .blocks = std::vector(spec.decoder->depth, true),
      .module = {.layers = {{Layer::kNorm, "post_attention_layernorm"}, {Layer::kExperts, name}}}});
}

// A model that is left with no experts is a dense one.
void KeepExpertsIn(const std::function<bool(int64_t)>& has_experts, TransformerSpec& spec) {
  std::vector<bool>& blocks = spec.experts->blocks;
  for (int64_t block = 0; block < std::ssize(blocks); ++block) blocks[block] = has_experts(block);
  if (blocks == std::vector(blocks.size(), false)) spec.experts.reset();
}

// These families give all blocks one mask, so "layer_types" can only repeat that.
void AddOneWindow(const Config& config, int64_t window, TransformerSpec& spec) {
  const Json type = window != 0 ? kSlidingAttention : kFullAttention;
  config.Only("layer_types", Json::Array(spec.decoder->depth, type));
  spec.decoder->windows.assign(spec.decoder->depth, window);
}

TransformerSpec ReadMixtral(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(config);
  AddOneWindow(config, SlidingWindow(config), spec);
  Require(config.NonNegative("router_jitter_noise", 0) == 0,
          "a \"router_jitter_noise\" above 0 is not supported; it acts only in training, so set it "
          "to 0");
  AddExperts(config, {}, "block_sparse_moe", spec).projections = {"w1", "w3", "w2"};
  return spec;
}

void ScreenMixtral(Json& config) {
  RenameKeys(config, {{"num_experts", "num_local_experts"}});
  ScreenLlamaLike(config, {{"intermediate_size", 14336},
                           {"num_key_value_heads", 8},
                           {"max_position_embeddings", 131072},
                           {"rms_norm_eps", 1e-5},
                           {"num_local_experts", 8},
                           {"num_experts_per_tok", 2},
                           {"bos_token_id", 1},
                           {"eos_token_id", 2}});
  ScreenRotary(config);
  DefaultRotaryBase(config, 1000000);
}

std::vector<std::string> MixtralAliases(const std::string& name) {
  return {absl::StrReplaceAll(name, {{".block_sparse_moe.", ".mlp."}})};
}

TransformerSpec ReadQwen3Moe(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(config);
  spec.decoder->attention.bias = config.Flag("attention_bias", false);
  AddHeadNorms(spec);
  AddOneWindow(config, config.Flag("use_sliding_window", false) ? SlidingWindow(config) : 0, spec);
  if (config.json()["num_experts"] == Json(0)) return spec;
  ExpertsSpec& experts =
      AddExperts(config, {.count = "num_experts", .width = "moe_intermediate_size"}, "mlp", spec);
  if (!config.Flag("norm_topk_prob", false)) experts.least_total.reset();
  const int64_t step = config.Size("decoder_sparse_step", 1);
  std::set<int64_t> dense;
  if (const Json& listed = config.json()["mlp_only_layers"]; !listed.is_null()) {
    WithContext("\"mlp_only_layers\"", [&] {
      for (const Json& block : listed.AsArray()) dense.insert(block.AsInt());
    });
  }
  KeepExpertsIn([&](int64_t block) { return !dense.contains(block) && (block + 1) % step == 0; },
                spec);
  return spec;
}

void ScreenQwen3Moe(Json& config) {
  RenameKeys(config, {{"num_local_experts", "num_experts"}});
  ScreenLlamaLike(config, {{"vocab_size", 151936},
                           {"hidden_size", 2048},
                           {"intermediate_size", 6144},
                           {"num_hidden_layers", 24},
                           {"num_key_value_heads", 4},
                           {"max_position_embeddings", 32768},
                           {"sliding_window", 4096},
                           {"moe_intermediate_size", 768},
                           {"num_experts", 128},
                           {"num_experts_per_tok", 8}});
  ScreenRotary(config);
}

void AddSharedExperts(int64_t count, bool bias, ExpertsSpec& experts) {
  Require(count >= 0 && count <= Config::kMaxSize / experts.width,
          "\"moe_num_shared_experts\" cannot be ", count);
  if (count == 0) return;
  experts.shared_width = count * experts.width;
  experts.module.bias = bias;
  experts.module.layers.insert(experts.module.layers.end(),
                               {{Layer::kGate, "mlp.shared_experts.gate_proj"},
                                {Layer::kUp, "mlp.shared_experts.up_proj"},
                                {Layer::kOutput, "mlp.shared_experts.down_proj"}});
}

TransformerSpec ReadErnie45Moe(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(config, Pairing::kInterleaved);
  const bool bias = config.Flag("use_bias", false);
  spec.decoder->attention.bias = spec.decoder->mlp.bias = spec.lm_head.bias = bias;
  spec.tied_bias = "lm_head.bias";
  spec.attention_dropout = 0;  // Transformers has none here, whatever config.json says.
  ExpertsSpec& experts =
      AddExperts(config, {"moe_num_experts", "moe_k", "moe_intermediate_size"}, "mlp", spec);
  experts.least_total = config.NonNegative("moe_norm_min", 1e-12);
  experts.choice_bias = "moe_statics.e_score_correction_bias";
  AddSharedExperts(config.json().Int("moe_num_shared_experts", 2), bias, experts);
  const int64_t interval = config.Size("moe_layer_interval", 1);
  const int64_t first = config.json().Int("moe_layer_start_index", 1);
  const int64_t last = config.json().Int("moe_layer_end_index", -1);
  KeepExpertsIn(
      [&](int64_t block) {
        return (block + 1) % interval == 0 && block >= first && (last == -1 || block <= last);
      },
      spec);
  return spec;
}

void ScreenErnie45Moe(Json& config) {
  RenameKeys(config, {{"num_experts", "moe_num_experts"}, {"num_experts_per_tok", "moe_k"}});
  ScreenLlamaLike(config, {{"vocab_size", 103424},
                           {"hidden_size", 2560},
                           {"intermediate_size", 12288},
                           {"num_hidden_layers", 28},
                           {"num_attention_heads", 20},
                           {"num_key_value_heads", 4},
                           {"max_position_embeddings", 131072},
                           {"rms_norm_eps", 1e-5},
                           {"tie_word_embeddings", true},
                           {"moe_intermediate_size", 1536},
                           {"moe_num_experts", 64},
                           {"moe_k", 6},
                           {"pad_token_id", 0},
                           {"bos_token_id", 1},
                           {"eos_token_id", 2}});
  Config(config).OnlyFullAttention();
  ScreenRotary(config);
  DefaultRotaryBase(config, 500000);
}

std::vector<std::string> Ernie45MoeAliases(const std::string& name) {
  return {absl::StrReplaceAll(name, {{".mlp.moe_statics.", ".mlp.gate.moe_statics."}})};
}

TransformerSpec ReadGraniteMoe(const Config& config) {
  TransformerSpec spec = ReadLlamaLike(config);
  spec.decoder->attention.bias = config.Flag("attention_bias", false);
  spec.attention_scale = config.NonNegative("attention_multiplier", 1);
  spec.token_scale = config.NonNegative("embedding_multiplier", 1);
  spec.branch_scale = config.NonNegative("residual_multiplier", 1);
  const double divisor = config.NonNegative("logits_scaling", 1);
  Require(divisor > 0, "\"logits_scaling\" must be above 0");
  spec.output_scale = 1 / divisor;
  ExpertsSpec& experts = AddExperts(config, {}, "block_sparse_moe", spec);
  experts.router = "router.layer.weight";
  experts.stacked_inputs = "input_linear.weight";
  experts.stacked_outputs = "output_linear.weight";
  experts.saves_stacked = true;
  return spec;
}

void ScreenGraniteMoe(Json& config) {
  ScreenLlamaLike(config, {{"intermediate_size", 11008},
                           {"num_local_experts", 8},
                           {"num_experts_per_tok", 2},
                           {"bos_token_id", 1},
                           {"eos_token_id", 2}});
  Config(config).OnlyFullAttention();
  ScreenRotary(config);
}

std::vector<std::string> GraniteMoeAliases(const std::string& name) {
  return {absl::StrReplaceAll(name, {{".input_linear.weight", ".experts.gate_up_proj"},
                                     {".output_linear.weight", ".experts.down_proj"},
                                     {".router.layer.", ".router."}})};
}

Family MixtureFamily(std::string type, const std::string& class_name,
                     TransformerSpec (*read)(const Config& config), void (*screen)(Json& config),
                     std::vector<std::string> (*aliases)(const std::string& name)) {
  Family family = LlamaLikeFamily(std::move(type), class_name, read, screen);
  family.aliases = aliases;
  family.has_experts = true;
  return family;
}

// Transformers has no classifier for it.
Family WithOnlyLmHead(Family family) {
  family.architectures.resize(1);
  return family;
}

}  // namespace

Family MixtralFamily() {
  return MixtureFamily("mixtral", "Mixtral", ReadMixtral, ScreenMixtral, MixtralAliases);
}

Family Qwen3MoeFamily() {
  return MixtureFamily("qwen3_moe", "Qwen3Moe", ReadQwen3Moe, ScreenQwen3Moe, /*aliases=*/nullptr);
}

Family Ernie45MoeFamily() {
  return WithOnlyLmHead(MixtureFamily("ernie4_5_moe", "Ernie4_5_Moe", ReadErnie45Moe,
                                      ScreenErnie45Moe, Ernie45MoeAliases));
}

Family GraniteMoeFamily() {
  return WithOnlyLmHead(MixtureFamily("granitemoe", "GraniteMoe", ReadGraniteMoe, ScreenGraniteMoe,
                                      GraniteMoeAliases));
}

}  // namespace lockstep::models
