// A random graph of ops on matrices, whose values are used several times or not at all.
#pragma once

#include "tests/support/dice.h"
#include "tests/support/op_cases.h"

namespace lockstep {

// Its ops are smooth and keep values near one, so that finite differences hold.
class RandomGraph {
 public:
  RandomGraph(uint64_t trial, In inputs) : dice_(trial), values_(inputs) {}

  Tensor Draw() {
    for (int64_t left = dice_.From(3, 12); left > 0; --left) values_.push_back(Next(Recent()));
    Tensor y = values_.back();
    // Every input has a gradient.
    for (size_t i = 0; i + 1 < values_.size(); ++i) {
      if (i < kInputs || dice_.OneIn(3)) y = y + 0.3 * Mean(Sin(values_[i]));
    }
    return y;
  }

  static Case Of(uint64_t trial) {
    return {"", {{kN, 3}, {3, 4}, {kN, 4}}, [trial](In x) { return RandomGraph(trial, x).Draw(); }};
  }

 private:
  static constexpr size_t kInputs = 3;

  Tensor Recent() {
    return values_[dice_.OneIn(2) ? values_.size() - 1 : dice_.From(0, std::ssize(values_) - 1)];
  }

  // A value of that shape, which is an earlier one repeated and cut. A named length is averaged
  // away unless it is the one wanted, so the draws do not depend on it.
  Tensor Like(bool open_rows, const Dim& rows, int64_t columns) {
    const size_t index = dice_.From(0, std::ssize(values_) - 1);
    Tensor x = values_[index];
    if (!open_rows || !open_[index]) x = BroadcastTo(Mean(x, {0}, true), {rows, x.dim(1)});
    return Slice(Concat(Tensors(columns, x), 1), 1, 0, columns);
  }

  Tensor Next(const Tensor& x) {
    const bool open =
        open_[std::ranges::find(values_, &x.impl(), [](const Tensor& t) { return &t.impl(); }) -
              values_.begin()];
    open_.push_back(open);
    const int64_t width = x.dim(1).value();
    const auto other = [&] { return Like(open, x.dim(0), width); };
    const auto row = [&] { return Reshape(Like(false, 1, width), {width}); };
    switch (dice_.From(0, 13)) {
      case 0:
        return dice_.Among<Tensor (*)(const Tensor&)>(
            {Tanh, Sin, Cos, Sigmoid, Gelu, GeluTanh, Silu, Softmax})(x);
      case 1:
        return 0.5 * (x + other());
      case 2:
        return Tanh(x) * other();
      case 3:
        return x / (1 + Positive(other()));
      case 4:
        return x - row();
      case 5:
        return Tanh(MatMul(x, Transpose(Like(false, dice_.From(1, 4), width) * Weights({width}))));
      case 6:
        return LayerNorm(x + 4 * Cast(Arange(width), DType::kF32), row() * 0.5, Zeros({width}));
      case 7:
        return RmsNorm(Positive(x), row());
      case 8:
        return Dropout(x, 0.25);
      case 9:
        return width < 6 ? Concat({x, other()}, 1) : Slice(x, 1, 1, 4);
      case 10:
        return Recompute([&](In in) { return Tensors{Dropout(Tanh(in[0] * other()), 0.25)}; },
                         {x})[0];
      case 11:
        return Log(Positive(x));
      case 12: {
        const Tensor heads = Reshape(Tanh(x), {1, x.dim(0), 1, width});
        return Reshape(
            Attention(heads, heads, Reshape(other(), heads.shape()), {.causal = dice_.OneIn(2)}),
            x.shape());
      }
      default:
        open_.back() = false;
        return Tanh(MatMul(Transpose(x), other()));
    }
  }

  Dice dice_;
  Tensors values_;
  std::vector<bool> open_ = {true, false, true};  // Whether each value's rows are the named length.
};

}  // namespace lockstep
