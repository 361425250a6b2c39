// An op with a kernel and a gradient of one's own: a running sum along the last axis.
//
// The program fails unless the values are right, eagerly and compiled.
#include <iostream>

#include "lockstep.h"

namespace {

namespace ls = lockstep;

ls::CustomOp RunningSumOp(const std::string& name, bool backwards) {
  const auto types = [](const std::vector<ls::TensorType>& inputs) {
    ls::Require(inputs.size() == 1 && inputs[0].dtype == ls::DType::kF32 && inputs[0].rank() > 0,
                "it takes one f32 tensor with an axis");
    return inputs;
  };
  const auto kernel = [backwards](const std::vector<ls::HostArray>& in,
                                  const std::vector<ls::HostArray>& out) {
    const std::span<float> x = in[0].as<float>();
    const std::span<float> y = out[0].as<float>();
    float sum = 0;
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t at = backwards ? std::ssize(x) - 1 - i : i;
      sum = x[at] + (i % in[0].extents.back() == 0 ? 0 : sum);
      y[at] = sum;
    }
  };
  return {name, types, kernel};
}

const ls::CustomOp kFromLeft = RunningSumOp("running_sum", false);
const ls::CustomOp kFromRight = RunningSumOp("running_sum_backwards", true);

const ls::Function kRunningSum = {
    .name = "running_sum",
    .forward = [](ls::FunctionContext&, const ls::Tensors& inputs) { return kFromLeft(inputs); },
    .backward = [](const ls::FunctionContext&,
                   const ls::Tensors& gradients) { return kFromRight(gradients); }};

}  // namespace

int main() try {
  const ls::Tensor weight = ls::Tensor::FromFloats({3}, {1, 2, 3});
  weight.set_requires_grad(true);
  const ls::TensorFunction eager = [&](const ls::TensorMap& inputs) {
    const ls::Tensor sums = kRunningSum({inputs.at("x") * weight})[0];
    return ls::TensorMap{{"sums", sums}, {"gradient", ls::Gradients(ls::Sum(sums), {weight})[0]}};
  };
  const ls::TensorFunction compiled =
      ls::OrThrow(ls::Compile(eager, {{"x", {ls::DType::kF32, {ls::Dim::Named("batch"), 3}}}}));
  for (const ls::TensorFunction& function : {eager, compiled}) {
    const ls::TensorMap outputs = function({{"x", ls::Ones({2, 3})}});
    ls::Require(outputs.at("sums").ToFloats() == std::vector<float>{1, 3, 6, 1, 3, 6} &&
                    outputs.at("gradient").ToFloats() == std::vector<float>{6, 4, 2},
                "the values are wrong");
  }
  std::cout << "The op and its gradient are right in both modes.\n";
  return 0;
} catch (const ls::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
