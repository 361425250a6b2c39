// Tensors and lengths, and copies to and from other libraries' arrays.
#include <nanobind/ndarray.h>

#include "python/binding/binding.h"

namespace lockstep::python {
namespace {

template <typename... Traits>
using HostArrayOf = nb::ndarray<nb::c_contig, nb::device::cpu, Traits...>;
using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype DlpackType(DType dtype) {
  const Code code = dtype == DType::kBF16   ? Code::Bfloat
                    : dtype == DType::kI64  ? Code::Int
                    : dtype == DType::kBool ? Code::Bool
                                            : Code::Float;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

template <typename Array>
Tensor CopyOf(const Array& array, DType dtype) {
  return Tensor::FromBytes({dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())},
                           {reinterpret_cast<const std::byte*>(array.data()), array.nbytes()});
}

// Undefined if `source` is no array on the host, or has elements that fit no dtype.
Tensor FromArray(nb::handle source) {
  HostArrayOf<nb::ro> array;
  if (!nb::try_cast(source, array)) return {};
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kI64, DType::kBool}) {
    if (array.dtype() == DlpackType(dtype)) return CopyOf(array, dtype);
  }
  const auto code = static_cast<Code>(array.dtype().code);
  if (HostArrayOf<const float> floats; code == Code::Float && nb::try_cast(source, floats))
    return CopyOf(floats, DType::kF32);
  const bool fits = code == Code::Int || (code == Code::UInt && array.dtype().bits < 64);
  if (HostArrayOf<const int64_t> ints; fits && nb::try_cast(source, ints))
    return CopyOf(ints, DType::kI64);
  return {};
}

// A copy, since a weight's memory may be freed or moved while the array lives.
nb::ndarray<nb::array_api> ToArray(const Tensor& tensor) {
  using Bytes = std::vector<std::byte>;
  auto* const bytes = new Bytes(tensor.bytes());
  const nb::capsule owner(bytes, [](void* held) noexcept { delete static_cast<Bytes*>(held); });
  bytes->reserve(1);  // An empty array has an address too.
  const Extents extents = Evaluate(tensor.shape());
  const std::vector<size_t> shape(extents.begin(), extents.end());
  return {
      bytes->data(),         shape.size(), shape.data(), owner, nullptr, DlpackType(tensor.dtype()),
      nb::device::cpu::value};
}

template <typename T>
void UseClass(const nb::type_object& type) {
  PythonClass<T>::type = reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr());
}

}  // namespace

void BindTensors(nb::module_& module) {
  module.def("use_tensor_class", &UseClass<Tensor>)
      .def("dtype", &Tensor::dtype)
      .def("shape", &Tensor::shape)
      .def("name", &Tensor::name)
      .def("requires_grad", &Tensor::requires_grad)
      .def("set_requires_grad", &Tensor::set_requires_grad)
      .def("from_floats", &Tensor::FromFloats)
      .def("from_ints", &Tensor::FromInts)
      .def("from_array", &FromArray, nb::arg().none())
      .def("to_floats", &Tensor::ToFloats)
      .def("to_ints", &Tensor::ToInts)
      .def("to_array", &ToArray)
      .def("to_bytes", [](const Tensor& tensor) {
        const std::vector<std::byte> bytes = tensor.bytes();
        return nb::bytes(bytes.data(), bytes.size());
      });

  module.def("use_dim_class", &UseClass<Dim>)
      .def("dim_named", [](const std::string& name) { return Dim::Named(name); })
      .def("dim_text", &Dim::ToString)
      .def("dim_add", [](const Dim& a, const Dim& b) { return a + b; })
      .def("dim_multiply", [](const Dim& a, const Dim& b) { return a * b; })
      .def("dim_divide", &Dim::DivideExactly);

  module.def("set_thread_count", &SetThreadCount).def("thread_count", &ThreadCount);
}

}  // namespace lockstep::python
