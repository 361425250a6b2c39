// A trainer that misbehaves in the way that the variable FAULT names.
#include <unistd.h>

#include <chrono>
#include <limits>

#include "distributed/host.h"
#include "io/file.h"
#include "ops/ops.h"
#include "trainer/spec.h"

namespace lockstep {

TrainerSpec MakeTrainerSpec() {
  const std::string fault = Environment("FAULT");
  TrainerSpec spec;
  spec.read = [=](const std::string& /*name*/, const std::function<void(const Sample&)>& add) {
    if (fault == "blocks_reading") pause();
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(4);
    while (fault == "reads_slowly" && distributed::IsRankZero() &&
           std::chrono::steady_clock::now() < end) {
    }
    for (int row = 0; row < 24; ++row) add({{"input_ids", std::vector<double>{1, 2, 3.0 + row}}});
  };
  spec.callbacks.after_step = [=](const Metrics& metrics) {
    if (metrics.at("step") == 2 && distributed::Group(distributed::Axis::kWorld).rank() == 1) {
      if (fault == "extra_collective") distributed::GatherText("", "going its own way");
      while (fault == "sleeps") pause();
    }
    return Callbacks::kContinue;
  };
  if (fault == "infinite_loss") {
    spec.loss = [](const TensorMap& outputs, const TensorMap& batch) {
      return CrossEntropy(outputs.at("logits"), batch.at("labels")) +
             std::numeric_limits<double>::infinity();
    };
  }
  return spec;
}

}  // namespace lockstep
