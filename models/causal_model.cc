#include "models/causal_model.h"

#include "models/sequence.h"
#include "ops/ops.h"

namespace lockstep::models {

void CausalModel::AddOutputLayer(const Config& config, const Tensor& token_table,
                                 double deviation) {
  const bool tied = config.Flag("tie_word_embeddings", true);
  output_ = tied ? token_table
                 : AddParameter("lm_head.weight", token_table.shape(), nn::Normal(deviation));
}

TensorMap CausalModel::Forward(const TensorMap& inputs) const {
  KvCache none;
  return {{"logits", Linear(Hidden(inputs.at("input_ids"), none), output_)}};
}

Tensor CausalModel::NextLogits(const TensorMap& inputs, KvCache& cache) const {
  return Linear(AtPosition(Hidden(inputs.at("decoder_input_ids"), cache), -1), output_);
}

}  // namespace lockstep::models
