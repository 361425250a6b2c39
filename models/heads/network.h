// What the trainer runs: a transformer with its head, or a user's model.
#pragma once

#include <memory>

#include "generation/kv_cache.h"
#include "models/head.h"
#include "nn/module.h"
#include "nn/tensor_parallel.h"

namespace lockstep::models {

class Config;
struct TransformerSpec;

class Network : public nn::Module {
 public:
  using Module::Module;
  virtual ~Network() = default;

  // Inputs and outputs have Transformers' names: "input_ids" in, "logits" out, and so on.
  virtual TensorMap Forward(const TensorMap& inputs) const = 0;

  // One step of generation: the logits [batch, vocabulary] that follow "decoder_input_ids", which
  // follow what `cache` holds.
  virtual Tensor NextLogits(const TensorMap& inputs, KvCache& cache) const;

  // Where tensor parallelism cuts the weights.
  virtual nn::TensorPlan Cuts() const;
};

// The transformer of `spec`, with a head that reads its own keys from `config`.
//
// With "label_positions", indices into the flattened batch, a language-model head gives "logits"
// for those positions alone. The pre-training head also gives "order_logits".
std::unique_ptr<Network> MakeNetwork(const nn::Place& place, const TransformerSpec& spec,
                                     const Config& config, Head head);

}  // namespace lockstep::models
