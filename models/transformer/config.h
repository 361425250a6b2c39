// Checked reading of a config.json. Each error names the key.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "ops/tensor.h"

namespace lockstep::models {

using Activation = Tensor (*)(const Tensor&);

class Config {
 public:
  static constexpr int64_t kMaxSize = 1 << 24;
  static constexpr int64_t kMaxLayers = 4096;

  explicit Config(const Json& json) : json_(json) {}

  const Json& json() const { return json_; }

  // These give `fallback` for a key that is missing or null. A size is from 1 to `limit`, and a
  // rate from 0 to 1.
  int64_t Size(std::string_view key, int64_t fallback, int64_t limit = kMaxSize) const;
  double Rate(std::string_view key, double fallback) const;
  double NonNegative(std::string_view key, double fallback) const;
  bool Flag(std::string_view key, bool fallback) const { return json_.Bool(key, fallback); }

  // How many outputs a classifier has.
  int64_t Labels() const;

  // Refuses any value but null and `supported`.
  void Only(std::string_view key, const Json& supported) const;

  // Refuses the keys with which Transformers changes a model of any family. `causal` is the value
  // of "is_causal" that changes nothing.
  void OnlyPlain(const Json& causal, bool has_encoder_and_decoder) const;

  // The two parts of that: all but the keys of sliding windows, and those.
  void OnlyPlainOrWindowed(const Json& causal, bool has_encoder_and_decoder) const;
  void OnlyFullAttention() const;

  // The width of each of `heads` heads, which must divide `width`.
  static int64_t HeadWidth(int64_t width, int64_t heads);

 private:
  const Json& json_;
};

// Renames each key that `config` has by the first name of a pair to the second.
void RenameKeys(Json& config, std::initializer_list<std::pair<const char*, const char*>> names);

// The "problem_type" of a classifier whose outputs each answer yes or no.
inline constexpr char kMultiLabelProblem[] = "multi_label_classification";

// Gives a classifier these outputs, in this order.
void SetLabels(Json& config, const std::vector<std::string>& names, bool regression);

// PyTorch counts a negative "pad_token_id" from the end of the token table.
void CountPaddingFromStart(Json& config, int64_t vocabulary);

// The activation that Transformers has under `name`, such as "gelu_new".
Activation ActivationNamed(std::string_view name);

}  // namespace lockstep::models
