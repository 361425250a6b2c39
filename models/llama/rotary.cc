#include "models/llama/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/sequence.h"
#include "ops/ops.h"

namespace lockstep::models::llama {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Each scaling slows some frequencies by its factor. These give the share of pair i's that it
// keeps.
using KeptShare = std::function<double(int64_t i, double frequency)>;

// By how many turns the pair makes over the original context.
KeptShare Llama3Share(const Json& rope, double context) {
  const double low = rope.Double("low_freq_factor", 1);
  const double high = rope.Double("high_freq_factor", 4);
  Require(high > low, "\"high_freq_factor\" must be above \"low_freq_factor\"");
  return [=](int64_t, double frequency) {
    return std::clamp((context * frequency / kTurn - low) / (high - low), 0.0, 1.0);
  };
}

// By the pair's place between those that make "beta_fast" and "beta_slow" turns.
KeptShare YarnShare(const Json& rope, double context, double base, double width) {
  const auto pair_with = [&](double turns) {
    return width * std::log(context / (turns * kTurn)) / (2 * std::log(base));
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

Rotary::Rotary(const Config& config, int64_t head_width)
    : trained_positions_(config.Size("max_position_embeddings", 2048, 1 << 30)),
      positions_(trained_positions_) {
  Require(head_width % 2 == 0, "rotary positions need an even head width, not ", head_width);
  // The first name is the older one.
  const Json& rope =
      config.json()[config.json()["rope_scaling"].is_null() ? "rope_parameters" : "rope_scaling"];
  config.Only("partial_rotary_factor", 1);
  config.Only("rope_interleaved", false);
  Config(rope).Only("partial_rotary_factor", 1);
  Config(rope).Only("mscale_all_dim", 0);
  const std::string type = rope.String("rope_type", rope.String("type", "default"));
  const double base = rope.Double("rope_theta", config.json().Double("rope_theta", 10000));
  const auto trained = static_cast<double>(trained_positions_);
  const double context = rope.Double("original_max_position_embeddings", trained);
  const double factor = type == "default" ? 1 : rope.Double("factor", trained / context);
  Require(base > 1 && context >= 1 && factor >= 1 && factor <= 1e6,
          "the rotary base, factor or context length is out of range");
  const auto width = static_cast<double>(head_width);

  KeptShare kept = [linear = type == "linear"](int64_t, double) { return linear ? 0.0 : 1.0; };
  if (type == "linear" || type == "dynamic") {
    positions_ = static_cast<int64_t>(trained * factor);
    if (type == "dynamic") dynamic_factor_ = factor;
  } else if (type == "llama3") {
    kept = Llama3Share(rope, context);
  } else if (type == "yarn") {
    kept = YarnShare(rope, context, base, width);
    amplitude_ = rope.Double("attention_factor", 0.1 * std::log(factor) + 1);
  } else {
    Require(type == "default", "the rotary scaling '", type, "' is not supported");
  }
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_width / 2; ++i) {
    const double frequency = std::pow(base, -2 * static_cast<double>(i) / width);
    frequencies.push_back(
        static_cast<float>(std::lerp(frequency / factor, frequency, kept(i, frequency))));
  }
  frequencies_ = Tensor::FromFloats({head_width / 2}, frequencies);
}

Rotation Rotary::At(const Dim& past, const Dim& count) const {
  Tensor frequencies = frequencies_;
  if (dynamic_factor_ != 0) {
    // Past the trained length the base grows, so that the slowest pair slows by `stretch`.
    const Tensor excess = Maximum(LengthAsTensor(past + count - trained_positions_), 0);
    const Tensor stretch = excess * (dynamic_factor_ / static_cast<double>(trained_positions_)) + 1;
    const int64_t pairs = frequencies.dim(0).value();
    const Tensor place =
        Cast(Arange(pairs), DType::kF32) / static_cast<double>(std::max<int64_t>(1, pairs - 1));
    frequencies = frequencies / Pow(stretch, place);
  }
  const Tensor angles =
      Reshape(Cast(PositionsAfter(past, count), DType::kF32), {count, 1, 1}) * frequencies;
  const Tensor cos = Cos(angles) * amplitude_;
  const Tensor sin = Sin(angles) * amplitude_;
  return {Concat({cos, cos}, -1), Concat({-sin, sin}, -1)};
}

Tensor Rotation::operator()(const Tensor& x) const {
  const int64_t half = x.dim(-1).value() / 2;
  const Tensors halves = Split(x, -1, {half, half});
  const Tensor turned = Concat({halves[1], halves[0]}, -1) * signed_sin;
  return x * cos + turned;
}

}  // namespace lockstep::models::llama
