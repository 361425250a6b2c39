#include "models/config.h"

#include "core/text.h"
#include "ops/ops.h"

namespace lockstep::models {

int64_t Config::Size(std::string_view key, int64_t fallback, int64_t limit) const {
  const int64_t size = json_.Int(key, fallback);
  Require(size >= 1 && size <= limit, "\"", key, "\" must be from 1 to ", limit, ", not ", size);
  return size;
}

double Config::NonNegative(std::string_view key, double fallback) const {
  const double value = json_.Double(key, fallback);
  Require(value >= 0, "\"", key, "\" cannot be negative");
  return value;
}

double Config::Rate(std::string_view key, double fallback) const {
  const double rate = NonNegative(key, fallback);
  Require(rate <= 1, "\"", key, "\" must be from 0 to 1, not ", rate);
  return rate;
}

int64_t Config::Labels() const {
  const Json& names = json_[json_["id2label"].is_null() ? "label2id" : "id2label"];
  if (names.is_null() || names.AsObject().empty()) return Size("num_labels", 2, 1 << 20);
  return std::ssize(names.AsObject());
}

void Config::Only(std::string_view key, const Json& supported) const {
  const Json& value = json_[key];
  if (value.is_null() || value == supported) return;
  Fail("\"", key, "\": ", Shortened(value.ToString()), " is not supported");
}

int64_t Config::HeadWidth(int64_t width, int64_t heads) {
  Require(width % heads == 0, "the ", heads, " attention heads do not divide the width of ", width);
  return width / heads;
}

Activation ActivationNamed(std::string_view name) {
  if (name == "gelu" || name == "gelu_python") return Gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return GeluTanh;
  if (name == "relu") return Relu;
  if (name == "silu" || name == "swish") return Silu;
  if (name == "tanh") return Tanh;
  Fail("the activation '", name, "' is not supported");
}

}  // namespace lockstep::models
