// Checked reading of a config.json. Each error names the key.
#pragma once

#include <string>
#include <string_view>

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

  // From 1 to `limit`.
  int64_t Size(std::string_view key, int64_t fallback, int64_t limit = kMaxSize) const;

  // From 0 to 1.
  double Rate(std::string_view key, double fallback) const;
  double NonNegative(std::string_view key, double fallback) const;
  bool Flag(std::string_view key, bool fallback) const { return json_.Bool(key, fallback); }

  // How many outputs a classifier has.
  int64_t Labels() const;

  // Refuses any value but null and `supported`.
  void Only(std::string_view key, const Json& supported) const;

  // The width of each of `heads` heads, which must divide `width`.
  static int64_t HeadWidth(int64_t width, int64_t heads);

 private:
  const Json& json_;
};

// By Transformers' name, such as "gelu_new".
Activation ActivationNamed(std::string_view name);

}  // namespace lockstep::models
