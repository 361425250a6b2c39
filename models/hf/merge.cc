#include "models/hf/merge.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "io/progress.h"
#include "models/hf/sentence_files.h"
#include "nn/module_node.h"
#include "ops/core/storage.h"

namespace lockstep::models {
namespace {

// In pieces, since a token table's copies would otherwise set the peak of memory.
void WriteAs(DType dtype, const Tensor& weight, const std::string& name, const ByteSink& sink) {
  constexpr int64_t kPiece = 1 << 20;
  const int64_t size = NumElements(weight.shape()).value();
  const Tensor flat = Reshape(weight, {size});
  for (int64_t at = 0; at < size; at += kPiece) {
    const Tensor piece = Cast(Slice(flat, 0, at, std::min(size, at + kPiece)), dtype);
    Require(std::ranges::all_of(piece.ToFloats(), [](float x) { return std::isfinite(x); }),
            "the weight '", name, "' is not finite in ", dtype);
    ScanBytes(piece, sink);
  }
}

}  // namespace

std::map<std::string, MergedWeight> MergedWeights(const Network& model) {
  std::map<std::string, MergedWeight> weights;
  for (const Tensor& weight : model.Parameters())
    weights[weight.name()] = {weight.shape(), [weight] { return Unkept(weight).Detach(); }};
  for (const nn::ModuleNode* node : nn::LinearLayersOf(model)) {
    if (!node->linear->adapter) continue;
    std::function<Tensor()>& values = weights.at(node->linear->weight.name()).values;
    values = [base = values, node] { return base() + nn::WeightChange(*node->linear); };
  }
  for (const Tensor& weight : nn::AdapterWeights(model)) weights.erase(weight.name());
  return weights;
}

void SaveMergedModel(const std::string& folder, const LoadedModel& loaded,
                     const std::optional<Tokenizer>& tokenizer, const std::string& dtype) {
  const DType stored = dtype == "bfloat16"  ? DType::kBF16
                       : dtype == "float16" ? DType::kF16
                                            : DType::kF32;
  const std::map<std::string, MergedWeight> weights = MergedWeights(*loaded.model);
  Progress progress("Writing tensor", std::ssize(weights));
  int64_t written = 0;
  std::map<std::string, TensorBytes> tensors;
  for (const Tensor& weight : loaded.model->Parameters()) {
    const auto entry = weights.find(weight.name());
    if (entry == weights.end()) continue;
    const auto write = [&, entry](const ByteSink& sink) {
      WriteAs(stored, entry->second.values(), entry->first, sink);
      progress.Update(++written);
    };
    AddToFile(weight, "", {{stored, entry->second.shape}, write}, tensors);
  }
  WriteSafetensors(JoinPath(folder, kWeightsFile), tensors);
  LoadedModel beside{.config = loaded.config, .generation_config = loaded.generation_config};
  beside.config.Set("dtype", dtype);
  if (beside.config.Has("torch_dtype")) beside.config.Set("torch_dtype", dtype);
  for (const auto& [name, contents] : FilesBesideWeights(beside, tokenizer))
    WriteFile(JoinPath(folder, name), contents);
  WriteSentenceFiles(folder, loaded.config);
}

}  // namespace lockstep::models
