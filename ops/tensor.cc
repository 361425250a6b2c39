#include "ops/tensor.h"

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "ops/core/storage.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/parameter.h"

namespace lockstep {
namespace {

template <typename T>
Tensor FromValues(const TensorType& type, const std::vector<T>& values) {
  Require(NumElements(type.shape) == static_cast<int64_t>(values.size()), "a tensor of type ", type,
          " cannot be made from ", values.size(), " values");
  return Tensor::FromBytes(type, std::as_bytes(std::span(values)));
}

template <typename T>
std::vector<T> ToValues(const Tensor& tensor, DType dtype) {
  std::vector<std::byte> bytes = tensor.bytes();
  const Extents extents = Evaluate(tensor.shape());
  std::vector<T> values(NumElements(extents));
  kernels::BackendFor(Device::kCpu)
      .cast({bytes.data(), tensor.dtype(), extents}, {values.data(), dtype, extents});
  return values;
}

}  // namespace

Tensor NewTensor(TensorType type, Storage::Fill fill) {
  for (const Dim& dim : type.shape) Require(dim.value() >= 0, type, " has a negative length");
  auto impl = std::make_shared<TensorImpl>();
  impl->storage = std::make_shared<Storage>(type.bytes(), std::move(fill));
  impl->type = std::move(type);
  return Tensor(std::move(impl));
}

Tensor ViewOf(const Tensor& tensor, TensorType type) {
  const TensorImpl& base = tensor.impl();
  return Tensor(std::make_shared<TensorImpl>(TensorImpl{.type = std::move(type),
                                                        .storage = base.storage,
                                                        .trace = base.trace,
                                                        .value = base.value,
                                                        .offset = base.offset}));
}

Storage& StorageOf(const Tensor& tensor) {
  Require(tensor.impl().storage != nullptr, "a traced tensor (", tensor.type(),
          ") has no values to read on the host, so a compiled function cannot print or branch on "
          "one; choose with Where, or return it as an output");
  return *tensor.impl().storage;
}

kernels::Array ArrayOf(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {DataOf(tensor), tensor.dtype(), Evaluate(tensor.shape())};
}

Tensor Tensor::FromFloats(const Shape& shape, const std::vector<float>& values) {
  return FromValues({DType::kF32, shape}, values);
}

Tensor Tensor::FromInts(const Shape& shape, const std::vector<int64_t>& values) {
  return FromValues({DType::kI64, shape}, values);
}

Tensor Tensor::FromBytes(const TensorType& type, std::span<const std::byte> bytes) {
  Require(type.bytes() == bytes.size(), "a tensor of type ", type, " cannot be made from ",
          bytes.size(), " bytes");
  Tensor tensor = NewTensor(type);
  CopyFromHost(tensor.device(), bytes.data(), type.bytes(), DataOf(tensor));
  return tensor;
}

TensorImpl& Tensor::impl() const {
  Require(defined(), "the tensor is undefined");
  return *impl_;
}

const TensorType& Tensor::type() const { return impl().type; }

Device Tensor::device() const { return impl().storage ? impl().storage->device : CurrentDevice(); }

const Dim& Tensor::dim(int axis) const {
  Require(axis >= -rank() && axis < rank(), type(), " has no axis ", axis);
  return shape()[axis < 0 ? axis + rank() : axis];
}

const std::string& Tensor::name() const { return ParameterOf(*this).name; }

bool Tensor::requires_grad() const { return impl().requires_grad; }

void Tensor::set_requires_grad(bool requires_grad) const {
  Require(!impl().computed, "set_requires_grad: an op produced this tensor; Detach it first");
  Require(IsFloat(dtype()) || !requires_grad, "set_requires_grad: ", type(), " is not a float");
  if (requires_grad) RequireWritable(*this);
  impl().requires_grad = requires_grad;
}

Tensor Tensor::Detach() const { return WithPlacements(*this, impl().placements); }

std::vector<float> Tensor::ToFloats() const { return ToValues<float>(*this, DType::kF32); }

std::vector<int64_t> Tensor::ToInts() const { return ToValues<int64_t>(*this, DType::kI64); }

float Tensor::item() const {
  const std::vector<float> values = ToFloats();
  Require(values.size() == 1, "item: ", type(), " does not have exactly one element");
  return values[0];
}

std::vector<std::byte> Tensor::bytes() const {
  if (NeedsDecoding(*this)) return DecodedBytes(*this);
  const std::byte* data = DataOf(*this);
  std::vector<std::byte> bytes(type().bytes());
  CopyToHost(device(), data, type().bytes(), bytes.data());
  return bytes;
}

}  // namespace lockstep
