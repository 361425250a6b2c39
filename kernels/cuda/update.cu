// Optimizer updates. Calls that follow each other with the same settings go in one launch.
#include "kernels/cuda/gradient_sum.cuh"

namespace lockstep::kernels::cuda {
namespace {

constexpr int64_t kBlockElements = int64_t{4} * kThreads * kPack;

struct Settings {
  bool operator==(const Settings&) const = default;

  const float* learning_rate;
  const float* gradient_scale;
  const bool* skip;
  const int64_t* updates;  // Null for SGD.
  double beta1;            // Or its momentum.
  double beta2;
  double epsilon;
};

struct Weight {
  Sum gradient;
  Data values;
  Data first;   // Moment, or velocity, which may be absent.
  Data second;  // Absent for SGD.
  Data copy;
  int64_t size;
  double decay;
  int64_t end_block;
};

struct Batch {
  static constexpr int kWeights = 32;

  Settings settings;
  const Fault* fault;
  int count;
  Weight weights[kWeights];
};
static_assert(sizeof(Batch) <= 4096, "the limit of a kernel's arguments");

// The same for a whole block, and slow in fp64.
struct Factors {
  float keep;
  float step_size;
  float unbias;
};

__device__ Factors FactorsFor(const Settings& s, double decay) {
  const double rate = *s.learning_rate;
  if (s.updates == nullptr) return {static_cast<float>(decay), *s.learning_rate};
  const int64_t step = *s.updates + 1;
  return {static_cast<float>(1 - rate * decay),
          static_cast<float>(rate / (1 - IntegerPower(s.beta1, step))),
          static_cast<float>(1 / sqrt(1 - IntegerPower(s.beta2, step)))};
}

__global__ void __launch_bounds__(kThreads) UpdateKernel(const __grid_constant__ Batch batch) {
  const Settings& s = batch.settings;
  // The host learns of a fault only later, so it is here that the weights are kept from it.
  if ((s.skip && *s.skip) || batch.fault->site != 0) return;
  int index = 0;
  while (blockIdx.x >= batch.weights[index].end_block) ++index;
  const Weight& weight = batch.weights[index];
  __shared__ Factors factors;
  if (threadIdx.x == 0) factors = FactorsFor(s, weight.decay);
  __syncthreads();
  const int64_t start =
      (blockIdx.x - (index == 0 ? 0 : batch.weights[index - 1].end_block)) * kBlockElements;
  const float scale = *s.gradient_scale;
  const auto old1 = static_cast<float>(s.beta1);
  const auto new1 = static_cast<float>(1 - s.beta1);
  const auto old2 = static_cast<float>(s.beta2);
  const auto new2 = static_cast<float>(1 - s.beta2);
  const auto epsilon = static_cast<float>(s.epsilon);
  const int64_t length =
      weight.size - start < kBlockElements ? weight.size - start : kBlockElements;
  ForOwnPacks({static_cast<int>(threadIdx.x), kThreads}, length, [&](int64_t offset, int n) {
    const int64_t at = start + offset;
    const Pack gradient = weight.gradient.Load(at, n);
    Pack w = weight.values.Load(at, n);
    Pack m = weight.first ? weight.first.Load(at, n) : Pack{};
    Pack v = weight.second ? weight.second.Load(at, n) : Pack{};
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const float g = gradient[i] * scale;
      if (s.updates == nullptr) {
        m[i] = fmaf(m[i], old1, fmaf(w[i], factors.keep, g));
        w[i] = fmaf(-factors.step_size, m[i], w[i]);
      } else {
        m[i] = fmaf(g - m[i], new1, m[i]);
        v[i] = fmaf(g * new2, g, v[i] * old2);
        w[i] = fmaf(-factors.step_size, m[i] / fmaf(sqrtf(v[i]), factors.unbias, epsilon),
                    w[i] * factors.keep);
      }
    }
    weight.values.Store(w, at, n);
    if (weight.first) weight.first.Store(m, at, n);
    if (weight.second) weight.second.Store(v, at, n);
    if (weight.copy) weight.copy.Store(w, at, n);
  });
}

Batch pending;

void LaunchPending() {
  Launch(UpdateKernel, static_cast<unsigned>(pending.weights[pending.count - 1].end_block),
         kThreads, pending);
}

bool Joins(const Settings& settings, const Array& weight) {
  const auto overlaps = [&](const Weight& other) {
    const auto* start = static_cast<const float*>(other.values.data);
    return weight.as<float>() < start + other.size && start < weight.as<float>() + weight.size();
  };
  return IsPutOff(LaunchPending) && pending.settings == settings &&
         pending.count < Batch::kWeights &&
         std::none_of(pending.weights, pending.weights + pending.count, overlaps);
}

void Update(const Settings& settings, const UpdateInputs& in, const Array& weight,
            const Array& first, const Array& second) {
  const std::scoped_lock lock(GpuMutex());
  if (!Joins(settings, weight)) {
    PutOff(LaunchPending);
    pending.settings = settings;
    pending.fault = FaultRecord();
    pending.count = 0;
  }
  const int64_t before = pending.count == 0 ? 0 : pending.weights[pending.count - 1].end_block;
  pending.weights[pending.count++] = {
      Sum(in.gradient), Data(weight),
      Data(first),      Data(second),
      Data(in.copy),    weight.size(),
      in.weight_decay,  before + CeilDiv(weight.size(), kBlockElements)};
}

void AdamW(const UpdateInputs& in, const AdamOptions& adam, const Array& weight, const Array& m,
           const Array& v) {
  Update({in.learning_rate, in.gradient_scale, in.skip, adam.updates, adam.beta1, adam.beta2,
          adam.epsilon},
         in, weight, m, v);
}

void Sgd(const UpdateInputs& in, float momentum, const Array& weight, const Array& velocity) {
  Update({in.learning_rate, in.gradient_scale, in.skip, nullptr, momentum}, in, weight, velocity,
         {});
}

}  // namespace

void InstallUpdate(Backend& backend) {
  backend.adamw = AdamW;
  backend.sgd = Sgd;
}

}  // namespace lockstep::kernels::cuda
