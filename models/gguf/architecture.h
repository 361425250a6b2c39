// A decoder as one of llama.cpp's architectures. Their code fixes much that config.json can change,
// and ignores keys that it has no use for, so whatever it would compute otherwise is refused here.
#pragma once

#include "models/gguf/file.h"
#include "models/transformer/spec.h"

namespace lockstep::gguf {

struct Architecture {
  std::string name;
  Metadata metadata;  // The keys that begin with that name.

  // What the weights must make up for.
  bool interleaves_pairs = false;  // It rotates neighbours, where the model pairs a head's halves.
  double query_scale = 1;          // The model's attention scale over the architecture's.
  std::vector<float> slowdowns;    // Of each rotary pair, if no key can give the scaling.
};

// False for a "model_type" that is not a decoder of llama.cpp's.
bool HasArchitecture(const std::string& model_type);

Architecture ArchitectureOf(const std::string& model_type, const models::TransformerSpec& spec);

}  // namespace lockstep::gguf
