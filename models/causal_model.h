// A decoder-only model: hidden states, then an output layer.
#pragma once

#include "models/model.h"

namespace lockstep::models {

// Rows are padded on the right, where a causal model cannot see, so there is no mask.
class CausalModel : public Model {
 public:
  using Model::Model;

  TensorMap Forward(const TensorMap& inputs) const final;
  Tensor NextLogits(const TensorMap& inputs, KvCache& cache) const final;

 protected:
  // The token table, or if the configuration does not tie them, a new "lm_head.weight".
  void AddOutputLayer(const Config& config, const Tensor& token_table, double deviation);

 private:
  // [batch, length, width] for `ids`, which follow what `cache` holds.
  virtual Tensor Hidden(const Tensor& ids, KvCache& cache) const = 0;

  Tensor output_;
};

}  // namespace lockstep::models
