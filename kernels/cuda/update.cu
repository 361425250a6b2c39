// Optimizer updates. Calls that follow each other go in one launch.
#include "kernels/cuda/gradient_sum.cuh"
#include "kernels/cuda/offload.h"
#include "kernels/cuda/tasks.cuh"

namespace lockstep::kernels::cuda {
namespace {

// The same for a whole block, and slow in fp64.
struct Factors {
  float keep;
  float step_size;
  float unbias;
};

struct Settings {
  __device__ Factors FactorsFor(double decay) const {
    const double rate = *learning_rate;
    if (updates == nullptr) return {static_cast<float>(decay), *learning_rate};
    const int64_t step = *updates + 1;
    return {static_cast<float>(1 - rate * decay),
            static_cast<float>(rate / (1 - IntegerPower(beta1, step))),
            static_cast<float>(1 / sqrt(1 - IntegerPower(beta2, step)))};
  }

  const float* learning_rate;
  const float* gradient_scale;
  const bool* skip;
  const int64_t* updates;  // Null for SGD.
  double beta1;            // Or its momentum.
  double beta2;
  double epsilon;
};

struct WeightUpdate {
  __device__ void Run(int64_t block, int64_t /*blocks*/) const {
    // The host learns of a fault only later, so it is here that the weights are kept from it.
    if ((settings.skip && *settings.skip) || fault->site != 0) return;
    __shared__ Factors factors;
    if (threadIdx.x == 0) factors = settings.FactorsFor(decay);
    __syncthreads();
    const float scale = *settings.gradient_scale;
    const auto old1 = static_cast<float>(settings.beta1);
    const auto new1 = static_cast<float>(1 - settings.beta1);
    const auto old2 = static_cast<float>(settings.beta2);
    const auto new2 = static_cast<float>(1 - settings.beta2);
    const auto epsilon = static_cast<float>(settings.epsilon);
    ForPacksOfBlock(block, size, [&](int64_t at, int n) {
      const Pack sum = gradient.Load(at, n);
      Vector<float> weights = LoadVector(values + at, n);
      Vector<float> firsts = first ? LoadVector(first + at, n) : Vector<float>{};
      Vector<float> seconds = second ? LoadVector(second + at, n) : Vector<float>{};
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const float g = sum[i] * scale;
        float& w = weights.values[i];
        float& m = firsts.values[i];
        float& v = seconds.values[i];
        if (settings.updates == nullptr) {
          m = fmaf(m, old1, fmaf(w, factors.keep, g));
          w = fmaf(-factors.step_size, m, w);
        } else {
          m = fmaf(g - m, new1, m);
          v = fmaf(g * new2, g, v * old2);
          w = fmaf(-factors.step_size, m / fmaf(sqrtf(v), factors.unbias, epsilon),
                   w * factors.keep);
        }
      }
      StoreVector(weights, n, values + at);
      if (first) StoreVector(firsts, n, first + at);
      if (second) StoreVector(seconds, n, second + at);
      if (copy) copy.Store(MakePack([&](int i) { return weights.values[i]; }), at, n);
    });
  }

  bool MayRunBeside(const WeightUpdate& other) const {
    return values >= other.values + other.size || other.values >= values + size;
  }

  Settings settings;
  const Fault* fault;
  Sum gradient;
  float* values;
  float* first;   // Moment, or velocity, which may be absent.
  float* second;  // Absent for SGD.
  Data copy;
  int64_t size;
  double decay;
};

void Update(const Settings& settings, const UpdateInputs& in, const Array& weight,
            const Array& first, const Array& second) {
  const auto scope = InUpdate();
  BatchOf<WeightUpdate>::Add(
      {settings, FaultRecord(), Sum(in.gradient), weight.as<float>(), first.as<float>(),
       second.as<float>(), Data(in.copy), weight.size(), in.weight_decay},
      CeilDiv(weight.size(), kBlockElements));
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
