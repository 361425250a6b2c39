#include "models/transformer/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/math/portable_math.h"
#include "ops/math/fused.h"
#include "ops/ops.h"

namespace lockstep::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// "rope_scaling" is the older name of the settings, and wins.
const char* RopeKey(const Json& config) {
  return config["rope_scaling"].is_null() ? "rope_parameters" : "rope_scaling";
}

std::string RopeType(const Json& rope) {
  return rope.String("rope_type", rope.String("type", "default"));
}

// A scaling divides some frequencies by its factor. This gives how far pair i keeps its own
// frequency: 1 if it is not scaled, 0 if it is fully scaled.
using KeptShare = std::function<double(int64_t i, double frequency)>;

// Llama 3 decides by how many turns the pair makes over the original context.
KeptShare Llama3Share(const Json& rope, double context) {
  const double low = rope.Double("low_freq_factor", 1);
  const double high = rope.Double("high_freq_factor", 4);
  Require(high > low, "\"high_freq_factor\" must be above \"low_freq_factor\"");
  return [=](int64_t, double frequency) {
    return std::clamp((context * frequency / kTurn - low) / (high - low), 0.0, 1.0);
  };
}

// YaRN decides by the pair's place between those that make "beta_fast" and "beta_slow" turns.
KeptShare YarnShare(const Json& rope, double context, double base, double width) {
  const auto pair_with = [&](double turns) {
    return width * portable::Log(context / (turns * kTurn)) / (2 * portable::Log(base));
  };
  double first = pair_with(rope.Double("beta_fast", 32));
  double last = pair_with(rope.Double("beta_slow", 1));
  if (rope.Bool("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, width - 1);
  const double span = last == first ? 0.001 : last - first;
  return [=](int64_t i, double) {
    return 1 - std::clamp((static_cast<double>(i) - first) / span, 0.0, 1.0);
  };
}

}  // namespace

void DefaultRotaryBase(Json& config, double base) {
  if (config["rope_theta"].is_null() && config[RopeKey(config)]["rope_theta"].is_null())
    config.Set("rope_theta", base);
}

void ScreenRotary(Json& config) {
  constexpr char kOriginal[] = "original_max_position_embeddings";
  if (config["rope_scaling"] == Json(Json::Object())) config.Erase("rope_scaling");
  const char* key = RopeKey(config);
  Json rope = config[key];
  if (rope.is_null()) return;
  for (const auto& [name, value] : rope.AsObject()) {
    Require(!value.Is<Json::Object>(), "\"", key,
            "\" with settings for each type of layer is not supported");
  }
  const std::string type = RopeType(rope);
  if (type != "yarn" && type != "llama3") return;
  if (!config[kOriginal].is_null()) rope.Set(kOriginal, config[kOriginal]);
  // YaRN's factor extends the context, whether or not the count of positions was raised with it.
  const int64_t positions = Config(config).Size("max_position_embeddings", 2048, 1 << 30);
  const double original = rope.Double(kOriginal, static_cast<double>(positions));
  const double extended = std::min<double>(original * rope.Double("factor", 1), 1 << 30);
  if (type == "yarn" && extended >= static_cast<double>(positions + 1)) {
    if (rope[kOriginal].is_null()) rope.Set(kOriginal, positions);
    config.Set("max_position_embeddings", static_cast<int64_t>(extended));
  }
  config.Set(key, std::move(rope));
}

Rotary::Rotary(const Config& config, int64_t head_width, Pairing pairing)
    : pairing_(pairing),
      trained_positions_(config.Size("max_position_embeddings", 2048, 1 << 30)),
      positions_(trained_positions_) {
  Require(head_width % 2 == 0, "rotary positions need an even head width, not ", head_width);
  const Json& rope = config.json()[RopeKey(config.json())];
  config.Only("partial_rotary_factor", 1);
  config.Only("rope_interleaved", pairing == Pairing::kInterleaved);
  Config(rope).Only("partial_rotary_factor", 1);
  Config(rope).Only("mscale_all_dim", 0);
  const std::string type = RopeType(rope);
  const double base = rope.Double("rope_theta", config.json().Double("rope_theta", 10000));
  const auto trained = static_cast<double>(trained_positions_);
  const double context = rope.Double("original_max_position_embeddings", trained);
  const double factor = type == "default" ? 1 : rope.Double("factor", trained / context);
  Require(base > 1 && context >= 1 && factor >= 1 && factor <= 1e6,
          "the rotary base, factor or context length is out of range");
  const auto width = static_cast<double>(head_width);
  settings_ = {type, base, factor, context};

  KeptShare kept = [linear = type == "linear"](int64_t, double) { return linear ? 0.0 : 1.0; };
  if (type == "linear" || type == "dynamic") {
    positions_ = static_cast<int64_t>(trained * factor);
    if (type == "dynamic") dynamic_factor_ = factor;
  } else if (type == "llama3") {
    kept = Llama3Share(rope, context);
  } else if (type == "yarn") {
    kept = YarnShare(rope, context, base, width);
    amplitude_ = rope.Double("attention_factor", 0.1 * portable::Log(factor) + 1);
    if (!rope["attention_factor"].is_null()) settings_.attention_factor = amplitude_;
    settings_.has_usual_yarn_ramp = rope.Double("beta_fast", 32) == 32 &&
                                    rope.Double("beta_slow", 1) == 1 && rope.Bool("truncate", true);
  } else {
    Require(type == "default", "the rotary scaling '", type, "' is not supported");
  }
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_width / 2; ++i) {
    const double frequency = portable::Pow(base, -2 * static_cast<double>(i) / width);
    const double scaled = std::lerp(frequency / factor, frequency, kept(i, frequency));
    frequencies.push_back(static_cast<float>(scaled));
    settings_.slowdowns.push_back(static_cast<float>(frequency / scaled));
  }
  frequencies_ = Tensor::FromFloats({head_width / 2}, frequencies);
}

Rotation Rotary::At(const Tensor& positions, const Tensor& lengths) const {
  const auto column = [](const Tensor& x) { return Reshape(Cast(x, DType::kF32), {-1, 1}); };
  Tensor frequencies = frequencies_;
  if (dynamic_factor_ != 0) {
    // Past the trained length the base grows, so that the slowest pair slows by `stretch`.
    const Tensor excess = Maximum(column(lengths - static_cast<double>(trained_positions_)), 0);
    const Tensor stretch = excess * (dynamic_factor_ / static_cast<double>(trained_positions_)) + 1;
    const int64_t pairs = frequencies.dim(0).value();
    const Tensor place =
        Cast(Arange(pairs), DType::kF32) / static_cast<double>(std::max<int64_t>(1, pairs - 1));
    frequencies = frequencies / Pow(stretch, place);
  }
  const Tensor angles = column(positions) * frequencies;
  return {Cos(angles) * amplitude_, Sin(angles) * amplitude_, pairing_};
}

Tensor Rotation::operator()(const Tensor& x) const {
  return Rotate(x, cos, sin, pairing == Pairing::kInterleaved);
}

}  // namespace lockstep::models
