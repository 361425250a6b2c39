// The functions of ops/ops.h.
#include "python/binding/binding.h"

namespace lockstep::python {
namespace {

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const Operand&, const Operand&);

constexpr std::pair<const char*, Unary> kUnaryOps[] = {{"negate", operator- },
                                                        {"abs", Abs},
                                                        {"sign", Sign},
                                                        {"exp", Exp},
                                                        {"log", Log},
                                                        {"sqrt", Sqrt},
                                                        {"sin", Sin},
                                                        {"cos", Cos},
                                                        {"tanh", Tanh},
                                                        {"sigmoid", Sigmoid},
                                                        {"relu", Relu},
                                                        {"gelu", Gelu},
                                                        {"silu", Silu},
                                                        {"gelu_tanh", GeluTanh},
                                                        {"softmax", Softmax},
                                                        {"log_softmax", LogSoftmax},
                                                        {"argmax", ArgMax}};

constexpr std::pair<const char*, Binary> kBinaryOps[] = {{"add", operator+ },
                                                          {"subtract", operator- },
                                                           {"multiply", operator* },
                                                            {"divide", operator/ },
                                                             {"pow", Pow},
                                                             {"maximum", Maximum},
                                                             {"minimum", Minimum},
                                                             {"equal", Equal},
                                                             {"not_equal", NotEqual},
                                                             {"less", Less},
                                                             {"less_equal", LessEqual}};

Operand OperandOf(nb::handle object) {
  if (Tensor tensor; PythonClass<Tensor>::Unwrap(object, tensor)) return tensor;
  if (double number = 0; nb::try_cast(object, number)) return number;
  throw nb::type_error("an operand must be a tensor or a number");
}

}  // namespace

void BindOps(nb::module_ ops) {
  for (const auto& [name, op] : kUnaryOps) ops.def(name, op);
  for (const auto& [name, op] : kBinaryOps)
    ops.def(name, [op](nb::handle a, nb::handle b) { return op(OperandOf(a), OperandOf(b)); });
  ops.def("where", [](const Tensor& condition, nb::handle a, nb::handle b) {
    return Where(condition, OperandOf(a), OperandOf(b));
  });
  ops.def("full", &Full)
      .def("arange", &Arange)
      .def("length_as_tensor", &LengthAsTensor)
      .def("cast", &Cast)
      .def("assign", &Assign)
      .def("detach", &Tensor::Detach)
      .def("reshape", &Reshape)
      .def("unsqueeze", &Unsqueeze)
      .def("permute", &Permute)
      .def("transpose", &Transpose)
      .def("broadcast_to", &BroadcastTo)
      .def("slice", &Slice)
      .def("split", &Split)
      .def("concat", &Concat)
      .def("gather", &Gather)
      .def("embedding", &Embedding)
      .def("sum", &Sum)
      .def("mean", &Mean)
      .def("max", &Max)
      .def("matmul", &MatMul)
      .def("layer_norm", &LayerNorm)
      .def("rms_norm", &RmsNorm)
      .def("dropout", &Dropout)
      .def("cross_entropy", &CrossEntropy)
      .def("squared_error", &SquaredError)
      .def("binary_cross_entropy_with_logits", &BinaryCrossEntropyWithLogits);
  ops.def("linear", [](const Tensor& x, const Tensor& weight, const MaybeTensor& bias) {
    return Linear(x, weight, bias.value_or(Tensor()));
  });
  ops.def("attention", [](const Tensor& query, const Tensor& key, const Tensor& value, bool causal,
                          const MaybeTensor& key_mask, const MaybeTensor& relative_bias,
                          std::optional<double> scale, double dropout, int64_t window) {
    return Attention(query, key, value,
                     {causal, key_mask.value_or(Tensor()), relative_bias.value_or(Tensor()), scale,
                      dropout, window});
  });
}

}  // namespace lockstep::python
