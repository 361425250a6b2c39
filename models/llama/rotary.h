// Rotary position embeddings, with the scalings "linear", "dynamic", "yarn" and "llama3".
#pragma once

#include "models/config.h"

namespace lockstep::models::llama {

// Turns element i of a head with element i + width / 2, by an angle that grows with the position.
struct Rotation {
  // `x` is [batch, length, heads, width].
  Tensor operator()(const Tensor& x) const;

  Tensor cos;
  Tensor signed_sin;
};

class Rotary {
 public:
  Rotary(const Config& config, int64_t head_width);

  // How many positions the model has, with its scaling.
  int64_t positions() const { return positions_; }

  // For `count` tokens that follow `past` others.
  Rotation At(const Dim& past, const Dim& count) const;

 private:
  int64_t trained_positions_;
  int64_t positions_;
  double dynamic_factor_ = 0;
  double amplitude_ = 1;
  Tensor frequencies_;  // [width / 2]
};

}  // namespace lockstep::models::llama
