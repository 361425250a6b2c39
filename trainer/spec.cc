#include "trainer/spec.h"

#include "models/transformer/config.h"
#include "trainer/config/options.h"

namespace lockstep {
namespace {

template <typename T>
T Noted(Json& json, std::string_view key, T value) {
  json.Set(key, value);
  return value;
}

}  // namespace

int64_t ModelConfig::Size(std::string_view key, int64_t fallback) const {
  return Noted(json_, key, models::Config(json_).Size(key, fallback));
}

double ModelConfig::Number(std::string_view key, double fallback) const {
  return Noted(json_, key, json_.Double(key, fallback));
}

bool ModelConfig::Flag(std::string_view key, bool fallback) const {
  return Noted(json_, key, json_.Bool(key, fallback));
}

int64_t ModelConfig::Labels() const { return models::Config(json_).Labels(); }

const TrainerSpec& trainer::EmptySpec() {
  static const TrainerSpec* const empty = new TrainerSpec();
  return *empty;
}

}  // namespace lockstep
