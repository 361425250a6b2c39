// The common layers. Their parameters have PyTorch's names, shapes and default initial values.
#pragma once

#include "nn/module.h"
#include "ops/ops.h"

namespace lockstep::nn {

struct LinearOptions {
  bool bias = true;
  WeightLayout layout = WeightLayout::kOutIn;

  // If set, the bias starts at zero. Otherwise both are uniform within 1 / sqrt(in).
  Initializer initializer;

  bool is_output = false;  // It gives the model's logits, so LoRA's "all-linear" leaves it out.
};

class Linear : public Module {
 public:
  Linear(const Place& place, int64_t in, int64_t out, const LinearOptions& options = {});

  Tensor operator()(const Tensor& x) const;

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  WeightLayout layout_;
  Tensor weight_;
  Tensor bias_;
};

class Embedding : public Module {
 public:
  Embedding(const Place& place, int64_t count, int64_t width, Initializer initializer = Normal(1));

  Tensor operator()(const Tensor& ids) const;

  const Tensor& weight() const { return weight_; }

 private:
  Tensor weight_;
};

class LayerNorm : public Module {
 public:
  LayerNorm(const Place& place, int64_t width, double epsilon = 1e-5);

  Tensor operator()(const Tensor& x) const;

 private:
  double epsilon_;
  Tensor weight_;
  Tensor bias_;
};

class RmsNorm : public Module {
 public:
  RmsNorm(const Place& place, int64_t width, double epsilon = 1e-6);

  Tensor operator()(const Tensor& x) const;

 private:
  double epsilon_;
  Tensor weight_;
};

// Does nothing outside training.
class Dropout : public Module {
 public:
  Dropout(const Place& place, double rate) : Module(place), rate_(rate) {}

  Tensor operator()(const Tensor& x) const;

 private:
  double rate_;
};

}  // namespace lockstep::nn
