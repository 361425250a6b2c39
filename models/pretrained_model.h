// A Hugging Face model and its tokenizer, for a training loop of one's own.
//
//   const auto model = OrThrow(models::PretrainedModel::Load("distilbert/distilgpt2"));
//   const Tensor logits = model(model.Encode({{"Some text"}}, 128)).at("logits");
//   ...
//   OrThrow(model.Save("out"));
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/head.h"
#include "nn/lora.h"
#include "nn/module.h"
#include "nn/tensor_parallel.h"
#include "serving/program.h"

namespace lockstep::models {

struct PretrainedOptions {
  std::optional<Head> head;  // If unset, the one that config.json's "architectures" names.

  // For a classifier: the names of its outputs, or one name for a regression. If empty, it has
  // those of config.json.
  std::vector<std::string> labels;

  // A folder, a hub name, a tokenizer.json or "bytes". If empty, the model's own, if it has one.
  std::string tokenizer;

  uint64_t seed = 42;  // For the weights of a new adapter, and of a head that the files lack.

  // Adds a new adapter, and freezes all else but a classifier and any head that the files lack.
  std::optional<nn::LoraOptions> lora;

  // When loading an adapter: its base's folder or hub name. If empty, the one that it names.
  std::string base;
};

// A module like any other, with fp32 parameters under Transformers' names. It starts in training.
// Calls on bad input throw Error.
class PretrainedModel : public nn::Module {
 public:
  // `name` is a folder or a hub name, of a model or of a PEFT adapter, whose base comes frozen.
  // Weights that are new or unused are listed on standard error.
  static absl::StatusOr<PretrainedModel> Load(const std::string& name,
                                              const PretrainedOptions& options = {});

  // Takes "input_ids", i64 [batch, length], and optionally a bool "attention_mask" and, if the
  // model has token types, "token_type_ids". Head::kSeq2Seq also needs "decoder_input_ids". It
  // ignores "labels", and refuses any other name.
  //
  // Gives "logits": [batch, labels] from a classifier, [batch, length, labels] from a token
  // classifier, and else [batch, length, vocabulary]. Head::kPretraining adds "order_logits",
  // [batch, 2], and Head::kEmbedding gives only "embeddings", [batch, width]. Under tensor
  // parallelism, a rank has only its part of the vocabulary.
  TensorMap operator()(const TensorMap& inputs) const;

  // The inputs for a batch of texts or pairs, with the tokenizer's special tokens. Each row is cut
  // to `max_length` tokens, and padded on the right to the longest row.
  TensorMap Encode(const std::vector<Text>& texts, int64_t max_length) const;

  // Leaves out special tokens.
  std::string Decode(const std::vector<int64_t>& ids) const;

  // The id of the "eos", "mask", "decoder_start" or other such token: the tokenizer's, or else that
  // of config.json. Throws if neither has it.
  int64_t SpecialId(std::string_view role) const;

  // Where tensor parallelism cuts the parameters.
  nn::TensorPlan Cuts() const;

  // Writes the weights, the configuration and the tokenizer, for Transformers and `lockstep` to
  // load. They appear all at once, and `folder` must be new or empty. In any layout, all ranks call
  // it, and rank 0 writes. Of a model with an adapter, it writes only that, as PEFT does.
  absl::Status Save(const std::string& folder) const;

 private:
  struct Contents;

  explicit PretrainedModel(std::shared_ptr<const Contents> contents);

  std::shared_ptr<const Contents> contents_;
};

}  // namespace lockstep::models
