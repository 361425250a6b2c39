#include "ops/state/encoded_weight.h"

#include <cstring>

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "core/threads.h"
#include "kernels/cpu/quantize.h"
#include "ops/state/origin.h"
#include "ops/state/parameter.h"

namespace lockstep {
namespace {

// Null once the weight has been read, or written.
std::shared_ptr<const ValueReader> PendingReader(const Tensor& weight) {
  const Origin* origin = ParameterOf(weight).origin.get();
  return origin ? origin->read.lock() : nullptr;
}

// Gives the weight new memory, which `encode` fills.
void Encode(const Tensor& weight, const EncodedForm& form,
            const std::function<void(const ValueReader&, void*)>& encode) {
  const Parameter before = ParameterOf(weight);
  Require(weight.impl().is_parameter && !weight.requires_grad() && weight.rank() == 2 &&
              weight.dtype() == DType::kF32,
          "'", before.name, "' is not a frozen f32 matrix of a module");
  Require(!before.encoded || !before.encoded->coding.is_quantized(), "'", before.name,
          "' is quantized already");
  Require(IsWhole(weight) && before.placement.stages.empty() && !before.offload_space &&
              before.zero_stage == kNotParallel,
          "'", before.name, "' has been laid out; choose its format before Parallelize");
  std::shared_ptr<const ValueReader> read = PendingReader(weight);
  const bool waits = read != nullptr;
  if (!waits) {
    read = std::make_shared<ValueReader>(
        [all = weight.ToFloats()](int64_t start, std::span<float> values) {
          std::copy_n(all.begin() + start, values.size(), values.begin());
        });
  }
  const Tensor stored = NewState(before.name, before.kind, form.stored,
                                 [read, encode](void* data) { encode(*read, data); });
  if (!waits) DataOf(stored);  // So that the f32 values go now.
  Parameter& parameter = MutableParameterOf(stored);
  // It stays the same weight, but for what followed from its old memory.
  parameter = before;
  parameter.encoded = std::make_shared<EncodedForm>(form);
  if (!waits) parameter.origin = nullptr;
  parameter.absent = nullptr;
  parameter.copy = {};
  parameter.gradient = {};
  weight.impl().storage = stored.impl().storage;
  weight.impl().node = nullptr;
}

// Rows of the [rows, columns] matrix whose transpose `read` gives.
void ReadTransposed(const ValueReader& read, int64_t rows, int64_t columns, int64_t first,
                    std::span<float> values) {
  std::vector<float> column(values.size() / columns);
  for (int64_t j = 0; j < columns; ++j) {
    read(j * rows + first, column);
    for (size_t i = 0; i < column.size(); ++i) values[i * columns + j] = column[i];
  }
}

}  // namespace

void HoldAsFloats(const Tensor& weight, DType dtype, bool must_be_exact) {
  const int64_t size = NumElements(weight.shape()).value();
  const bool is_exact = ExactDType(weight) == dtype;
  Encode(weight, {{dtype, weight.shape()}, {.size = size}},
         [=, name = weight.name()](const ValueReader& read, void* data) {
           Require(ReadRounded(read, size, dtype, data) || is_exact || !must_be_exact, "'", name,
                   "' is to be held in ", dtype, ", which would round its values");
         });
  if (!is_exact) MutableParameterOf(weight).origin = nullptr;
}

void HoldQuantized(const Tensor& weight, kernels::WeightEncoding encoding, int input_axis) {
  const int64_t rows = weight.dim(1 - input_axis).value();
  const int64_t columns = weight.dim(input_axis).value();
  const int64_t group = kernels::TraitsOf(encoding).group;
  const kernels::Coding coding{encoding, rows * columns,
                               group > 0 ? group : std::max<int64_t>(1, columns)};
  const bool transposed = input_axis == 0;
  // So many rows are whole groups and whole bytes. Across a file's rows, short reads are slow.
  const int64_t piece = transposed ? 256 : 64;
  const auto encode = [=, name = weight.name()](const ValueReader& read, void* data) {
    std::memset(data, 0, coding.Words() * sizeof(int64_t));
    ParallelTasks(columns == 0 ? 0 : CeilDiv(rows, piece), [&](int64_t task) {
      const int64_t first = task * piece;
      std::vector<float> values(std::min(piece, rows - first) * columns);
      transposed ? ReadTransposed(read, rows, columns, first, values)
                 : read(first * columns, values);
      Require(kernels::cpu::Quantize(coding, first * columns, values, data), "the weight '", name,
              "' is not finite, so it cannot be quantized");
    });
  };
  Encode(weight, {{DType::kI64, {coding.Words()}}, coding, transposed}, encode);
  MutableParameterOf(weight).origin = nullptr;
}

DType ExactDType(const Tensor& weight) {
  if (PendingReader(weight)) return ParameterOf(weight).origin->dtype;
  const EncodedForm* form = FormOf(weight);
  return form && !form->coding.is_quantized() ? form->stored.dtype : weight.dtype();
}

const EncodedForm* FormOf(const Tensor& tensor) {
  return tensor.defined() ? ParameterOf(tensor).encoded.get() : nullptr;
}

bool NeedsDecoding(const Tensor& tensor) {
  const EncodedForm* form = FormOf(tensor);
  return form != nullptr && form->stored.dtype != tensor.dtype();
}

Tensor Stored(const Tensor& tensor) {
  return NeedsDecoding(tensor) ? ViewOf(tensor, FormOf(tensor)->stored) : tensor;
}

std::vector<std::byte> DecodedBytes(const Tensor& weight) {
  const EncodedForm& form = *FormOf(weight);
  const kernels::Backend& host = kernels::BackendFor(Device::kCpu);
  std::vector<std::byte> stored = Stored(weight).bytes();
  std::vector<std::byte> values(weight.type().bytes());
  const kernels::Array decoded{values.data(), weight.dtype(), Evaluate(weight.shape())};
  host.decode({{stored.data(), form.stored.dtype, Evaluate(form.stored.shape)}, form.coding},
              decoded);
  if (!form.transposed) return values;
  std::vector<std::byte> turned(values.size());
  host.copy(decoded.extents, decoded, {0, {1, decoded.extents[0]}},
            {turned.data(), decoded.dtype, decoded.extents}, kernels::DenseLayout(decoded.extents));
  return turned;
}

void RequireWritable(const Tensor& tensor) {
  if (FormOf(tensor) == nullptr) return;
  Fail("'", tensor.name(),
       "' is frozen for good, since it is held in a smaller format; write or thaw it before "
       "choosing that");
}

}  // namespace lockstep
