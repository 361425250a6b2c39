#include "models/gguf/architecture.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace lockstep::gguf {
namespace {

using models::TransformerSpec;

const std::map<std::string, std::string>& ArchitectureNames() {
  static const auto* const names = new std::map<std::string, std::string>{
      {"ernie4_5", "ernie4_5"}, {"gemma3_text", "gemma3"}, {"gpt2", "gpt2"},  {"llama", "llama"},
      {"mistral", "llama"},     {"qwen2", "qwen2"},        {"qwen3", "qwen3"}};
  return *names;
}

class Describer {
 public:
  Describer(std::string name, const TransformerSpec& spec)
      : result_{std::move(name)}, spec_(spec), decoder_(spec.decoder.value()) {}

  Architecture Describe() && {
    CheckLayers();
    AddSizes();
    if (spec_.rotary) AddRotary(*spec_.rotary);
    Is("gemma3") ? AddGemma() : CheckAttention();
    return std::move(result_);
  }

 private:
  bool Is(std::string_view name) const { return result_.name == name; }

  template <typename... Parts>
  void Need(bool holds, const Parts&... lack) const {
    Require(holds, "llama.cpp's ", result_.name, " has no ", lack...);
  }

  void Add(std::string_view key, Value value) {
    result_.metadata.emplace_back(absl::StrCat(result_.name, ".", key), std::move(value));
  }
  void AddCount(std::string_view key, int64_t count) {
    Add(key, static_cast<uint32_t>(std::min<int64_t>(count, INT32_MAX)));
  }
  void AddReal(std::string_view key, double value) { Add(key, static_cast<float>(value)); }

  void CheckLayers() const {
    const bool gelu = Is("gemma3") || Is("gpt2");
    Need(spec_.activation == (gelu ? GeluTanh : Silu), "activation but ",
         gelu ? "gelu_pytorch_tanh" : "silu", ", and config.json names another");
    Need(!decoder_.attention.bias || (!Is("gemma3") && !Is("qwen3")), "\"attention_bias\"");
    Need(!Is("qwen2") || spec_.heads * spec_.head_width == spec_.width,
         "\"head_dim\" but the width over the heads");
    Need(decoder_.depth <= 512, "more than 512 layers");
  }

  void AddSizes() {
    AddCount("vocab_size", spec_.vocabulary);
    AddCount("context_length", spec_.MostTokens());
    AddCount("block_count", decoder_.depth);
    AddCount("embedding_length", spec_.width);
    AddCount("feed_forward_length", spec_.mlp_width);
    AddCount("attention.head_count", spec_.heads);
    AddCount("attention.head_count_kv", spec_.key_heads);
    AddCount("attention.key_length", spec_.head_width);
    AddCount("attention.value_length", spec_.head_width);
    AddReal(Is("gpt2") ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
            spec_.norm_epsilon);
  }

  void AddRotary(const models::Rotary& rotary) {
    const models::RotarySettings& rope = rotary.settings();
    result_.interleaves_pairs = Is("llama") && rotary.pairing() == models::Pairing::kHalves;
    AddCount("rope.dimension_count", spec_.head_width);
    AddReal("rope.freq_base", rope.base);
    if (rope.type == "default") return;
    if (rope.type == "llama3" && Is("llama")) {
      result_.slowdowns = rope.slowdowns;
      return;
    }
    Need(rope.type == "linear" || rope.type == "yarn", "rotary scaling '", rope.type, "'");
    Add("rope.scaling.type", rope.type);
    AddReal("rope.scaling.factor", rope.factor);
    if (rope.type == "linear") return;
    Need(rope.has_usual_yarn_ramp, "\"beta_fast\", \"beta_slow\" or \"truncate\" but the defaults");
    AddCount("rope.scaling.original_context_length", std::llround(rope.original_positions));
    if (!rope.attention_factor) return;
    Need(!Is("gemma3"), "\"attention_factor\" for one type of layer");
    // llama.cpp multiplies this by the usual factor.
    AddReal("rope.scaling.attn_factor", *rope.attention_factor / (0.1 * std::log(rope.factor) + 1));
  }

  double UsualScale() const { return 1 / std::sqrt(spec_.head_width); }

  void CheckAttention() const {
    Need(spec_.attention_scale.value_or(UsualScale()) == UsualScale(),
         "\"scale_attn_weights\": false");
    Need(!spec_.scale_by_inverse_layer, "\"scale_attn_by_inverse_layer_idx\"");
    for (const int64_t window : decoder_.windows) {
      Need(window == 0 || window >= spec_.MostTokens(), "\"sliding_window\", so it would answer ",
           "otherwise after ", window, " tokens; for a model of that many, set ",
           "\"max_position_embeddings\" to ", window, " in config.json");
    }
  }

  void AddGemma() {
    // llama.cpp takes a model of 62 layers for the 27B one, whose scale it knows.
    const int64_t share = spec_.width / spec_.heads;
    const double fixed_scale = decoder_.depth == 62 ? 1 / std::sqrt(share) : UsualScale();
    result_.query_scale = spec_.attention_scale.value() / fixed_scale;
    if (spec_.logit_cap) AddReal("final_logit_softcapping", *spec_.logit_cap);

    const std::vector<int64_t>& windows = decoder_.windows;
    const int64_t window = std::ranges::max(windows);
    if (window == 0) return;
    const int64_t period = std::ranges::find(windows, 0) - windows.begin() + 1;
    for (int64_t block = 0; block < decoder_.depth; ++block) {
      Need((windows[block] == 0) == ((block + 1) % period == 0),
           "\"layer_types\" but full attention in every n-th layer");
    }
    const models::RotarySettings& rope = spec_.window_rotary.value().settings();
    Need(rope.type == "default", "rotary scaling in the layers that have a window");
    AddCount("attention.sliding_window", window);
    if (period != 6) AddCount("attention.sliding_window_pattern", period);
    AddReal("rope.freq_base_swa", rope.base);
  }

  Architecture result_;
  const TransformerSpec& spec_;
  const models::StackSpec& decoder_;
};

}  // namespace

bool HasArchitecture(const std::string& model_type) {
  return ArchitectureNames().contains(model_type);
}

Architecture ArchitectureOf(const std::string& model_type, const TransformerSpec& spec) {
  std::string name = ArchitectureNames().at(model_type);
  // llama.cpp's ernie4_5 is its llama without biases.
  if (name == "ernie4_5" && spec.decoder.value().mlp.bias) name = "llama";
  return Describer(std::move(name), spec).Describe();
}

}  // namespace lockstep::gguf
