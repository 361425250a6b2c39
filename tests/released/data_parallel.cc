// A loop of one's own with sharded weights. Run it alone, or under mpirun on 2, 3, 4 or 6 ranks: it
// prints the same digits.
#include <iomanip>
#include <iostream>

#include "lockstep.h"

namespace ls = lockstep;
namespace distributed = lockstep::distributed;
namespace nn = lockstep::nn;

int main() try {
  constexpr int kMicroBatches = 12;  // Of all ranks together.
  constexpr int kSize = 8;
  const distributed::Mesh mesh(distributed::MpiWorld());
  const distributed::Group ranks(distributed::Axis::kData);
  const int each = kMicroBatches / ranks.size();
  ls::Require(each * ranks.size() == kMicroBatches, "the ranks must divide ", kMicroBatches);

  const nn::Embedding model(nn::Root(/*seed=*/1), int64_t{kMicroBatches} * kSize, 64);
  const ls::DataParallel parallel(model.Parameters(), {.sharding_stage = 3});
  nn::AdamW optimizer(model.Parameters(), {.learning_rate = 0.1});

  for (ls::StepCounter steps(/*seed=*/1); steps.done() < 20;) {
    ls::StepScope step(steps, each);
    for (int i = 0; i < each; ++i) {
      step.BeginMicroBatch(i);
      const ls::Tensor ids = ls::Arange(kSize) + (ranks.rank() * each + i) * kSize;
      const ls::Tensor losses = ls::CrossEntropy(ls::Dropout(model(ids), 0.1), ls::Arange(kSize));
      ls::Backward(ls::Sum(losses) / (kMicroBatches * kSize));
    }
    optimizer.Step();
  }

  // Empty but on rank 0.
  for (const auto& [name, weight] : ls::GatherModel(model.Parameters())) {
    std::cout << name << " sums to " << std::setprecision(9) << ls::Sum(weight).item() << '\n';
  }
  return 0;
} catch (const ls::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
