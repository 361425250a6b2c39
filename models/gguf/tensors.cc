#include "models/gguf/tensors.h"

#include <algorithm>

#include "models/hf/merge.h"

namespace lockstep::gguf {
namespace {

using models::Layer;
using enum Layer;
using LayerNames = std::map<Layer, std::string>;

// Reorders each head's outputs, so that the two of a pair are neighbours.
Tensor Interleaved(const Tensor& weight, int64_t head_width) {
  const int64_t heads = weight.dim(0).value() / head_width;
  return Transpose(Reshape(weight, {heads, 2, head_width / 2, -1}), 1, 2);
}

class Collector {
 public:
  Collector(const models::Network& model, const models::TransformerSpec& spec,
            const Architecture& architecture)
      : weights_(models::MergedWeights(model)), spec_(spec), architecture_(architecture) {}

  // Takes the layers that have `names`, from under the path `from` to under the path `to`.
  void AddModule(const models::ModuleSpec& module, const LayerNames& names, const std::string& from,
                 const std::string& to) {
    for (const auto& [layer, name] : module.layers) {
      if (!names.contains(layer)) continue;
      for (const char* part : {".weight", ".bias"}) {
        AddWeight(absl::StrCat(from, name, part), absl::StrCat(to, names.at(layer), part), layer,
                  module.layout);
      }
    }
  }

  std::vector<StoredTensor> Finish() && {
    if (!weights_.empty())
      Fail("llama.cpp has no place for the weight '", weights_.begin()->first, "'");
    return std::move(tensors_);
  }

 private:
  void AddWeight(const std::string& from, std::string to, Layer layer, WeightLayout layout) {
    const auto found = weights_.extract(from);
    if (found.empty()) return;
    StoredTensor tensor{std::move(to), Evaluate(found.mapped().shape), found.mapped().values};
    const auto then = [&](const auto& change) {
      tensor.values = [before = tensor.values, change] { return change(before()); };
    };
    const bool is_matrix = tensor.extents.size() == 2;
    if (is_matrix && layout == WeightLayout::kInOut) {
      std::ranges::reverse(tensor.extents);
      then([](const Tensor& x) { return Transpose(x); });
    }
    if (architecture_.interleaves_pairs && (layer == kQuery || layer == kKey))
      then([width = spec_.head_width](const Tensor& x) { return Interleaved(x, width); });
    if (spec_.norm == models::NormKind::kOffsetRmsNorm && tensor.name.ends_with("norm.weight"))
      then([](const Tensor& x) { return x + 1; });
    if (layer == kQueryNorm)
      then([scale = architecture_.query_scale](const Tensor& x) { return x * scale; });
    tensors_.push_back(std::move(tensor));
  }

  std::map<std::string, models::MergedWeight> weights_;  // Those that are left.
  const models::TransformerSpec& spec_;
  const Architecture& architecture_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace

std::vector<StoredTensor> TensorsOf(const models::Network& model,
                                    const models::TransformerSpec& spec,
                                    const Architecture& architecture) {
  const LayerNames outer = {{kTokens, "token_embd"},
                            {kPositions, "position_embd"},
                            {kFinalNorm, "output_norm"},
                            {kVocabulary, "output"}};
  const LayerNames attention = {{kNorm, "attn_norm"},
                                {kQuery, "attn_q"},
                                {kKey, "attn_k"},
                                {kValue, "attn_v"},
                                {kQueryKeyValue, "attn_qkv"},
                                {kQueryNorm, "attn_q_norm"},
                                {kKeyNorm, "attn_k_norm"},
                                {kOutput, "attn_output"},
                                {kOutputNorm, "post_attention_norm"}};
  const LayerNames mlp = {{kNorm, "ffn_norm"},
                          {kGate, "ffn_gate"},
                          {kUp, "ffn_up"},
                          {kOutput, "ffn_down"},
                          {kOutputNorm, "post_ffw_norm"}};
  const models::StackSpec& decoder = spec.decoder.value();
  Collector collector(model, spec, architecture);
  collector.AddModule({.layers = {{kTokens, spec.token_table}}}, outer, "", "");
  for (int64_t block = 0; block < decoder.depth; ++block) {
    const std::string from = absl::StrCat(decoder.blocks, ".", block, ".");
    const std::string to = absl::StrCat("blk.", block, ".");
    collector.AddModule(decoder.attention, attention, from, to);
    collector.AddModule(decoder.mlp, mlp, from, to);
  }
  collector.AddModule(decoder.module, outer, "", "");
  collector.AddModule(spec.lm_head, outer, "", "");
  std::vector<StoredTensor> tensors = std::move(collector).Finish();
  if (const std::vector<float>& slowdowns = architecture.slowdowns; !slowdowns.empty()) {
    tensors.push_back({"rope_freqs.weight", {std::ssize(slowdowns)}, [slowdowns] {
                         return Tensor::FromFloats({std::ssize(slowdowns)}, slowdowns);
                       }});
  }
  return tensors;
}

}  // namespace lockstep::gguf
