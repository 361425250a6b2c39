// Writes a model with its adapter merged into its weights, in the memory of a few tensors.
#pragma once

#include "models/hf/source.h"

namespace lockstep::models {

struct MergedWeight {
  Shape shape;
  std::function<Tensor()> values;  // Reads the weight, and adds what its adapter changes.
};

// All weights but the adapter's own, by name. They refer to `model`.
std::map<std::string, MergedWeight> MergedWeights(const Network& model);

// Fills a folder, as SaveModel does for a model that has no adapter. `dtype` is float32, bfloat16
// or float16. The model is one process's, and weights that it has not read yet stay unread.
void SaveMergedModel(const std::string& folder, const LoadedModel& loaded,
                     const std::optional<Tokenizer>& tokenizer, const std::string& dtype);

}  // namespace lockstep::models
