// An op with a kernel of your own. It runs eagerly, compiled, and in stored programs. To give it a
// gradient, call it from a Function.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ops/tensor.h"

namespace lockstep {

struct OpDef;

// A dense row-major array in host memory. Floats are f32.
struct HostArray {
  template <typename T>
  std::span<T> as() const {
    return {static_cast<T*>(data), static_cast<size_t>(NumElements(extents))};
  }

  void* data;
  DType dtype;
  Extents extents;
};

// Make each once, as a constant at namespace scope. A program that uses it loads only in a binary
// that links it.
class CustomOp {
 public:
  // Gives the outputs' types, whose lengths may be named. Throws Error for inputs that do not fit.
  using TypeRule = std::function<std::vector<TensorType>(const std::vector<TensorType>& inputs)>;

  // Writes every element of the outputs, from the inputs alone and the same each time. Threads may
  // call it at once. On a GPU, the arrays are copied to the host and back.
  using Kernel = std::function<void(const std::vector<HostArray>& inputs,
                                    const std::vector<HostArray>& outputs)>;

  // Its name in a program is "custom.NAME", so no later release can clash with it.
  CustomOp(const std::string& name, TypeRule types, Kernel kernel);

  // Under autocast, 16-bit inputs are cast to f32. Under tensor parallelism, the forward pass
  // refuses an input that is sharded.
  Tensors operator()(const Tensors& inputs) const;

 private:
  const OpDef* op_;
};

}  // namespace lockstep
