// A small use of every op that has a gradient, and of the ops that its gradient calls.
#pragma once

#include "core/math/random.h"
#include "lockstep.h"
#include "ops/autodiff/linear_cross_entropy.h"
#include "ops/autodiff/mixture.h"
#include "ops/math/fused.h"
#include "ops/math/unpadded.h"

namespace lockstep {

using In = const Tensors&;

// Rows of a test's inputs. It has a name when tracing, and is 1 and 3 in turn when running.
inline const Dim kN = Dim::Named("n");

struct Case {
  std::string name;
  std::vector<Shape> shapes;
  std::function<Tensor(In)> function;
};

// The ops that only a job of several ranks has. tests/ranks checks that it runs each, and
// tests/library that it runs all others.
inline constexpr std::string_view kOpsOfSeveralRanks[] = {"all_gather",
                                                          "all_reduce",
                                                          "copy_to_tensor_ranks",
                                                          "gather_shards",
                                                          "receive",
                                                          "reduce_scatter",
                                                          "scatter_gradients",
                                                          "send",
                                                          "sharded_cross_entropy",
                                                          "spread_experts",
                                                          "spread_experts_grad",
                                                          "sum_over",
                                                          "sum_over_stages",
                                                          "sum_over_tensor_ranks",
                                                          "swap_parts",
                                                          "take_part",
                                                          "wait",
                                                          "wait_all"};

// `programs` is the text of some programs.
inline bool HasOp(const std::string& programs, std::string_view op) {
  return programs.find(absl::StrCat(" ", op, "(")) != std::string::npos ||
         programs.find(absl::StrCat("\n", op, "(")) != std::string::npos;
}

inline Tensor Positive(const Tensor& x) { return x * x + 0.5; }

// 0, 1, 1, 1, ...: indices that repeat.
inline Tensor Indices(const Shape& shape) {
  return Reshape(Minimum(Arange(NumElements(shape)), 1), shape);
}

inline Tensor SquareWithOwnBackward(const Tensor& x) {
  const Function square{.name = "square",
                        .forward =
                            [](FunctionContext& context, In in) {
                              context.saved = in;
                              return Tensors{in[0] * in[0]};
                            },
                        .backward = [](const FunctionContext& context,
                                       In dy) { return Tensors{dy[0] * context.saved[0] * 2}; }};
  return square({x})[0];
}

inline Tensor MaskedAttention(In x) {
  const Tensor mask = NotEqual(BroadcastTo(Arange(4), {x[0].dim(0), 4}), 1);
  return Attention(x[0], x[1], x[2],
                   {.causal = true, .key_mask = mask, .relative_bias = x[3], .dropout = 0.3});
}

// Three experts, of which the first gets every token and the last none.
inline Tensor MixtureOfThree(In x) {
  const Tensor scores = BroadcastTo(Tensor::FromFloats({3}, {2, 1, 1}), {x[0].dim(0), 3});
  return MixExperts(x[0], Cast(x[1], DType::kF32), Route(scores, 2),
                    {{x[2], x[3], x[4], x[5], x[6], x[7], x[3], x[5], x[4]}, Silu});
}

// Rows of two tokens, and then one of three.
inline Tensor AttentionAndDropoutWithoutPadding(In x) {
  const UnpaddedRows rows{Arange(x[0].dim(0)) * 2, 3};
  const UnpaddedScope scope(rows);
  const auto tokens = [](const Tensor& pairs, const Tensor& last) {
    return Unsqueeze(Concat({Reshape(pairs, {-1, 1, 2}), last}, 0), 0);
  };
  const Tensor key = tokens(x[1], x[2]);
  return Dropout(UnpaddedAttention(tokens(x[0], x[2]), key, Sin(key),
                                   {.relative_bias = x[3], .dropout = 0.3}, rows, rows),
                 0.3);
}

// Three chunks, of which the first is computed again.
inline Tensor ChunkedLoss(In x) {
  const Tensor labels = Minimum(Arange(x[0].dim(0)) * 3 + 1, 4);
  return LinearCrossEntropy(x[0], {x[1], x[2], 3}, labels, {.classes = 2, .kept_classes = 3})
      .losses;
}

inline Tensor ChunkedLossOfFrozenLayer(In x) {
  const Tensor weight = Cast(Reshape(Sin(Cast(Arange(15), DType::kF32)), {5, 3}), x[0].dtype());
  return LinearCrossEntropy(x[0], {weight}, Arange(x[0].dim(0)) * 2, {.classes = 2}).losses;
}

inline Tensor RotaryPositions(In x) {
  const Tensor angles = Reshape(Cast(Arange(4), DType::kF32), {2, 2});
  return Rotate(Rotate(x[0], Cos(angles), Sin(angles), false), Cos(angles), Sin(angles), true);
}

// What the pass `fuse` joins.
inline Tensor ResidualAndNorm(In x) {
  const Tensor sum = x[0] + Dropout(Sin(x[0]), 0.3);
  return sum + LayerNorm(sum, x[1], x[2]);
}

// Whose split and whose gradient's concatenation that pass removes.
inline Tensor JointAttention(In x) {
  const Tensors heads = Split(x[0], 2, {2, 2, 2});
  return Attention(heads[0], heads[1], heads[2],
                   {.causal = true, .relative_bias = x[1], .dropout = 0.3});
}

inline std::vector<Case> Cases() {
  std::vector<Case> cases = {
      {"add", {{kN, 3}, {3}}, [](In x) { return x[0] + x[1]; }},
      {"experts",
       {{kN, 2}, {kN, 2}, {3, 2}, {3, 2}, {2, 3}, {3, 2}, {3, 2}, {2, 3}},
       MixtureOfThree},
      {"subtract", {{kN, 1}, {1, 3}}, [](In x) { return -x[0] - x[1]; }},
      {"multiply", {{kN, 3}, {}}, [](In x) { return x[0] * x[1] * x[0]; }},
      {"divide", {{kN, 3}, {kN, 1}}, [](In x) { return x[0] / Positive(x[1]); }},
      {"power", {{kN, 3}, {3}}, [](In x) { return Pow(Positive(x[0]), x[1]) + Pow(x[0], 2); }},
      {"extremes",
       {{kN, 3}, {3}},
       [](In x) { return Maximum(x[0], x[1]) * Minimum(x[0], x[1] * 3); }},
      {"where",
       {{kN, 3}, {3}},
       [](In x) { return Where(Less(x[0], 0), x[1], Where(GreaterEqual(x[1], 0), x[0], 2)); }},
      {"log_sqrt", {{kN, 3}}, [](In x) { return Log(Positive(x[0])) + Sqrt(Positive(x[0])); }},
      {"shapes", {{kN, 2, 3}}, [](In x) { return Reshape(Permute(x[0], {2, 0, 1}), {-1, 2}); }},
      {"broadcast",
       {{kN}},
       [](In x) { return Transpose(BroadcastTo(Unsqueeze(x[0], 1), {2, x[0].dim(0), 3})); }},
      {"slice", {{kN, 4}}, [](In x) { return Slice(Slice(x[0], -1, 1, -1), 0, -1, x[0].dim(0)); }},
      {"joint_attention", {{1, 3, 6, 2}, {2, 5}, {kN}}, JointAttention},
      {"split", {{kN, 4}}, [](In x) { return Split(x[0], 1, {1, 2, 1})[1]; }},
      {"concat", {{kN, 2}, {3, 2}}, [](In x) { return Concat({x[0], x[1], x[0]}, 0); }},
      {"gather", {{kN, 3}}, [](In x) { return Gather(x[0], 1, Indices({x[0].dim(0), 4})); }},
      {"embedding",
       {{3, 2}, {kN}},
       [](In x) { return Embedding(x[0], Indices({x[1].dim(0), 3})); }},
      {"sums",
       {{kN, 2, 3}},
       [](In x) { return Sum(x[0], {0, -1}, true) * Mean(x[0], {0}) + Mean(x[0]); }},
      {"max",
       {{kN, 3}},
       [](In x) { return Max(x[0], {1}) * Cast(ArgMax(x[0]) + 1, x[0].dtype()); }},
      {"matmul", {{kN, 3}, {3, 2}}, [](In x) { return MatMul(x[0], x[1]); }},
      {"batched_matmul",
       {{kN, 1, 2, 3}, {2, 3, 2}, {2, 2}},
       [](In x) { return MatMul(MatMul(x[0], x[1]), x[2]); }},
      {"linear",
       {{kN, 2, 3}, {4, 3}, {4}},
       [](In x) { return Linear(Linear(x[0], x[1], x[2]), x[1], {}, WeightLayout::kInOut); }},
      {"attention", {{kN, 3, 2, 2}, {kN, 4, 1, 2}, {kN, 4, 1, 2}, {2, 6}}, MaskedAttention},
      {"attention_in_a_window",
       {{kN, 3, 2, 2}, {kN, 4, 1, 2}, {kN, 4, 1, 2}},
       [](In x) {
         return Attention(x[0], x[1], x[2], {.causal = true, .dropout = 0.3, .window = 2});
       }},
      {"unpadded", {{kN, 4}, {kN, 4}, {1, 1, 2}, {1, 5}}, AttentionAndDropoutWithoutPadding},
      {"chunked_loss", {{kN, 3}, {5, 3}, {5}}, ChunkedLoss},
      {"chunked_loss_of_frozen_layer", {{kN, 3}}, ChunkedLossOfFrozenLayer},
      {"rotary", {{kN, 2, 1, 4}}, RotaryPositions},
      {"gated", {{kN, 3}, {kN, 3}}, [](In x) { return Gated(Silu, x[0], x[1]); }},
      {"residual", {{kN, 5}, {5}, {5}}, ResidualAndNorm},
      {"norms",
       {{kN, 5}, {5}, {5}},
       [](In x) { return LayerNorm(x[0], x[1], x[2]) + RmsNorm(x[0], x[2]); }},
      {"norms_of_heads",
       {{1, kN, 2, 3}, {3}, {3}},
       [](In x) { return LayerNorm(x[0], x[1], x[2]) + RmsNorm(x[0], x[2]); }},
      {"dropout", {{kN, 9}}, [](In x) { return Dropout(Dropout(x[0], 0.3), 0.3); }},
      {"cross_entropy",
       {{kN, 2, 3}},
       [](In x) { return CrossEntropy(x[0], Indices({x[0].dim(0), 2})); }},
      {"losses",
       {{kN}, {kN}},
       [](In x) { return SquaredError(x[0], x[1]) + BinaryCrossEntropyWithLogits(x[0], x[1]); }},
      {"function", {{kN, 2}}, [](In x) { return SquareWithOwnBackward(x[0] * 2) + x[0]; }},
  };
  const std::map<std::string, Tensor (*)(const Tensor&)> unary = {{"abs", Abs},
                                                                  {"sign", Sign},
                                                                  {"exp", Exp},
                                                                  {"sin", Sin},
                                                                  {"cos", Cos},
                                                                  {"tanh", Tanh},
                                                                  {"relu", Relu},
                                                                  {"gelu", Gelu},
                                                                  {"silu", Silu},
                                                                  {"sigmoid", Sigmoid},
                                                                  {"gelu_tanh", GeluTanh},
                                                                  {"softmax", Softmax},
                                                                  {"log_softmax", LogSoftmax}};
  for (const auto& [name, function] : unary) {
    cases.push_back({name, {{kN, 3}}, [function](In x) { return function(x[0]); }});
  }
  return cases;
}

// Apart from each other and from zero, so that no small step crosses a kink.
inline TensorMap InputsFor(const Case& test, int64_t n, DType dtype = DType::kF32) {
  TensorMap inputs;
  for (const Shape& shape : test.shapes) {
    const Extents extents = Evaluate(shape, {{"n", n}});
    std::vector<float> values(NumElements(extents));
    for (int i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(PermuteIndex(inputs.size(), i, 40) - 20) * 0.07F +
                  0.02F * static_cast<float>(inputs.size() + 1);
    }
    inputs[absl::StrCat("x", inputs.size())] =
        Cast(Tensor::FromFloats(ToShape(extents), values), dtype);
  }
  return inputs;
}

inline Tensor Weights(const Shape& shape) {
  return Reshape(Cos(Cast(Arange(NumElements(shape)), DType::kF32)), shape);
}

// "y", and the gradient of its weighted sum for each input.
inline TensorFunction WithGradients(const Case& test) {
  return [&](const TensorMap& named) {
    Tensors inputs;
    for (const auto& [name, input] : named)
      inputs.emplace_back(input.Detach()).set_requires_grad(true);
    TensorMap outputs = {{"y", test.function(inputs)}};
    const Tensors gradients =
        Gradients(Sum(Cast(outputs["y"], DType::kF32) * Weights(outputs["y"].shape())), inputs);
    for (size_t i = 0; i < inputs.size(); ++i) outputs[absl::StrCat("x", i)] = gradients[i];
    return outputs;
  };
}

inline InputTypes TypesFor(const Case& test, DType dtype = DType::kF32) {
  InputTypes types;
  for (const Shape& shape : test.shapes) types[absl::StrCat("x", types.size())] = {dtype, shape};
  return types;
}

inline CompiledFunction Compiled(const Case& test, DType dtype = DType::kF32) {
  return OrThrow(Compile(WithGradients(test), TypesFor(test, dtype)));
}

// Always as the first step, so that dropout repeats its mask.
inline TensorMap Call(const TensorFunction& function, const TensorMap& inputs) {
  StepCounter steps(1);
  const StepScope step(steps);
  return function(inputs);
}

}  // namespace lockstep
