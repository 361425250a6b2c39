// The kernels that a device provides, on plain buffers.
//
// Callers have checked shapes and dtypes. Kernels check values (an index out of range): the CPU
// throws Error at once, and a GPU when the host next reads from it, after skipping all updates in
// between. Every pointer is into the device's memory. A float array may be f32, f16 or bf16 unless
// a comment says otherwise. Arithmetic is fp32, in an order that depends on neither the number of
// threads nor the CPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/device.h"
#include "core/dtype.h"
#include "core/shape.h"

namespace lockstep::kernels {

// A dense row-major array that someone else owns. A default Array stands for an absent argument.
struct Array {
  void* data = nullptr;
  DType dtype = DType::kF32;
  Extents extents;

  explicit operator bool() const { return data != nullptr; }
  int64_t size() const { return NumElements(extents); }

  // The array as a matrix whose columns are its last axis.
  int64_t columns() const { return extents.empty() ? 1 : extents.back(); }
  int64_t rows() const {
    int64_t rows = 1;
    for (size_t i = 0; i + 1 < extents.size(); ++i) rows *= extents[i];
    return rows;
  }

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

enum class Unary : uint8_t {
  kAbs,
  kSign,
  kExp,
  kLog,
  kSqrt,
  kSin,
  kCos,
  kTanh,
  kSigmoid,
  kRelu,
  kGelu,
  kGeluTanh,
  kSilu,
};

enum class Binary : uint8_t {
  // On floats or i64.
  kAdd,
  kSubtract,
  kMultiply,
  kMaximum,
  kMinimum,
  // On floats.
  kDivide,
  kPower,
  // a times the activation's derivative at b.
  kReluGrad,
  kGeluGrad,
  kGeluTanhGrad,
  kSiluGrad,
  // On any dtype, giving bool.
  kEqual,
  kLess,
  kLessEqual,
};

enum class Reduction : uint8_t { kSum, kMax };

// Element (i, j, ...) is at offset + i * strides[0] + j * strides[1] + ...
struct Layout {
  int64_t offset = 0;
  Extents strides;
};

Layout DenseLayout(const Extents& extents);

// Reads an array of extents `from` as if it were broadcast to `to`.
Layout BroadcastLayout(const Extents& from, const Extents& to);

// For arrays that are walked together: drops the axes of length one, and joins those that are
// contiguous in all of them. One axis always remains.
void MergeAxes(Extents& extents, std::span<Layout> layouts);

// A cut of the summed axis. Each leaf is summed alone, those sums are added in a binary tree, and
// a bias comes last. In bf16 the tree takes a subnormal sum as zero. An axis that is longer than
// the last end has several such sections, and a leaf is its part of each. A GPU keeps its own
// order.
struct Leaves {
  static constexpr int kMost = 8;

  int count = 0;  // Zero, or a power of two.
  std::array<int64_t, kMost> ends = {};
};

// `batch` products c[m, n] = a[m, k] b[k, n] + bias[n]. A transposed operand is stored [k, m] or
// [n, k].
struct MatMulSizes {
  static constexpr int64_t kPanel = 64;

  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;

  // There is one product, and b is f32 [ceil(n / kPanel), k, kPanel]. It changes no bit.
  bool b_in_panels = false;

  // The kernel call just before was a product with this same `a`, so its packing may serve again.
  bool repeats_a = false;

  Leaves leaves;  // Only if `a` is not transposed.
};

// The samples of a batch without padding. They lie end to end, along axis 1 of a batch of one.
struct SampleStarts {
  explicit operator bool() const { return at != nullptr; }

  const int64_t* at = nullptr;  // The first token of each. They rise from zero.
  int64_t count = 0;
  int64_t longest = 0;  // For attention: no sample has more tokens.
};

// Element (sample, row, column) is dropped if RowBits(RowKey(sample, row), column) < rate * 2^32,
// where the row's key folds *step_key, site, sample and row.
struct DropoutMask {
  float rate = 0;
  const int64_t* step_key = nullptr;
  int64_t site = 0;
  int64_t first = 0;     // Of a tensor that ranks divide: its first column, or in attention, head.
  SampleStarts samples;  // If set, the mask is the one that the padded batch would get.

  constexpr uint32_t Threshold() const {
    return rate == 1 ? UINT32_MAX : static_cast<uint32_t>(rate * 0x1p32);
  }
  constexpr float Scale() const { return rate == 1 ? 0 : 1 / (1 - rate); }
};

// The last query lines up with the last key. A query that may see no key gives zeros.
struct AttentionInputs {
  const Array& query;     // [batch, queries, heads, width]
  const Array& key;       // [batch, keys, key_heads, width]
  const Array& value;     // As `key`.
  const Array& key_mask;  // Optional bool [batch, keys]; false hides a key.
  const Array&
      relative_bias;  // Optional [heads, queries + keys - 1], at key - query + queries - 1.
  float scale = 1;
  bool causal = false;
  DropoutMask dropout;
  int64_t window = 0;  // If not zero, a query sees only the keys that are less far from its own.

  // Both or neither. A query then sees only the keys of its sample, and there is no key mask. The
  // bias and its gradient are those of the padded batch.
  SampleStarts query_samples;
  SampleStarts key_samples;

  // The query, the key and the value are thirds of one array's heads, and so are their gradients.
  bool joint = false;

  // From a token to the next, in one of those six.
  int64_t StrideOf(const Array& x) const { return (joint ? 3 : 1) * x.extents[2] * x.extents[3]; }

  int64_t Samples() const { return query_samples ? query_samples.count : query.extents[0]; }
  int64_t MostQueries() const { return query_samples ? query_samples.longest : query.extents[1]; }
  int64_t MostKeys() const { return key_samples ? key_samples.longest : key.extents[1]; }
};

struct AttentionOutputs {
  const Array& y;
  // f32 [heads, queries, 2] for each sample: a weight is e^(score - first) * second.
  const Array& stats;
};

struct AttentionGradients {
  const Array& query;
  const Array& key;
  const Array& value;
  const Array& relative_bias;  // f32, with a leading batch axis. Present if the bias is.
};

// A norm along the last axis: layer norm if `centered`, else RMS norm.
struct NormInputs {
  const Array& weight;
  const Array& bias;  // Optional.
  float epsilon;
  bool centered;
};

struct NormGradInputs {
  const Array& dy;
  const Array& x;
  const Array& weight;
  const Array& stats;
  bool centered;
  const Array& addend;  // Optional. The gradient of `x` is added to it.
  DropoutMask mask;     // For the branch.
};

// All but the first are optional. That one may take the place of `dy`.
struct NormGradients {
  const Array& x;
  const Array& weight;  // f32, as is the bias's.
  const Array& bias;
  const Array& branch;  // For what joined the residual stream: the first, cast and dropped out.
};

// How rotary positions turn the pairs of a head's elements.
struct RotaryAngles {
  const Array& cos;  // f32 [length, width / 2]
  const Array& sin;
  bool interleaved;  // Pair i is elements 2i and 2i + 1, and else i and i + width / 2.
  bool reversed;     // It turns the other way, as the gradient does.
};

// Gradient sums count in units of 2^-kGridBits.
inline constexpr int kGridBits = 40;

// A GPU's fp64 sums for the norm each cover this many elements. Shards cut only at multiples of it.
inline constexpr int64_t kNormBlock = 1024;

// One weight's summed gradient. `sum` is i64 in grid units, or f32. It is undefined while the
// count is zero, which makes clearing it free.
struct SummedGradient {
  enum StatusField : uint8_t { kCount, kFault, kOverflow, kStatusSize };

  const Array& sum;
  const Array& status;  // i64[kStatusSize]
};

// How one gradient joins a sum. If it is not below `limit` in size, it sets the sum's fault, or if
// it is scaled and not finite, the overflow.
struct Contribution {
  float limit;
  bool exact;                         // Rounds it to the grid.
  const float* loss_scale = nullptr;  // Divides it first.
  bool alone = false;                 // It replaces the sum, and is not counted.
  bool more_parts = false;  // It comes in parts, each for its own elements. Only the last counts.
  bool fresh = false;       // The sum has no term yet, so a product may be written straight there.
};

// What an update reads from the device, so that a step never waits for the host.
struct UpdateInputs {
  SummedGradient gradient;
  const float* learning_rate;
  const float* gradient_scale;
  double weight_decay;
  const bool* skip = nullptr;  // If it holds, nothing changes.
  Array copy;                  // Optional. Takes the new weight, rounded to its dtype.
};

// By squaring, so that the result does not depend on a library.
constexpr double IntegerPower(double base, int64_t exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) power *= base;
  }
  return power;
}

struct AdamOptions {
  double beta1;
  double beta2;
  double epsilon;
  const int64_t* updates;  // How many came before this one.
};

struct Encoded;  // See encoding.h.

struct Backend {
  using In = const Array&;
  using Out = const Array&;

  void (*unary)(Unary kind, In x, Out y);
  void (*binary)(Binary kind, In a, In b, Out y);  // Broadcasts, as does `where`.
  void (*where)(In condition, In a, In b, Out y);
  void (*cast)(In x, Out y);
  void (*fill)(double value, Out y);
  void (*iota)(Out y);  // i64
  void (*copy)(const Extents& extents, In x, const Layout& from, Out y, const Layout& to);

  // Reduces over the axes along which `y` would broadcast to `x`. Sums may be i64.
  void (*reduce)(Reduction kind, In x, const Extents& reduced, Out y);
  void (*arg_max)(In x, Out index);  // Along the last axis; the first of equals.

  // y[i, j, k] = x[i, index[i, j, k], k], with j on `axis`. The gradient is f32, and adds in index
  // order.
  void (*gather)(In x, In index, int axis, Out y);
  void (*gather_grad)(In dy, In index, int axis, Out dx);
  void (*embedding)(In table, In ids, Out y);
  void (*embedding_grad)(In dy, In ids, Out dtable);  // Repeated rows add in a fixed order.

  void (*matmul)(const MatMulSizes& sizes, In a, In b, In bias, Out c);

  // Rounds the values to the dtype of `y`.
  void (*decode)(const Encoded& x, Out y);

  // For one product: the same bits as `decode` into the dtype of `a`, and then `matmul`.
  void (*encoded_matmul)(const MatMulSizes& sizes, In a, const Encoded& b, In bias, Out c);

  // `stats` is f32 [rows, 2]. The gradient is added to `addend`, if that is given.
  void (*norm)(In x, const NormInputs& norm, Out y, Out stats);
  void (*norm_input_grad)(In dy, In x, In weight, In stats, bool centered, In addend, Out dx);

  // On a CPU `dweight` may have several rows, and row i of `x` then counts in row i mod that many.
  void (*norm_weight_grad)(In dy, In x, In stats, Out dweight);
  void (*norm_grad)(const NormGradInputs& inputs, const NormGradients& grads);  // See below.

  // Along the last axis. A row of -infinity has all probabilities zero.
  void (*softmax)(In x, bool log, Out y);

  // `loss` is f32 [rows] and `log_sum` f32 [rows, 2]. A label of kIgnoredLabel has zero loss.
  void (*cross_entropy)(In logits, In labels, Out loss, Out log_sum);
  void (*cross_entropy_grad)(In dloss, In logits, In labels, In log_sum, Out dlogits);

  void (*dropout)(In x, const DropoutMask& mask, Out y);

  // In one pass, the bits of `dropout` into the dtype of `x`, of its sum with `residual`, and if
  // `y` is given, of that sum's `norm`.
  void (*residual_add)(In x, const DropoutMask& mask, In residual, Out sum, const NormInputs& norm,
                       Out y, Out stats);

  // y = activation(gate) * x, where the activation is kRelu or a later one.
  void (*gated)(Unary activation, In gate, In x, Out y);
  void (*gated_grad)(Unary activation, In dy, In gate, In x, Out dgate, Out dx);

  // `x` is [batch, length, heads, width].
  void (*rotary)(In x, const RotaryAngles& angles, Out y);

  void (*attention)(const AttentionInputs& inputs, const AttentionOutputs& outputs);
  void (*attention_grad)(const AttentionInputs& inputs, const AttentionOutputs& outputs, In dy,
                         const AttentionGradients& grads);

  void (*accumulate_gradient)(In gradient, const Contribution& how, const SummedGradient& into);

  // The same bits as `matmul` or `embedding_grad` into f32, and then the above.
  void (*accumulate_product)(const MatMulSizes& sizes, In a, In b, const Contribution& how,
                             const SummedGradient& into);
  void (*accumulate_rows)(In dy, In ids, const Contribution& how, const SummedGradient& into);

  void (*begin_term)(
      const SummedGradient& sum);  // Counts a term that the caller adds, after zeros.
  void (*read_gradient)(const SummedGradient& gradient, Out y);  // f32

  // `total` holds the bins of an ExactSum. Throws if the gradient is unsound, unless `skip` holds.
  void (*add_squares)(const SummedGradient& gradient, const bool* skip, Out total);
  void (*root_of_sum)(In total, Out root);  // f32

  // On f32 weights and moments. `velocity` is absent without momentum.
  void (*adamw)(const UpdateInputs& inputs, const AdamOptions& options, Out weight, Out m, Out v);
  void (*sgd)(const UpdateInputs& inputs, float momentum, Out weight, Out velocity);

  // Moves the piece of an offloaded array that begins at the element `start`.
  void (*fetch)(In offloaded, int64_t start, Out piece);
  void (*store)(In piece, int64_t start, Out offloaded);

  void (*check)(In condition, const std::string& message);  // Throws unless it holds.
};

// What `norm_grad` gives the bits of, by one kernel for each result.
void NormGradInSteps(const Backend& backend, const NormGradInputs& in, const NormGradients& grads);

inline constexpr int64_t kIgnoredLabel = -100;

// A label that counts, but whose class another rank has. Its loss is zero, and its row's sums are
// not.
inline constexpr int64_t kForeignLabel = -(int64_t{1} << 53);

const Backend& BackendFor(Device device);

// The CUDA back end calls this when it is linked.
bool RegisterCudaBackend(const Backend& backend);

// The op that the thread is running. A GPU names it in the message of a fault that shows only
// later, and lets its kernels pass earlier work on other memory.
struct RunningOp {
  std::string_view name;
  std::string_view module;
  std::span<const Array> in;
  std::span<const Array> out;
  uint32_t writes = 0;  // Which of `in` it changes. The last bit stands for all from there on.
};
RunningOp& CurrentOp();

// What a fault of a gradient sum means.
inline constexpr char kOverflowMessage[] =
    "its scaled gradient is not finite; pass the loss scaler to the optimizer's Step, which then "
    "skips the update";
inline constexpr char kFaultMessage[] =
    "its gradient is not finite, or too large to sum exactly; check the data and the loss, and for "
    "large gradients, divide the loss by a constant or use GradientSum::kFast";

}  // namespace lockstep::kernels
