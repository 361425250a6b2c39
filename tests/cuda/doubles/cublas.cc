// cuBLASLt, after its header and manual: column-major, with their rules for shapes, leading
// dimensions, dtypes, attribute sizes and alignment.
#include <cublasLt.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "tests/cuda/doubles/device.h"
#include "tests/cuda/harness/truncation.h"

namespace lockstep::doubles {
namespace {

struct Layout {
  size_t ElementBytes() const { return type == CUDA_R_32F ? 4 : 2; }
  size_t Bytes() const {
    return ((batch - 1) * batch_stride + (columns - 1) * leading + rows) * ElementBytes();
  }

  float Get(const void* data, int64_t at) const {
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[at];
    return type == CUDA_R_16F ? __half2float(static_cast<const __half*>(data)[at])
                              : __bfloat162float(static_cast<const __nv_bfloat16*>(data)[at]);
  }

  void Set(void* data, int64_t at, float value) const {
    if (type == CUDA_R_32F) static_cast<float*>(data)[at] = value;
    if (type == CUDA_R_16F) static_cast<__half*>(data)[at] = __float2half_rn(value);
    if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(data)[at] = __float2bfloat16_rn(value);
  }

  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batch = 1;
  int64_t batch_stride = 0;
};

struct Product {
  bool tf32 = false;
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

// It is also the algorithm, which needs all that it was allowed.
struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[5] = {256, 256, 256, 256, 0};  // Of A, B, C, D and the bias.
};

template <typename T, typename Handle>
T& As(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <typename Handle, typename T>
cublasStatus_t Make(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T, typename Handle>
cublasStatus_t Destroy(Handle handle) {
  delete &As<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Take(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(static_cast<void*>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t CheckProblem(const Product& p, const Layout& a, const Layout& b, const Layout& c,
                            const Layout& d) {
  const bool ta = p.transpose_a == CUBLAS_OP_T;
  const bool tb = p.transpose_b == CUBLAS_OP_T;
  const bool fits = (ta ? a.columns : a.rows) == d.rows && (tb ? b.rows : b.columns) == d.columns &&
                    (ta ? a.rows : a.columns) == (tb ? b.columns : b.rows) && c.rows == d.rows &&
                    c.columns == d.columns && a.batch == d.batch && b.batch == d.batch &&
                    c.batch == d.batch;
  if (!fits || (d.batch > 1 && d.batch_stride < d.columns * d.leading))
    return CUBLAS_STATUS_INVALID_VALUE;
  // What goes with CUBLAS_COMPUTE_32F.
  const bool known =
      a.type == b.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F);
  return known && (p.epilogue == CUBLASLT_EPILOGUE_DEFAULT || p.epilogue == CUBLASLT_EPILOGUE_BIAS)
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_NOT_SUPPORTED;
}

// Each line is one run along the summed axis.
std::vector<float> Lines(const Layout& x, const void* data, int64_t batch, bool along_columns) {
  std::vector<float> lines(x.rows * x.columns);
  for (int64_t j = 0; j < x.columns; ++j) {
    for (int64_t i = 0; i < x.rows; ++i)
      lines[along_columns ? i * x.columns + j : j * x.rows + i] =
          x.Get(data, batch * x.batch_stride + j * x.leading + i);
  }
  return lines;
}

float RoundToTf32(float x) {
  return std::isfinite(x) ? std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & 0xffffe000)
                          : x;
}

float Dot(const float* a, const float* b, int64_t depth, bool on_tensor_cores) {
  float sum = 0;
  for (int64_t k = 0; k < depth;) {
    double products[16] = {};
    size_t count = 0;
    for (; count < (on_tensor_cores ? 16 : 1) && k < depth; ++k)
      products[count++] = double{a[k]} * b[k];
    sum = on_tensor_cores ? harness::TruncatedSum(sum, {products, count})
                          : static_cast<float>(sum + products[0]);
  }
  return sum;
}

void Multiply(const Product& p, const Layout& a, const void* a_data, const Layout& b,
              const void* b_data, const Layout& d, void* out) {
  const int64_t depth = p.transpose_a == CUBLAS_OP_T ? a.rows : a.columns;
  for (int64_t batch = 0; batch < d.batch; ++batch) {
    std::vector<float> left = Lines(a, a_data, batch, p.transpose_a != CUBLAS_OP_T);
    std::vector<float> right = Lines(b, b_data, batch, p.transpose_b == CUBLAS_OP_T);
    for (std::vector<float>* lines : {&left, &right}) {
      if (p.tf32) std::ranges::transform(*lines, lines->begin(), RoundToTf32);
    }
    for (int64_t j = 0; j < d.columns; ++j) {
      for (int64_t i = 0; i < d.rows; ++i) {
        float sum = Dot(&left[i * depth], &right[j * depth], depth, p.tf32 || a.type != CUDA_R_32F);
        if (p.epilogue == CUBLASLT_EPILOGUE_BIAS) sum += d.Get(p.bias, i);
        d.Set(out, batch * d.batch_stride + j * d.leading + i, sum);
      }
    }
  }
}

bool IsAligned(const void* data, const Layout& x, uint32_t alignment) {
  const size_t bits =
      reinterpret_cast<uintptr_t>(data) | (x.leading | x.batch_stride) * x.ElementBytes();
  return bits % alignment == 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value" : "not supported";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return Make(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return Destroy<int>(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  if (rows == 0 || columns == 0 || leading < rows) return CUBLAS_STATUS_INVALID_VALUE;
  return Make(layout,
              Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
    return Take(As<Layout>(layout).batch, value, bytes);
  if (attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
    return Take(As<Layout>(layout).batch_stride, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  return (compute == CUBLAS_COMPUTE_32F || tf32) && scale == CUDA_R_32F
             ? Make(product, Product{tf32})
             : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  return Destroy<Product>(product);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  auto& p = As<Product>(product);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return Take(p.transpose_a, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return Take(p.transpose_b, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return Take(p.epilogue, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return Take(p.bias, value, bytes);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) {
  return Make(wishes, Preference{});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) {
  return Destroy<Preference>(wishes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  auto& p = As<Preference>(wishes);
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return Take(p.workspace, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return Take(p.reductions, value, bytes);
  const int operand = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  return operand >= 0 && operand < 4 ? Take(p.alignments[operand], value, bytes)
                                     : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wishes, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  Preference algorithm = As<Preference>(wishes);
  // The others round parts of a sum to the output's dtype, which the back end must not allow.
  if ((algorithm.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  const uintptr_t bias = reinterpret_cast<uintptr_t>(As<Product>(product).bias) | 256;
  algorithm.alignments[4] = bias & -bias;
  results[0] = {.workspaceSize = algorithm.workspace, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(results[0].algo.data, &algorithm, sizeof(algorithm));
  *found = TheControls().has_algorithms ? 1 : 0;
  return CheckProblem(As<Product>(product), As<Layout>(a), As<Layout>(b), As<Layout>(c),
                      As<Layout>(d));
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const auto lock = Enter();
  const Product p = As<Product>(product);
  const Layout d = As<Layout>(d_layout);
  const Layout bias{d.type, d.rows, 1, 0};
  const Layout layouts[] = {As<Layout>(a_layout), As<Layout>(b_layout), As<Layout>(c_layout), d,
                            bias};
  if (const cublasStatus_t status = CheckProblem(p, layouts[0], layouts[1], layouts[2], d))
    return status;
  if (algo == nullptr || *static_cast<const float*>(alpha) != 1 ||
      *static_cast<const float*>(beta) != 0)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  Preference needs;
  std::memcpy(static_cast<void*>(&needs), algo->data, sizeof(needs));
  const void* const data[] = {a_data, b_data, c_data, d_data, p.bias};
  for (int i = 0; i < (p.epilogue == CUBLASLT_EPILOGUE_BIAS ? 5 : 4); ++i) {
    if (!IsAddressable(data[i], layouts[i].Bytes())) return CUBLAS_STATUS_INVALID_VALUE;
    if (!IsAligned(data[i], layouts[i], needs.alignments[i])) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (workspace_bytes < needs.workspace || reinterpret_cast<uintptr_t>(workspace) % 256 != 0 ||
      !IsAddressable(workspace, workspace_bytes))
    return CUBLAS_STATUS_INVALID_VALUE;
  ++TheControls().launches;
  const auto step = [=, a = layouts[0], b = layouts[1]] {
    Multiply(p, a, a_data, b, b_data, d, d_data);
    return true;
  };
  return Enqueue(stream, step) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace lockstep::doubles
