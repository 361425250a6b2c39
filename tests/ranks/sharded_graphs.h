// A random graph of all public ops, over weights that the tensor ranks shard or replicate.
#pragma once

#include <algorithm>

#include "ops/placement/value_placement.h"
#include "tests/support/dice.h"
#include "tests/support/modes.h"
#include "tests/support/op_cases.h"

namespace lockstep {

// Each value exists twice: as one process computes it, from weights that nobody cuts, and from
// their sharded twins. A step is drawn from the first's shapes. It is written as a model would be,
// with lengths that come from its operands, so it runs on either.
class ShardedGraph {
 public:
  // How often each kind of step met a sharded operand.
  struct Counts {
    std::map<std::string, int> accepted;
    std::map<std::string, int> refused;
  };

  // A refused step is left out, and must give the reason. Needs an open StepScope.
  ShardedGraph(uint64_t trial, Counts& counts)
      : dice_(trial), whole_(nn::Root(trial)), sharded_(nn::Root(trial)) {
    const std::vector<Shape> starts = {{3, 24}, {2, 3, 24}, {2, 13}, {13, 3}, {2, 12, 3}, {24, 2}};
    AddWeight(dice_.Among(starts), /*cut=*/true);
    for (int attempt = 0; attempt < 8; ++attempt) {
      // Mostly the newest sharded value.
      int64_t x = std::ssize(steps_) - 1;
      while (FindShard(values_[1][x]) == nullptr) --x;
      const Step step = Draw(dice_.OneIn(3) ? dice_.From(0, std::ssize(steps_) - 1) : x);
      if (!step.compute) continue;
      const bool meets_shard = std::ranges::any_of(
          step.operands, [&](size_t i) { return FindShard(values_[1][i]) != nullptr; });
      const std::string failure = FailureOf([&] { Append(step); });
      const bool refused = failure != "(no error)";
      if (refused) {
        EXPECT_THAT(failure, testing::HasSubstr("each tensor-parallel rank has only some"))
            << step.name;
        EXPECT_TRUE(meets_shard) << step.name;
      }
      if (meets_shard) ++(refused ? counts.refused : counts.accepted)[step.name];
    }
  }

  // Every value, and every weight's gradient, each named by its step.
  TensorMap Run(bool sharded) const {
    Tensors values;
    TensorMap outputs;
    Tensor loss = Zeros({});
    for (const Step& step : steps_) {
      const Tensor y = values.emplace_back(step.On(values, sharded));
      outputs[absl::StrCat(values.size(), " ", step.name)] = y;
      loss = loss + Sum(Sin(y) * Weights(values_[0][values.size() - 1].shape()));
    }
    Backward(loss);
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (steps_[i].compute) continue;
      outputs[absl::StrCat(i + 1, " gradient")] = Gradient(values[i]);
      ClearGradient(values[i]);
    }
    return outputs;
  }

 private:
  struct Owner : nn::Module {
    using Module::AddParameter;
    using Module::Module;
  };

  struct Step {
    Tensor On(const Tensors& values, bool sharded) const {
      if (!compute) return weights[sharded];
      Tensors in;
      for (const size_t i : operands) in.push_back(values[i]);
      return compute(in);
    }

    std::string name;
    std::vector<size_t> operands;
    std::function<Tensor(In)> compute;  // Null for a weight.
    std::array<Tensor, 2> weights;
  };

  void Append(const Step& step) {
    const Tensor whole = step.On(values_[0], false);
    values_[1].push_back(step.On(values_[1], true));
    values_[0].push_back(whole);
    steps_.push_back(step);
  }

  // Only long axes are cut, so that four ranks each have several indices. 13 is cut unevenly.
  size_t AddWeight(const Shape& shape, bool cut) {
    const std::string name = absl::StrCat("w", steps_.size());
    const Step step{.name = "weight",
                    .weights = {whole_.AddParameter(name, shape, nn::Uniform(1)),
                                sharded_.AddParameter(name, shape, nn::Uniform(1))}};
    nn::TensorPlan plan;
    for (int axis = 0; cut && axis < shape.size(); ++axis) {
      if (shape[axis].value() < 12 || (!plan.empty() && dice_.OneIn(2))) continue;
      plan = {{name, axis}};
      if (shape[axis] == 24)
        plan = {dice_.Among<nn::Cut>({plan[0], {name, axis, 12}, {name, axis, 0, 2}})};
    }
    nn::DivideWeights({step.weights[1]}, plan);
    Append(step);
    return steps_.size() - 1;
  }

  // An earlier value, or a new weight.
  size_t Like(const Shape& shape) {
    for (size_t i = values_[0].size(); i-- > 0;) {
      if (values_[0][i].shape() == shape && dice_.OneIn(2)) return i;
    }
    return AddWeight(shape, dice_.OneIn(2));
  }

  size_t BroadcastingTo(Shape shape) {
    for (Dim& length : shape) length = dice_.OneIn(3) ? 1 : length;
    shape.erase(shape.begin(), shape.begin() + dice_.From(0, dice_.From(0, std::ssize(shape))));
    return Like(shape);
  }

  // Integers below `count` that follow from a value, and are sharded if it is.
  static Tensor IdsFrom(const Tensor& x, int64_t count) {
    return Cast(Abs(Sin(x * 7)) * (static_cast<double>(count) - 0.5), DType::kI64);
  }

  // Gives a step with no function if the kind that it draws does not suit the value.
  Step Draw(size_t x) {
    const Shape shape = values_[0][x].shape();
    if (shape.empty() || shape.size() > 4 || NumElements(shape).value() > 1000) return {};
    const int axis = static_cast<int>(dice_.From(0, std::ssize(shape) - 1));
    switch (dice_.From(0, 4)) {
      case 0:
        return DrawElementwise(x, shape);
      case 1:
        return DrawRearrangement(x, shape, axis);
      case 2:
        return DrawAlongAxis(x, shape, axis);
      case 3:
        return DrawProduct(x, shape);
      default:
        return DrawComposite(x, shape);
    }
  }

  Step DrawElementwise(size_t x, const Shape& shape) {
    using Binary = Tensor (*)(const Operand&, const Operand&);
    const size_t other = BroadcastingTo(shape);
    const std::vector<size_t> pair = dice_.OneIn(2) ? std::vector{x, other} : std::vector{other, x};
    const auto unary = [](In in) {
      using Unary = Tensor (*)(const Tensor&);
      Tensor sum = in[0];
      for (const Unary f : std::vector<Unary>{Abs, Sign, Exp, Sin, Cos, Sigmoid, Relu, Gelu, GeluTanh, Silu, operator-})
        sum = sum + f(Tanh(in[0]));
      return sum / 8;
    };
    const auto binary = [](In in) {
      return Tanh(Maximum(in[0], in[1]) * in[0] - Minimum(in[0], in[1]) + in[1]);
    };
    const auto compare =
        dice_.Among<Binary>({Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual});
    return dice_.Among<Step>({
        {"Unary", {x}, unary},
        {"Binary", pair, binary},
        {"Pow", pair,
         [](In in) { return Log(Pow(Positive(in[0]), in[1])) / Sqrt(Positive(in[1])); }},
        {"Where", pair, [=](In in) { return Where(compare(in[0], in[1] + 0.1), in[0], in[1]); }},
    });
  }

  Step DrawRearrangement(size_t x, const Shape& shape, int axis) {
    const int rank = static_cast<int>(shape.size());
    const int64_t length = shape[axis].value();
    std::vector<int> order;
    for (int i = 0; i < rank; ++i) order.insert(order.begin() + dice_.From(0, i), i);
    const auto reshape = [axis](int removed, const Shape& inserted) {
      return [=](In in) {
        Shape to = in[0].shape();
        to.erase(to.begin() + axis, to.begin() + axis + removed);
        to.insert(to.begin() + axis, inserted.begin(), inserted.end());
        return Reshape(in[0], to);
      };
    };
    const auto second_half = [axis](In in) {
      const int64_t own = in[0].dim(axis).value();
      return Split(in[0], axis, {own / 2, own - own / 2})[1];
    };
    const auto repeat = [](In in) {
      Shape to = in[0].shape();
      to.insert(to.begin(), 2);
      return BroadcastTo(in[0], to);
    };
    std::vector<Step> steps = {
        {"Permute", {x}, [=](In in) { return Transpose(Permute(in[0], order), 0, axis); }},
        {"Unsqueeze", {x}, [=](In in) { return Unsqueeze(in[0], axis); }},
        {"BroadcastTo", {x}, repeat},
        {"Concat", {x, Like(shape)}, [=](In in) { return Concat(in, axis); }}};
    if (axis + 1 < rank) steps.push_back({"Reshape to join", {x}, reshape(2, {-1})});
    if (length >= 24 && length % 2 == 0)
      steps.push_back({"Reshape to split", {x}, reshape(1, {-1, 2})});
    if (length % 2 == 0) steps.push_back({"Split", {x}, second_half});
    if (length > 2)
      steps.push_back({"Slice", {x}, [=](In in) { return Slice(in[0], axis, 1, -1); }});
    return dice_.Among(steps);
  }

  Step DrawAlongAxis(size_t x, const Shape& shape, int axis) {
    const bool keep = dice_.OneIn(2);
    const int64_t length = shape[axis].value();
    const int64_t width = shape.back().value();
    const size_t row = Like({width});
    const size_t labels = Like({shape.begin(), shape.end() - 1});
    return dice_.Among<Step>({
        {"Sum", {x}, [=](In in) { return Tanh(Sum(in[0], {axis}, keep)); }},
        {"Mean", {x}, [=](In in) { return Mean(in[0], {axis, 0}, keep); }},
        {"Max", {x}, [=](In in) { return Max(in[0], {axis}, keep); }},
        {"Count", {x}, [=](In in) { return Cast(Sum(Less(in[0], 0.1), {axis}), DType::kF32) / 9; }},
        {"ArgMax", {x}, [](In in) { return Sin(Cast(ArgMax(in[0]), DType::kF32)); }},
        {"Gather",
         {x, Like(shape)},
         [=](In in) { return Gather(in[0], axis, IdsFrom(in[1], length)); }},
        {"LayerNorm", {x, row}, [](In in) { return LayerNorm(in[0], in[1], in[1], 0.1); }},
        {"RmsNorm", {x, row}, [](In in) { return RmsNorm(in[0], in[1], 0.1); }},
        {"Softmax", {x}, [=](In in) { return keep ? Softmax(in[0]) : LogSoftmax(in[0]); }},
        {"CrossEntropy",
         {x, labels},
         [=](In in) {
           return CrossEntropy(in[0],
                               Where(Less(in[1], -0.5), kIgnoreLabel, IdsFrom(in[1], width)));
         }},
    });
  }

  Step DrawProduct(size_t x, const Shape& shape) {
    const Dim& width = shape.back();
    const int64_t out = dice_.Among<int64_t>({3, 13, 24});
    const bool out_in = dice_.OneIn(2);
    const WeightLayout layout = out_in ? WeightLayout::kOutIn : WeightLayout::kInOut;
    switch (dice_.From(0, 3)) {
      case 0:
        return {"Embedding", {x, Like({out, dice_.Among<int64_t>({2, 12})})}, [=](In in) {
                  return Embedding(in[1], IdsFrom(in[0], out));
                }};
      case 1: {
        if (shape.size() < 2) return {};
        Shape other(shape.begin() + dice_.From(0, std::ssize(shape) - 2), shape.end() - 2);
        other.insert(other.end(), {width, out});
        return {"MatMul", {x, Like(other)}, [](In in) { return Tanh(MatMul(in[0], in[1]) / 3); }};
      }
      default:
        return {"Linear",
                {x, Like(out_in ? Shape{out, width} : Shape{width, out}), Like({out})},
                [=](In in) { return Tanh(Linear(in[0], in[1], in[2], layout) / 3); }};
    }
  }

  Step DrawComposite(size_t x, const Shape& shape) {
    if (shape.size() == 3 && shape[2] == 24) {
      const Shape key = {shape[0], 2, dice_.Among<int64_t>({2, 8, 24, 24})};
      return {"Attention", {x, Like(key), Like(key), Like({12, shape[1] + 1})}, [](In in) {
                const auto heads = [](const Tensor& t) {
                  return Reshape(t, {t.dim(0), t.dim(1), -1, 2});
                };
                return Attention(heads(in[0]), heads(in[1]), heads(in[2]),
                                 {.causal = true, .relative_bias = in[3], .dropout = 0.25});
              }};
    }
    // Its backward, like any user's, knows nothing of ranks.
    const Function scale{.name = "scale",
                         .forward =
                             [](FunctionContext& context, In in) {
                               context.saved = in;
                               return Tensors{in[0] * in[1]};
                             },
                         .backward =
                             [](const FunctionContext& context, In dy) {
                               return Tensors{dy[0] * context.saved[1],
                                              Sum(dy[0] * context.saved[0])};
                             }};
    const auto block = [](In in) { return Tensors{Dropout(Tanh(in[0] * in[1]), 0.25)}; };
    return dice_.Among<Step>({
        {"Dropout", {x}, [](In in) { return Dropout(in[0], 0.25); }},
        {"Function", {x, Like({})}, [=](In in) { return scale(in)[0]; }},
        {"Recompute", {x, BroadcastingTo(shape)}, [=](In in) { return Recompute(block, in)[0]; }},
        {"Losses",
         {x, Like(shape)},
         [](In in) {
           return Tanh(SquaredError(in[0], in[1])) +
                  BinaryCrossEntropyWithLogits(in[0] + 0.1, in[1]);
         }},
        {"Constants",
         {x},
         [](In in) {
           const Tensor ones = Ones(in[0].shape()) * LengthAsTensor(2);
           return in[0] / ones + Sum(Cast(Arange(2), DType::kF32));
         }},
    });
  }

  Dice dice_;
  Owner whole_;
  Owner sharded_;
  std::vector<Step> steps_;
  std::array<Tensors, 2> values_;  // Of each step: one process's, and the sharded one.
};

}  // namespace lockstep
