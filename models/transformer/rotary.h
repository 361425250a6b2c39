// Rotary position embeddings, with the scalings "linear", "dynamic", "yarn" and "llama3".
#pragma once

#include <optional>

#include "models/transformer/config.h"

namespace lockstep::models {

// Which two elements of a head make pair i.
enum class Pairing : uint8_t {
  kHalves,       // i and i + width / 2
  kInterleaved,  // 2i and 2i + 1
};

// Turns each pair of a head's elements by an angle that grows with the position.
struct Rotation {
  // `x` is [batch, length, heads, width].
  Tensor operator()(const Tensor& x) const;

  Tensor cos;  // [length, width / 2]
  Tensor sin;
  Pairing pairing;
};

// Gives `config` this base of the frequencies, unless it has one under any of its names.
void DefaultRotaryBase(Json& config, double base);

// Part of a Family::screen. Refuses settings for each type of layer, and applies the keys that
// override others.
void ScreenRotary(Json& config);

// What config.json says, with its defaults, for those who write it in another format.
struct RotarySettings {
  std::string type;
  double base;
  double factor;
  double original_positions;
  bool has_usual_yarn_ramp;
  std::optional<double> attention_factor;  // YaRN's, if it does not follow from `factor`.
  std::vector<float> slowdowns;            // By which the scaling divides each pair's frequency.
};

class Rotary {
 public:
  Rotary(const Config& config, int64_t head_width, Pairing pairing = Pairing::kHalves);

  // How many positions the model has, with its scaling.
  int64_t positions() const { return positions_; }

  // Up to this length of a row, the angles follow from the position alone.
  int64_t stable_length() const { return dynamic_factor_ != 0 ? trained_positions_ : INT64_MAX; }

  Pairing pairing() const { return pairing_; }
  const RotarySettings& settings() const { return settings_; }

  // For tokens at these i64 `positions`. `lengths` has that of each one's row, or one for all.
  Rotation At(const Tensor& positions, const Tensor& lengths) const;

 private:
  RotarySettings settings_;
  Pairing pairing_;
  int64_t trained_positions_;
  int64_t positions_;
  double dynamic_factor_ = 0;
  double amplitude_ = 1;
  Tensor frequencies_;  // [width / 2]
};

}  // namespace lockstep::models
