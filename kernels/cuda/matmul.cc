// Matrix products on cuBLASLt: 16 bits on the tensor cores, and f32 in full precision unless
// TF32 is allowed.
//
// The algorithm is the first that the heuristic offers. It sees sizes and dtypes alone, never an
// address or a timing, so a product has the same bits in every mode and layout.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <optional>

#include "core/error.h"
#include "kernels/cuda/install.h"
#include "kernels/cuda/runtime.h"

namespace lockstep::kernels::cuda {
namespace {

constexpr uint32_t kOperandAlignment = 16;  // What the fast kernels need of addresses and of rows.
constexpr uint64_t kWorkspace = 32 << 20;
constexpr size_t kCachedPlans = 4096;

void CheckBlas(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS)
    Fail("cuBLASLt failed in ", call, ": ", cublasLtGetStatusString(status));
}

template <typename Handle>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <typename Handle, typename... Parameters, typename... Arguments>
Owner<Handle> Create(cublasStatus_t (*create)(Handle*, Parameters...),
                     cublasStatus_t (*destroy)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  CheckBlas(create(&handle, arguments...), "creating a descriptor");
  return {handle, destroy};
}

// The type of `value` must be the one that the attribute has.
template <typename Setter, typename Handle, typename Attribute, typename Value>
void Set(Setter set, const Handle& handle, Attribute attribute, Value value) {
  CheckBlas(set(handle.get(), attribute, static_cast<const void*>(&value), sizeof(value)),
            "setting an attribute");
}

// A row-major [batch, rows, columns] is its transpose to cuBLASLt, which is column-major.
Owner<cublasLtMatrixLayout_t> LayoutOf(const Array& x) {
  const cudaDataType type =
      x.dtype == DType::kF32 ? CUDA_R_32F : (x.dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF);
  auto layout = Create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, type, x.extents[2],
                       x.extents[1], x.extents[2]);
  if (x.extents[0] > 1) {
    Set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(x.extents[0]));
    Set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        x.extents[1] * x.extents[2]);
  }
  return layout;
}

struct Library {
  Owner<cublasLtHandle_t> handle = Create(cublasLtCreate, cublasLtDestroy);
  Buffer workspace{kWorkspace, Device::kCuda};
};

const Library& TheLibrary() {
  static const auto* const library = new Library;
  return *library;
}

// What the address of a matrix with rows of so many elements must be a multiple of.
uint32_t AlignmentOf(int64_t columns, DType dtype) {
  return std::gcd(columns * SizeOf(dtype), kOperandAlignment);
}

// It computes c^T = b^T a^T, so `b` is the first operand.
struct Plan {
  Plan(const MatMulSizes& s, const Array& a, const Array& b, bool biased, const Array& c,
       cublasComputeType_t compute)
      : product(Create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, compute, CUDA_R_32F)),
        first(LayoutOf(b)),
        second(LayoutOf(a)),
        result(LayoutOf(c)) {
    const Library& library = TheLibrary();
    const auto op = [](bool transposed) {
      return static_cast<int32_t>(transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    };
    Set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSA, op(s.transpose_b));
    Set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSB, op(s.transpose_a));
    if (biased) {
      Set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_EPILOGUE,
          uint32_t{CUBLASLT_EPILOGUE_BIAS});
      // The heuristic looks at this address, so it gets one of the least alignment.
      SetBias(library.workspace.data() + kOperandAlignment);
    }
    const auto wishes = Create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    Set(cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        kWorkspace);
    // A sum may be split only if its parts stay in f32, and a second kernel joins them.
    Set(cublasLtMatmulPreferenceSetAttribute, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto& [operand, x] : {std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &b},
                                     {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &a},
                                     {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &c},
                                     {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &c}}) {
      Set(cublasLtMatmulPreferenceSetAttribute, wishes, operand,
          AlignmentOf(x->columns(), x->dtype));
    }
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        library.handle.get(), product.get(), first.get(), second.get(), result.get(), result.get(),
        wishes.get(), 1, &choice, &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) CheckBlas(status, "cublasLtMatmulAlgoGetHeuristic");
    found = status == CUBLAS_STATUS_SUCCESS && count > 0 && choice.state == CUBLAS_STATUS_SUCCESS;
    static bool told = false;
    if (found || std::exchange(told, true)) return;
    std::cerr << absl::StrCat("cuBLASLt has no algorithm for a product of ", s.m, " x ", s.n, " x ",
                              s.k, " in ", a.dtype, ", so a slow kernel takes such products\n");
  }

  void SetBias(const void* bias) const {
    Set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  Owner<cublasLtMatmulDesc_t> product;
  Owner<cublasLtMatrixLayout_t> first;
  Owner<cublasLtMatrixLayout_t> second;
  Owner<cublasLtMatrixLayout_t> result;
  cublasLtMatmulHeuristicResult_t choice{};
  bool found = false;
};

// On aligned arrays of three axes.
void Multiply(const MatMulSizes& s, const Array& a, const Array& b, const Array& bias,
              const Array& c) {
  const std::scoped_lock lock(GpuMutex());
  const Library* const library = &TheLibrary();
  static auto* const plans = new std::map<std::array<int64_t, 10>, Plan>;
  if (plans->size() > kCachedPlans) plans->clear();
  const bool biased = static_cast<bool>(bias);
  const cublasComputeType_t compute =
      a.dtype == DType::kF32 && IsTf32Allowed() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  const Plan& plan =
      plans
          ->try_emplace({s.batch, s.m, s.n, s.k, s.transpose_a, s.transpose_b, biased,
                         static_cast<int>(a.dtype), static_cast<int>(c.dtype), compute},
                        s, a, b, biased, c, compute)
          .first->second;
  if (!plan.found) return PlainProduct(s, a, b, bias, c);
  if (biased) plan.SetBias(bias.data);
  const float one = 1;
  const float zero = 0;
  CheckBlas(cublasLtMatmul(library->handle.get(), plan.product.get(), &one, b.data,
                           plan.first.get(), a.data, plan.second.get(), &zero, c.data,
                           plan.result.get(), c.data, plan.result.get(), &plan.choice.algo,
                           library->workspace.data(), kWorkspace, StreamForKernel()),
            "cublasLtMatmul");
}

// An array as cuBLASLt wants it: itself if it can be, and otherwise a copy.
class PaddedMatrix {
 public:
  PaddedMatrix(const Array& array, const Extents& shape, DType dtype, const Extents& padded)
      : own_{array.data, array.dtype, shape} {
    const bool is_bias = shape.size() == 2;
    const uint32_t alignment = is_bias ? kOperandAlignment : AlignmentOf(shape.back(), dtype);
    if (array && (shape != padded || dtype != array.dtype ||
                  reinterpret_cast<uintptr_t>(array.data) % alignment != 0))
      copy_.emplace(dtype, padded);
  }

  const Array& array() const { return copy_ ? *copy_ : own_; }

  const Array& Filled() const {
    if (copy_) Resize(own_, *copy_);
    return array();
  }

  void WriteBack() const {
    if (copy_) Resize(*copy_, own_);
  }

 private:
  Array own_;
  std::optional<Scratch> copy_;
};

// An odd length would bar the fast kernels, so zeros fill up each that is some operand's row. One
// of less than 16 bytes stays: such a product is little work beside a copy of its other operand.
MatMulSizes Padded(MatMulSizes s, DType dtype) {
  const int64_t unit = kOperandAlignment / SizeOf(dtype);
  const auto pad = [&](int64_t& length) {
    if (length > unit) length = RoundUp(length, unit);
  };
  pad(s.n);
  if (s.transpose_a) pad(s.m);
  if (!s.transpose_a || s.transpose_b) pad(s.k);
  if (s.k == 0) s.k = unit;
  return s;
}

void MatMul(const MatMulSizes& s, const Array& a, const Array& b, const Array& bias,
            const Array& c) {
  if (s.batch * s.m * s.n == 0) return;
  if (s.b_in_panels) {
    // Panels serve the CPU's caches. Here they are only joined again.
    constexpr int64_t kPanel = MatMulSizes::kPanel;
    const Scratch joined(DType::kF32, {s.k, s.n});
    for (int64_t j = 0; j < s.n; j += kPanel) {
      BackendFor(Device::kCuda)
          .copy({s.k, std::min(kPanel, s.n - j)}, b, {j * s.k, {kPanel, 1}}, joined, {j, {s.n, 1}});
    }
    return MatMul({.m = s.m, .n = s.n, .k = s.k, .transpose_a = s.transpose_a}, a, joined, bias, c);
  }
  const MatMulSizes p = Padded(s, a.dtype);
  const auto shape = [&](int64_t rows, int64_t columns, bool transposed = false) {
    return transposed ? Extents{s.batch, columns, rows} : Extents{s.batch, rows, columns};
  };
  const DType dtype = c.dtype == a.dtype ? c.dtype : DType::kF32;
  const PaddedMatrix left(a, shape(s.m, s.k, s.transpose_a), a.dtype,
                          shape(p.m, p.k, s.transpose_a));
  const PaddedMatrix right(b, shape(s.k, s.n, s.transpose_b), a.dtype,
                           shape(p.k, p.n, s.transpose_b));
  const PaddedMatrix addend(bias, {1, s.n}, dtype, {1, p.n});
  const PaddedMatrix result(c, shape(s.m, s.n), dtype, shape(p.m, p.n));
  Multiply(p, left.Filled(), right.Filled(), addend.Filled(), result.array());
  result.WriteBack();
}

// cuBLASLt cannot check a term or round it to the grid, so a pass over the product follows.
void AccumulateProduct(const MatMulSizes& s, const Array& a, const Array& b,
                       const Contribution& how, const SummedGradient& into) {
  if (how.fresh && into.sum.dtype == DType::kF32) {
    MatMul(s, a, b, {}, into.sum);
    return AddTerm(into.sum, how, into, {});
  }
  Scratch product(DType::kF32, {s.m, s.n});
  MatMul(s, a, b, {}, product);
  AddTerm(product, how, into, product.Release());
}

}  // namespace

void StartCublas() { TheLibrary(); }

void InstallMatMul(Backend& backend) {
  backend.matmul = MatMul;
  backend.accumulate_product = AccumulateProduct;
}

}  // namespace lockstep::kernels::cuda
