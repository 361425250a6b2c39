// Runs the kernels' own tests on the GPU. Each call copies its arrays there, into allocations of
// their exact size, and back.
#include <algorithm>
#include <bit>
#include <deque>
#include <map>

#include "kernels/cuda/runtime.h"
#include "kernels/encoding.h"
#include "kernels/testing.h"
#include "tests/cuda/testing.h"

namespace lockstep::kernels {
namespace {

class Staging {
 public:
  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    for (const auto& [host, copy] : copies_)
      EXPECT_EQ(cudaFreeAsync(copy.allocation, cuda::CurrentStream()), cudaSuccess);
  }

  template <typename T>
  T operator()(const T& plain) {
    return plain;
  }

  template <typename T>
  const T* operator()(const T* scalar) {
    return static_cast<const T*>(Move(const_cast<T*>(scalar), sizeof(T), sizeof(T), false));
  }

  const Array& operator()(const Array& x) {
    return arrays_.emplace_back(Move(x.data, x.size() * SizeOf(x.dtype), SizeOf(x.dtype), true),
                                x.dtype, x.extents);
  }

  Encoded operator()(const Encoded& x) { return {Of(x.data), x.coding}; }
  SampleStarts operator()(const SampleStarts& x) {
    return {Of({const_cast<int64_t*>(x.at), DType::kI64, {x.count}}).as<int64_t>(), x.count,
            x.longest};
  }
  DropoutMask operator()(const DropoutMask& x) {
    return {x.rate, Of(x.step_key), x.site, x.first, (*this)(x.samples)};
  }
  NormInputs operator()(const NormInputs& x) {
    return {Of(x.weight), Of(x.bias), x.epsilon, x.centered};
  }
  NormGradInputs operator()(const NormGradInputs& x) {
    return {Of(x.dy),   Of(x.x),      Of(x.weight),   Of(x.stats),
            x.centered, Of(x.addend), (*this)(x.mask)};
  }
  NormGradients operator()(const NormGradients& x) {
    return {Of(x.x), Of(x.weight), Of(x.bias), Of(x.branch)};
  }
  RotaryAngles operator()(const RotaryAngles& x) {
    return {Of(x.cos), Of(x.sin), x.interleaved, x.reversed};
  }
  AttentionOutputs operator()(const AttentionOutputs& x) { return {Of(x.y), Of(x.stats)}; }
  AttentionGradients operator()(const AttentionGradients& x) {
    return {Of(x.query), Of(x.key), Of(x.value), Of(x.relative_bias)};
  }
  SummedGradient operator()(const SummedGradient& x) { return {Of(x.sum), Of(x.status)}; }
  Contribution operator()(const Contribution& x) {
    return {x.limit, x.exact, Of(x.loss_scale), x.alone, x.more_parts, x.fresh};
  }
  AdamOptions operator()(const AdamOptions& x) {
    return {x.beta1, x.beta2, x.epsilon, Of(x.updates)};
  }

  AttentionInputs operator()(const AttentionInputs& x) {
    return {Of(x.query),
            Of(x.key),
            Of(x.value),
            Of(x.key_mask),
            Of(x.relative_bias),
            x.scale,
            x.causal,
            (*this)(x.dropout),
            x.window,
            (*this)(x.query_samples),
            (*this)(x.key_samples)};
  }

  UpdateInputs operator()(const UpdateInputs& x) {
    return {(*this)(x.gradient), Of(x.learning_rate), Of(x.gradient_scale),
            x.weight_decay,      Of(x.skip),          Of(x.copy)};
  }

  void CopyBack() const {
    cuda::Gpu().Synchronize();
    for (const auto& [host, copy] : copies_)
      cuda::Gpu().CopyToHost(copy.start, copy.bytes_back, host);
  }

 private:
  struct Copy {
    void* allocation;
    void* start;
    int64_t bytes_back;
  };

  const Array& Of(const Array& x) { return (*this)(x); }

  template <typename T>
  const T* Of(const T* scalar) {
    return (*this)(scalar);
  }

  void* Move(void* host, int64_t bytes, int64_t element, bool returns) {
    if (host == nullptr) return nullptr;
    const auto [entry, is_new] = copies_.try_emplace(host);
    Copy& copy = entry->second;
    if (!is_new) return copy.start;
    const int64_t offset = (ThreadCount() - 1) % 3 * element;
    cuda::Check(cudaMallocAsync(&copy.allocation, std::max<int64_t>(1, offset + bytes),
                                cuda::CurrentStream()),
                "cudaMallocAsync");
    copy.start = static_cast<std::byte*>(copy.allocation) + offset;
    copy.bytes_back = returns ? bytes : 0;
    cuda::Gpu().CopyFromHost(host, bytes, copy.start);
    return copy.start;
  }

  std::map<void*, Copy> copies_;
  std::deque<Array> arrays_;
};

template <auto kKernel, typename... Arguments>
void Staged(Arguments... arguments) {
  Staging staging;
  (BackendFor(Device::kCuda).*kKernel)(staging(arguments)...);
  staging.CopyBack();
}

template <auto... kKernels>
Backend StagedBackend() {
  Backend backend{};
  ((backend.*kKernels = Staged<kKernels>), ...);
  return backend;
}

TEST_F(OnGpu, EveryKernelExistsAndIsTested) {
  for (const Backend* backend : {&BackendFor(Device::kCuda), &Tested()}) {
    using Entries = std::array<uintptr_t, sizeof(Backend) / sizeof(uintptr_t)>;
    EXPECT_THAT(std::bit_cast<Entries>(*backend), testing::Each(testing::Ne(0)));
  }
}

}  // namespace

std::vector<std::string> TestedNames() { return {"cuda"}; }

std::string ChooseTested(const std::string& /*name*/) { return WhyNoGpus(); }

const Backend& Tested() {
  using B = Backend;
  static const Backend backend =
      StagedBackend<&B::unary, &B::binary, &B::where, &B::cast, &B::fill, &B::iota, &B::copy,
                    &B::reduce, &B::arg_max, &B::gather, &B::gather_grad, &B::embedding,
                    &B::embedding_grad, &B::matmul, &B::decode, &B::encoded_matmul, &B::norm,
                    &B::norm_input_grad, &B::norm_weight_grad, &B::norm_grad, &B::softmax,
                    &B::cross_entropy, &B::cross_entropy_grad, &B::dropout, &B::residual_add,
                    &B::gated, &B::gated_grad, &B::rotary, &B::attention, &B::attention_grad,
                    &B::accumulate_gradient, &B::accumulate_product, &B::accumulate_rows,
                    &B::begin_term, &B::read_gradient, &B::add_squares, &B::root_of_sum, &B::adamw,
                    &B::sgd, &B::fetch, &B::store, &B::check>();
  return backend;
}

}  // namespace lockstep::kernels
