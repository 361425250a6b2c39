// A family of models: how to read its config.json and its weights' names, and how to make one.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "generation/limits.h"
#include "io/json.h"
#include "models/heads/network.h"
#include "models/transformer/config.h"

namespace lockstep::models {

// The class in Transformers for each head.
using Architectures = std::vector<std::pair<Head, std::string>>;

struct Family {
  std::string type;  // "model_type" in config.json.

  Architectures architectures;

  // Leads the names of all weights but the head's. A file may leave it out, and Head::kEmbedding
  // does.
  std::string base_prefix;

  // The token table, and the output layer that shares it unless "tie_word_embeddings" is false.
  std::string token_table;
  std::string output_layer;

  // May be null. Refuses the keys that the family does not honour, and moves those that override
  // others to where the family reads them. It runs before `normalize`, from Reading::kStrict on.
  void (*screen)(Json& config);

  // May be null. Rewrites older spellings of keys, and writes out the defaults that must not follow
  // later changes to other keys.
  std::function<void(Json& config)> normalize;

  // May be null. Other names that a file may have for a parameter. Its own name is tried first,
  // unless it is among them.
  std::vector<std::string> (*aliases)(const std::string& name);

  // May be null. True for a parameter of a head, which a file may lack or have in another size.
  bool (*is_head)(const std::string& name);

  std::function<Limits(const Config& config)> limits;
  std::function<std::unique_ptr<Network>(const nn::Place& place, const Config& config, Head head)>
      make;

  // Null unless it is made from a TransformerSpec.
  TransformerSpec (*read)(const Config& config);

  bool has_experts = false;
};

// The built-in family of a "model_type". Throws if there is none.
Family BuiltInFamily(const std::string& type);

}  // namespace lockstep::models
