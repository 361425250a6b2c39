// One loop with gradient accumulation, fp16, recompute, kept casts and offload.
//
// The program fails unless the last three change no byte of the weights.
#include <algorithm>
#include <filesystem>
#include <iostream>

#include "lockstep.h"

namespace {

namespace ls = lockstep;
namespace amp = lockstep::amp;
namespace nn = lockstep::nn;

class Model : public nn::Module {
 public:
  explicit Model(const nn::Place& place) : Module(place) {}

  ls::Tensor operator()(const ls::Tensor& ids, bool recompute) const {
    const ls::BlockFunction block = [&](const ls::Tensors& x) {
      return ls::Tensors{x[0] + ls::Dropout(ls::Gelu(middle_(x[0])), 0.1)};
    };
    const ls::Tensors x = {tokens_(ids)};
    return out_((recompute ? ls::Recompute(block, x) : block(x))[0]);
  }

 private:
  nn::Embedding tokens_{Child("tokens"), 64, 32};
  nn::Linear middle_{Child("middle"), 32, 32};
  nn::Linear out_{Child("out"), 32, 64};
};

ls::Tensors Train(bool frugal) {
  constexpr int kMicroBatches = 4;
  constexpr int kSize = 16;
  const Model model(nn::Root(/*seed=*/1));
  nn::AdamW optimizer(
      model.Parameters(),
      {.learning_rate = 0.01, .offload_dir = frugal ? std::filesystem::temp_directory_path() : ""});
  const amp::LossScaler scaler;
  for (ls::StepCounter steps(/*seed=*/1); steps.done() < 50;) {
    ls::StepScope step(steps, kMicroBatches);
    for (int i = 0; i < kMicroBatches; ++i) {
      step.BeginMicroBatch(i);
      const ls::Tensor ids = ls::Arange(kSize) + i * kSize;
      const amp::AutocastScope autocast({.dtype = ls::DType::kF16, .keep_weight_copies = frugal});
      // Divided by the whole step's count, since gradients add up.
      scaler.Backward(ls::Sum(ls::CrossEntropy(model(ids, frugal), 63 - ids)) /
                      (kMicroBatches * kSize));
    }
    optimizer.Step(scaler);
  }
  return model.Parameters();
}

}  // namespace

int main() try {
  const bool same = std::ranges::equal(Train(false), Train(true), [](const auto& a, const auto& b) {
    return std::ranges::equal(a.bytes(), b.bytes());
  });
  std::cout << (same ? "The weights are the same bytes.\n" : "The weights differ.\n");
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
