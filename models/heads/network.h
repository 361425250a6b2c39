// What the trainer runs: a transformer with its head, or a user's model.
#pragma once

#include <memory>
#include <optional>

#include "generation/kv_cache.h"
#include "models/head.h"
#include "nn/module.h"
#include "nn/tensor_parallel.h"

namespace lockstep::models {

class Config;
struct TransformerSpec;

inline bool HasClasses(Head head) {
  return head == Head::kClassifier || head == Head::kTokenClassifier;
}

class Network : public nn::Module {
 public:
  using Module::Module;
  virtual ~Network() = default;

  // Inputs and outputs have Transformers' names: "input_ids" in, "logits" out, and so on.
  virtual TensorMap Forward(const TensorMap& inputs) const = 0;

  // As Forward, but in place of a language-model head's logits, it gives the "losses" of the
  // "labels" at "label_positions", which index the flattened batch. Outside training it adds
  // "predictions".
  virtual TensorMap Score(const TensorMap& inputs) const;

  // Lets Score keep the logits of so many classes for the backward pass. It changes no bit.
  void KeepLogits(int64_t classes) const { kept_classes_ = classes; }

  // One step of generation: the logits [batch, vocabulary] that follow "decoder_input_ids", which
  // follow what `cache` holds.
  virtual Tensor NextLogits(const TensorMap& inputs, KvCache& cache) const;

  // With all key heads. Unset if NextLogits takes only a copied cache.
  virtual std::optional<PageShape> Pages() const { return std::nullopt; }

  // The weight that training gives RoutingRecord::BalancingLoss.
  virtual double Balancing() const { return 0; }

  // Where tensor parallelism cuts the weights.
  virtual nn::TensorPlan Cuts() const;

 protected:
  int64_t kept_classes() const { return kept_classes_; }

 private:
  mutable int64_t kept_classes_ = 0;
};

// The transformer of `spec`, with a head that reads its own keys from `config`.
// The pre-training head also gives "order_logits", and Head::kEmbedding gives only "embeddings".
std::unique_ptr<Network> MakeNetwork(const nn::Place& place, const TransformerSpec& spec,
                                     const Config& config, Head head);

}  // namespace lockstep::models
