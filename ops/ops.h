// The tensor API. Every function works eagerly and while tracing, and is differentiable wherever
// that makes sense. Misuse throws an Error that names the op, the types and the module.
//
// Tensors are dense: Reshape shares memory, and the other shape ops copy. The operands of one op
// have one dtype, but for an f32 scalar in arithmetic, and broadcast as NumPy's do.
#pragma once

#include <optional>
#include <vector>

#include "ops/tensor.h"

namespace lockstep {

// ---- Making tensors

Tensor Full(const Shape& shape, double value, DType dtype = DType::kF32);
inline Tensor Zeros(const Shape& shape, DType dtype = DType::kF32) { return Full(shape, 0, dtype); }
inline Tensor Ones(const Shape& shape, DType dtype = DType::kF32) { return Full(shape, 1, dtype); }

// i64: 0, 1, ..., length - 1.
Tensor Arange(const Dim& length);

// A length as a scalar tensor, which works for a named length too.
Tensor LengthAsTensor(const Dim& length, DType dtype = DType::kF32);

Tensor Cast(const Tensor& x, DType dtype);

// Overwrites `target`, which must have been made outside any function being traced.
void Assign(const Tensor& target, const Tensor& value);

// ---- Elementwise

// A tensor, or a number. The result has the dtype of the tensor.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}  // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}             // NOLINT(google-explicit-constructor)

  // For the framework's own use.
  Tensor Beside(const Operand& other, bool arithmetic = false) const;

 private:
  Tensor tensor_;
  std::optional<double> number_;
};

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
Tensor Pow(const Operand& base, const Operand& exponent);
Tensor Maximum(const Operand& a, const Operand& b);
Tensor Minimum(const Operand& a, const Operand& b);

// These give bool.
Tensor Equal(const Operand& a, const Operand& b);
Tensor NotEqual(const Operand& a, const Operand& b);
Tensor Less(const Operand& a, const Operand& b);
Tensor LessEqual(const Operand& a, const Operand& b);
inline Tensor Greater(const Operand& a, const Operand& b) { return Less(b, a); }
inline Tensor GreaterEqual(const Operand& a, const Operand& b) { return LessEqual(b, a); }

// `a` where `condition` holds, else `b`.
Tensor Where(const Tensor& condition, const Operand& a, const Operand& b);

Tensor Abs(const Tensor& x);
Tensor Sign(const Tensor& x);
Tensor Exp(const Tensor& x);
Tensor Log(const Tensor& x);
Tensor Sqrt(const Tensor& x);
Tensor Sin(const Tensor& x);
Tensor Cos(const Tensor& x);
Tensor Tanh(const Tensor& x);
Tensor Sigmoid(const Tensor& x);
Tensor Relu(const Tensor& x);
Tensor Gelu(const Tensor& x);
Tensor GeluTanh(const Tensor& x);  // The approximation that GPT-2 uses.
Tensor Silu(const Tensor& x);

// ---- Shapes

// One length may be -1, which stands for the rest.
Tensor Reshape(const Tensor& x, Shape shape);
Tensor Unsqueeze(const Tensor& x, int axis);
Tensor Permute(const Tensor& x, const std::vector<int>& axes);
Tensor Transpose(const Tensor& x, int first = -2, int second = -1);
Tensor BroadcastTo(const Tensor& x, const Shape& shape);

// Indices [start, end) of one axis. A negative number counts from the end.
Tensor Slice(const Tensor& x, int axis, const Dim& start, const Dim& end);
Tensors Split(const Tensor& x, int axis, const Shape& lengths);
Tensor Concat(const Tensors& parts, int axis);

// ---- Indexing

// y[i, j, k] = x[i, index[i, j, k], k], with j on `axis`. The other lengths are equal.
Tensor Gather(const Tensor& x, int axis, const Tensor& index);

// The rows of `table` [count, width] that `ids` names: [ids..., width].
Tensor Embedding(const Tensor& table, const Tensor& ids);

// ---- Reductions. No axes means all of them.

Tensor Sum(const Tensor& x, const std::vector<int>& axes = {}, bool keep_dims = false);
Tensor Mean(const Tensor& x, const std::vector<int>& axes = {}, bool keep_dims = false);
Tensor Max(const Tensor& x, const std::vector<int>& axes = {}, bool keep_dims = false);

// Along the last axis; the first of equals.
Tensor ArgMax(const Tensor& x);

// ---- Products

// [..., m, k] by [..., k, n]. The leading axes broadcast.
Tensor MatMul(const Tensor& a, const Tensor& b);

// How a linear layer's weight is stored. PyTorch's is kOutIn; GPT-2's is kInOut.
enum class WeightLayout : uint8_t { kOutIn, kInOut };

Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
              WeightLayout layout = WeightLayout::kOutIn);

struct AttentionOptions {
  // Query i sees the keys up to i + (keys - queries).
  bool causal = false;

  // bool [batch, keys]; false hides a key. A query that sees no key gives zeros.
  Tensor key_mask;

  // [heads, queries + keys - 1], added to the score of query i and key j at j - i + queries - 1.
  Tensor relative_bias;

  std::optional<double> scale;  // The default is 1 / sqrt(width).
  double dropout = 0;

  // A sliding window: a query sees only the keys that are less than this far from its own, and the
  // others cost no time. Zero means no window.
  int64_t window = 0;
};

// `query` is [batch, queries, heads, width]; `key` and `value` are [batch, keys, key_heads, width],
// where key_heads divides heads. The result is shaped like `query`. Memory is linear in the length.
Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

// ---- Along the last axis

Tensor LayerNorm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon = 1e-5);
Tensor RmsNorm(const Tensor& x, const Tensor& weight, double epsilon = 1e-6);
Tensor Softmax(const Tensor& x);
Tensor LogSoftmax(const Tensor& x);

// Zeroes each element with probability `rate`, and scales the rest up. Needs an open StepScope.
Tensor Dropout(const Tensor& x, double rate);

// ---- Losses, in f32, one for each label. Sum or average them.

inline constexpr int64_t kIgnoreLabel = -100;

// `logits` is [labels..., classes]. A label of kIgnoreLabel has a loss of zero.
Tensor CrossEntropy(const Tensor& logits, const Tensor& labels);
Tensor SquaredError(const Tensor& prediction, const Tensor& target);
Tensor BinaryCrossEntropyWithLogits(const Tensor& logits, const Tensor& target);

}  // namespace lockstep
