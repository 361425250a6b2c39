// Order-free gradient sums and their norm.
#include "core/math/exact_sum.h"
#include "kernels/cuda/gradient_sum.cuh"

namespace lockstep::kernels::cuda {
namespace {

// In a launch of its own, since all threads of its neighbours read the count.
void CountTerm(const Sum& sum) {
  ForEach(1, [=] __device__(int64_t) { ++sum.status[SummedGradient::kCount]; });
}

void AccumulateGradient(const Array& gradient, const Contribution& how,
                        const SummedGradient& into) {
  const Data terms(gradient);
  const Sum sum(into);
  ForPacks(1, gradient.size(), [=] __device__(int64_t, int64_t at, int n) {
    sum.Add(terms.Load(at, n), at, n, how, how.alone || sum.status[SummedGradient::kCount] == 0);
  });
  if (!how.alone && !how.more_parts) CountTerm(sum);
}

void BeginTerm(const SummedGradient& of) {
  const Sum sum(of);
  ForPacks(1, of.sum.size() * sum.values.bytes / 4, [=] __device__(int64_t, int64_t at, int n) {
    if (sum.status[SummedGradient::kCount] == 0) StoreVector({}, n, sum.values.as<uint32_t>() + at);
  });
  CountTerm(sum);
}

struct Soundness {
  __device__ void Check(const Sum& sum) const {
    if (sum.status[SummedGradient::kOverflow] != 0) Report(overflow);
    if (sum.status[SummedGradient::kFault] != 0) Report(fault);
  }

  FaultSite overflow = SiteFor(kOverflowMessage);
  FaultSite fault = SiteFor(kFaultMessage);
};

void ReadGradient(const SummedGradient& gradient, const Array& out) {
  const Sum sum(gradient);
  const Data y(out);
  const Soundness soundness;
  ForPacks(1, out.size(), [=] __device__(int64_t, int64_t at, int n) {
    if (at == 0) soundness.Check(sum);
    y.Store(sum.Load(at, n), at, n);
  });
}

struct Squares {
  Sum sum;
  int64_t size;
  const bool* skip;
  AtomicWord* total;
  Soundness soundness;
};

// A warp adds up one kNormBlock in fp64. From there on the sums are integers.
__global__ void __launch_bounds__(kThreads) AddSquaresKernel(const __grid_constant__ Squares args) {
  if (args.skip && *args.skip) return;
  if (blockIdx.x == 0 && threadIdx.x == 0) args.soundness.Check(args.sum);
  __shared__ AtomicWord bins[ExactSum::kBins];
  if (threadIdx.x < ExactSum::kBins) bins[threadIdx.x] = 0;
  __syncthreads();
  constexpr int64_t kWarps = kThreads / kWarp;
  const Team warp{static_cast<int>(threadIdx.x % kWarp), kWarp};
  for (int64_t start = (blockIdx.x * kWarps + threadIdx.x / kWarp) * kNormBlock; start < args.size;
       start += gridDim.x * kWarps * kNormBlock) {
    double squares = 0;
    ForOwnPacks(warp, args.size - start < kNormBlock ? args.size - start : kNormBlock,
                [&](int64_t at, int n) {
                  const Pack values = args.sum.Load(start + at, n);
#pragma unroll
                  for (int i = 0; i < kPack; ++i)
                    squares = fma(double{values[i]}, double{values[i]}, squares);
                });
    squares = warp.Sum(squares);
    if (warp.rank == 0)
      ExactSum::Split(squares, [&](int bin, int64_t amount) {
        atomicAdd(&bins[bin], static_cast<AtomicWord>(amount));
      });
  }
  __syncthreads();
  if (threadIdx.x < ExactSum::kBins && bins[threadIdx.x] != 0)
    atomicAdd(args.total + threadIdx.x, bins[threadIdx.x]);
}

void AddSquares(const SummedGradient& gradient, const bool* skip, const Array& total) {
  const int64_t size = gradient.sum.size();
  // Even an empty shard has its status checked.
  const unsigned blocks =
      BlocksFor(std::max<int64_t>(1, size), kThreads / kWarp * kNormBlock, 1024);
  Launch(AddSquaresKernel, blocks, kThreads, {Sum(gradient), size, skip, total.as<AtomicWord>()});
}

struct Root {
  const ExactSum* sum;
  float* out;
};

// The bins take more registers than ForEach allows.
__global__ void __launch_bounds__(kWarp) RootKernel(const __grid_constant__ Root args) {
  if (threadIdx.x == 0) *args.out = static_cast<float>(sqrt(args.sum->Value()));
}

void RootOfSum(const Array& total, const Array& out) {
  Launch(RootKernel, 1, kWarp, {total.as<ExactSum>(), out.as<float>()});
}

}  // namespace

void InstallGradientSum(Backend& backend) {
  backend.accumulate_gradient = AccumulateGradient;
  backend.begin_term = BeginTerm;
  backend.read_gradient = ReadGradient;
  backend.add_squares = AddSquares;
  backend.root_of_sum = RootOfSum;
}

}  // namespace lockstep::kernels::cuda
