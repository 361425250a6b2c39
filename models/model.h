// What the trainer needs of a model, and of its family.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/json.h"
#include "models/config.h"
#include "models/kv_cache.h"
#include "nn/module.h"
#include "nn/tensor_parallel.h"
#include "runtime/limits.h"

namespace lockstep::models {

enum class Head : uint8_t { kCausalLm, kMaskedLm, kPretraining, kClassifier, kSeq2Seq, kOwn };

// Parameters have the names that Transformers gives them.
class Model : public nn::Module {
 public:
  using Module::Module;
  virtual ~Model() = default;

  // Inputs and outputs have Transformers' names: "input_ids" in, "logits" out, and so on.
  virtual TensorMap Forward(const TensorMap& inputs) const = 0;

  // One step of generation: the logits [batch, vocabulary] that follow "decoder_input_ids", which
  // follow what `cache` holds.
  virtual Tensor NextLogits(const TensorMap& /*inputs*/, KvCache& /*cache*/) const {
    Fail("this model does not generate text");
  }
};

struct Family {
  std::string type;  // "model_type" in config.json.

  // The class in Transformers for each head that the family has.
  std::vector<std::pair<Head, std::string>> architectures;

  // Leads the names of all weights but the head's. A file may leave it out.
  std::string base_prefix;

  // The token table, and the output layer that shares it unless "tie_word_embeddings" is false.
  std::string token_table;
  std::string output_layer;

  // May be null. Rewrites older or other spellings, and states what later changes would alter.
  std::function<void(Json& config)> normalize;

  std::function<Limits(const Config& config)> limits;
  std::function<std::unique_ptr<Model>(const nn::Place& place, const Config& config, Head head)>
      make;
  std::function<nn::ShardingPlan(const Config& config)> sharding;

  // May be null. Other names that a file may have for a parameter.
  std::vector<std::string> (*aliases)(const std::string& name);

  // May be null. True for a parameter of a head, which a file may lack or have in another size.
  bool (*is_head)(const std::string& name);
};

}  // namespace lockstep::models
