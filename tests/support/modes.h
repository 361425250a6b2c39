// For tests of the library that run in both modes.
#pragma once

#include "core/testing.h"
#include "lockstep.h"

namespace lockstep {

class InBothModes : public testing::TestWithParam<bool> {
 protected:
  // `function` itself, or compiled for inputs like `example`.
  static TensorFunction Runnable(const TensorFunction& function, const TensorMap& example = {},
                                 const CompileOptions& options = {}) {
    if (!GetParam()) return function;
    InputTypes types;
    for (const auto& [name, input] : example) types[name] = input.type();
    return OrThrow(Compile(function, types, options));
  }
};

#define IN_BOTH_MODES(suite)                                          \
  using suite = InBothModes; /* NOLINT(bugprone-macro-parentheses) */ \
  INSTANTIATE_TEST_SUITE_P(Modes, suite, testing::Bool(),             \
                           [](const auto& info) { return info.param ? "static" : "eager"; })

// Two layers with dropout, and a residual.
class TestBlock : public nn::Module {
 public:
  TestBlock(const nn::Place& place, int64_t width)
      : Module(place),
        norm_(Child("norm"), width),
        up_(Child("up"), width, 2 * width),
        down_(Child("down"), 2 * width, width) {}

  Tensor operator()(const Tensor& x) const {
    const ModuleScope scope = Enter();
    return x + down_(Dropout(Gelu(up_(norm_(x))), 0.5));
  }

 private:
  nn::LayerNorm norm_;
  nn::Linear up_;
  nn::Linear down_;
};

inline Tensor Wave(const Shape& shape, double phase = 0) {
  return Reshape(Sin(Cast(Arange(NumElements(shape)), DType::kF32) + phase), shape);
}

inline std::string BytesIn(const Tensors& tensors) {
  std::string bytes;
  for (const Tensor& tensor : tensors) {
    const std::vector<std::byte> own = tensor.bytes();
    bytes.append(reinterpret_cast<const char*>(own.data()), own.size());
  }
  return bytes;
}

}  // namespace lockstep
