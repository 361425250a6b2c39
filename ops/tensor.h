// A dense array of numbers: real in eager mode, a stand-in for a value while tracing.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/device.h"
#include "core/shape.h"

namespace lockstep {

struct TensorImpl;

// A handle: copies refer to one tensor. A default Tensor is undefined, and stands for an absent
// optional argument.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}

  // Copies of host data. A traced function holds such a tensor by reference.
  static Tensor FromFloats(const Shape& shape, const std::vector<float>& values);
  static Tensor FromInts(const Shape& shape, const std::vector<int64_t>& values);
  static Tensor FromBytes(const TensorType& type, std::span<const std::byte> bytes);

  bool defined() const { return impl_ != nullptr; }
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  Device device() const;

  // A negative axis counts from the end, here and in every op.
  const Dim& dim(int axis) const;

  // A parameter's full name; empty for most other tensors.
  const std::string& name() const;

  bool requires_grad() const;

  // Only for a float tensor that no differentiable op produced. Turning it off freezes a weight.
  void set_requires_grad(bool requires_grad) const;

  // The same values, with no gradient flowing through.
  Tensor Detach() const;

  // These copy values to the host, so they wait for a GPU, and throw while tracing.
  std::vector<float> ToFloats() const;
  std::vector<int64_t> ToInts() const;
  float item() const;
  std::vector<std::byte> bytes() const;

  // For the framework's own use. Throws if undefined.
  TensorImpl& impl() const;

 private:
  std::shared_ptr<TensorImpl> impl_;
};

using Tensors = std::vector<Tensor>;
using TensorMap = std::map<std::string, Tensor, std::less<>>;
using TensorFunction = std::function<TensorMap(const TensorMap& inputs)>;

// A length may be Dim::Named, to leave it open.
using InputTypes = std::map<std::string, TensorType>;

}  // namespace lockstep
