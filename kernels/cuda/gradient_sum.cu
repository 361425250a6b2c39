// Order-free gradient sums and their norm.
#include "core/math/exact_sum.h"
#include "kernels/cuda/gradient_sum.cuh"
#include "kernels/cuda/tasks.cuh"

namespace lockstep::kernels::cuda {
namespace {

// Adds a gradient to a sum. Without one, it clears a sum that has no term yet.
struct Term {
  __device__ void Run(int64_t block, int64_t blocks) const {
    __shared__ bool first;
    if (threadIdx.x == 0) first = how.alone || TermsBefore(blocks) == 0;
    __syncthreads();
    if (!first && !gradient) return;
    // The product was written over earlier terms.
    if (!first && size > 0 && gradient.data == sum.values.data)
      sum.status[SummedGradient::kFault] = 1;
    ForPacksOfBlock(block, size, [&](int64_t at, int n) {
      sum.Add(gradient ? gradient.Load(at, n) : Pack{}, at, n, how, first);
    });
  }

  // Once in each block. All must see the old count, so each takes a ticket in its upper half, and
  // the last one counts the term.
  __device__ int64_t TermsBefore(int64_t blocks) const {
    if (!Counts()) return sum.status[SummedGradient::kCount];
    constexpr AtomicWord kTicket = AtomicWord{1} << 32;
    auto* const count = reinterpret_cast<AtomicWord*>(sum.status + SummedGradient::kCount);
    const AtomicWord seen = atomicAdd(count, kTicket);
    if (seen / kTicket + 1 == blocks) atomicAdd(count, 1 - blocks * kTicket);
    return static_cast<int64_t>(seen % kTicket);
  }

  LOCKSTEP_HOST_DEVICE bool Counts() const { return !how.alone && !how.more_parts; }

  bool MayRunBeside(const Term& other) const {
    return !SumBytes().Overlaps(other.SumBytes()) && !SumBytes().Overlaps(other.GradientBytes()) &&
           !GradientBytes().Overlaps(other.SumBytes()) &&
           (sum.status != other.sum.status || (!Counts() && !other.Counts()));
  }

  // A term that stands alone is in staging memory, which is among no op's arrays.
  bool LetsPass(Bytes bytes, bool written) const {
    const Bytes status(sum.status, SummedGradient::kStatusSize * sizeof(int64_t));
    const bool reads = GradientBytes().Overlaps(bytes) || bytes.Overlaps({how.loss_scale, 4});
    return !how.alone && !SumBytes().Overlaps(bytes) && !status.Overlaps(bytes) &&
           !(written && reads);
  }

  Bytes SumBytes() const { return {sum.values.data, size * sum.values.bytes}; }
  Bytes GradientBytes() const { return {gradient.data, size * gradient.bytes}; }

  Data gradient;
  Sum sum;
  int64_t size;
  Contribution how;
};

void AccumulateGradient(const Array& gradient, const Contribution& how,
                        const SummedGradient& into) {
  AddTerm(gradient, how, into, {});
}

void BeginTerm(const SummedGradient& of) { AddTerm({}, {.limit = 1}, of, {}); }

struct Soundness {
  static Soundness OfRunningOp() { return {SiteFor(kOverflowMessage), SiteFor(kFaultMessage)}; }

  __device__ void Check(const Sum& sum) const {
    if (sum.status[SummedGradient::kOverflow] != 0) Report(overflow);
    if (sum.status[SummedGradient::kFault] != 0) Report(fault);
  }

  FaultSite overflow;
  FaultSite fault;
};

void ReadGradient(const SummedGradient& gradient, const Array& out) {
  const Sum sum(gradient);
  const Data y(out);
  const Soundness soundness = Soundness::OfRunningOp();
  ForPacks(1, out.size(), [=] __device__(int64_t, int64_t at, int n) {
    if (at == 0) soundness.Check(sum);
    y.Store(sum.Load(at, n), at, n);
  });
}

// A warp adds up one kNormBlock in fp64. From there on the sums are integers.
struct Squares {
  __device__ void Run(int64_t block, int64_t blocks) const {
    if (skip && *skip) return;
    if (block == 0 && threadIdx.x == 0) soundness.Check(sum);
    __shared__ AtomicWord bins[ExactSum::kBins];
    if (threadIdx.x < ExactSum::kBins) bins[threadIdx.x] = 0;
    __syncthreads();
    constexpr int64_t kWarps = kThreads / kWarp;
    const Team warp{static_cast<int>(threadIdx.x % kWarp), kWarp};
    for (int64_t start = (block * kWarps + threadIdx.x / kWarp) * kNormBlock; start < size;
         start += blocks * kWarps * kNormBlock) {
      double squares = 0;
      ForOwnPacks(warp, size - start < kNormBlock ? size - start : kNormBlock,
                  [&](int64_t at, int n) {
                    const Pack values = sum.Load(start + at, n);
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
      atomicAdd(total + threadIdx.x, bins[threadIdx.x]);
  }

  bool MayRunBeside(const Squares& other) const { return total == other.total; }

  Sum sum;
  int64_t size;
  const bool* skip;
  AtomicWord* total;
  Soundness soundness;
};

// Even an empty shard has its status checked.
void AddSquares(const SummedGradient& gradient, const bool* skip, const Array& total) {
  const int64_t size = gradient.sum.size();
  BatchOf<Squares>::Add(
      {Sum(gradient), size, skip, total.as<AtomicWord>(), Soundness::OfRunningOp()},
      BlocksFor(size, kThreads / kWarp * kNormBlock, 1024));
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

void AddTerm(const Array& gradient, const Contribution& how, const SummedGradient& into,
             Buffer kept) {
  const int64_t size = into.sum.size();
  BatchOf<Term>::Add({Data(gradient), Sum(into), size, how}, CeilDiv(size, kBlockElements),
                     std::move(kept));
}

void InstallGradientSum(Backend& backend) {
  backend.accumulate_gradient = AccumulateGradient;
  backend.begin_term = BeginTerm;
  backend.read_gradient = ReadGradient;
  backend.add_squares = AddSquares;
  backend.root_of_sum = RootOfSum;
}

}  // namespace lockstep::kernels::cuda
