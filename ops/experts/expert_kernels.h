// One expert's forward and backward pass on its rows, in the kernels of any device. One process and
// the expert ranks both call this, on the same rows, which is why they give the same bits.
//
// An expert computes down(activation(gate(x)) * up(x) * scale). Its ops have the attributes
// "activation", "width" (of the gate) and "encoding" (of the weights that are quantized).
#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/memory/accelerator.h"
#include "distributed/shards.h"
#include "kernels/encoding.h"
#include "ops/core/op.h"

namespace lockstep {

// The order of an expert's weights, each [outputs, inputs].
enum ExpertWeight : uint8_t { kExpertGate, kExpertUp, kExpertDown, kExpertWeights };

// On a GPU, it waits for the kernels before it.
template <typename T>
std::vector<T> OnHost(const kernels::Array& array) {
  std::vector<T> values(array.size());
  CopyToHost(CurrentDevice(), array.data, array.size() * SizeOf(array.dtype), values.data());
  return values;
}

// Routes::starts on the host. Throws unless they rise from zero to `rows`.
std::vector<int64_t> RowStarts(const kernels::Array& starts, int64_t rows);

// Calls body(expert, its rows), for those without rows too. The calls may run at once.
void ForEachExpert(std::span<const int64_t> starts,
                   absl::FunctionRef<void(int64_t, distributed::Range)> body);

// Checks what the ops take alike, and returns the type of the gates of all rows.
TensorType CheckExpertRows(const TensorType& rows, const TensorType& scales,
                           const TensorType& starts, const Attrs& attrs);

// Returns how many experts the weights are of.
int64_t CheckExpertWeights(std::span<const TensorType* const> weights, const TensorType& rows,
                           const Attrs& attrs);

// Of the forward pass on these rows, and on an op's first input.
double ExpertFlopsOn(const kernels::Array& rows, const Attrs& attrs);
inline double ExpertFlops(const Call& c) { return ExpertFlopsOn(c.in[0], c.attrs); }

// Matrices whose size follows from the routes, and which live within one op.
class RowScratch {
 public:
  kernels::Array New(DType dtype, int64_t rows, int64_t columns);

 private:
  std::vector<Buffer> buffers_;
};

class ExpertKernels {
 public:
  // What the gate and the up projection give.
  struct Wide {
    kernels::Array gate;
    kernels::Array up;
  };

  // A weight's gradient is a product over the rows: of `wide` and the input, or of the output's
  // gradient and `hidden`.
  struct Gradients {
    kernels::Array x;
    kernels::Array scales;
    Wide wide;
    kernels::Array hidden;
  };

  // `weights` has kExpertWeights for each expert.
  ExpertKernels(const Call& c, std::span<const kernels::Array> weights);

  int64_t count() const { return std::ssize(weights_) / kExpertWeights; }

  // Memory for the rows of `x`.
  kernels::Array NewHidden(const kernels::Array& x, RowScratch& scratch) const;
  Wide NewWide(const kernels::Array& x, RowScratch& scratch) const;

  void Widen(int64_t expert, const kernels::Array& x, const Wide& wide) const;

  // Without memory for `wide`, it uses its own.
  void Forward(int64_t expert, const kernels::Array& x, const kernels::Array& scales, Wide wide,
               const kernels::Array& y) const;

  void Backward(int64_t expert, const kernels::Array& dy, const kernels::Array& scales,
                const Wide& wide, const Gradients& grads) const;

 private:
  // By the weight's transpose going `forward`, and by the weight itself going back.
  void Multiply(const kernels::Array& x, int64_t expert, ExpertWeight which, bool forward,
                const kernels::Array& y) const;

  const kernels::Backend& backend_;
  const Attrs& attrs_;
  std::span<const kernels::Array> weights_;
};

// For `a` transposed times `b`.
inline kernels::MatMulSizes ProductOverRows(const kernels::Array& a, const kernels::Array& b) {
  return {.m = a.columns(), .n = b.columns(), .k = a.rows(), .transpose_a = true};
}

// For an op on two factors and i64[2], the start and the end of a run of their rows. The first
// gives the type of the product, and the second that run.
TensorType CheckRunFactors(const TensorType& a, const TensorType& b, const TensorType& run);
distributed::Range RunOfRows(const kernels::Array& run, int64_t rows);

// Of such a product, if the rows are spread evenly over the attribute "runs".
double RunProductFlops(const kernels::Array& a, const kernels::Array& b, const Attrs& attrs);

}  // namespace lockstep
