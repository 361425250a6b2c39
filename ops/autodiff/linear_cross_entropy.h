// A language model's output layer with its loss, a chunk of the vocabulary at a time, so that the
// logits never exist whole.
#pragma once

#include <optional>

#include "core/memory/accelerator.h"
#include "ops/tensor.h"

namespace lockstep {

struct OutputLayer {
  Tensor weight;              // [vocabulary, width]. Tensor ranks may shard its first axis.
  Tensor bias;                // May be undefined.
  std::optional<double> cap;  // If set, the logits become cap * tanh(logits / cap).
};

struct ChunkOptions {
  // In a chunk. The rounding depends on it. A GPU has the memory for fewer launches.
  int64_t classes = TargetsGpu() ? 16384 : 4096;

  // The logits of up to so many classes are kept for the gradient, and always one chunk's. It
  // computes the others again. That changes no bit. A frozen layer with no cap needs neither.
  int64_t kept_classes = 0;

  bool predicts = false;
};

struct TokenScores {
  Tensor losses;       // f32 [tokens]
  Tensor predictions;  // i64 [tokens]: the likeliest classes, if they were asked for.
};

// CrossEntropy(Linear(x, weight, bias), labels) within rounding, for `x` [tokens, width]. The
// weight gets one contribution to its gradient, as it would from Linear.
TokenScores LinearCrossEntropy(const Tensor& x, const OutputLayer& layer, const Tensor& labels,
                               const ChunkOptions& options);

}  // namespace lockstep
