// Runs a function of tensors in the mode and precision that were asked for. The only place where
// the modes differ.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "trainer/feed.h"
#include "trainer/options.h"

namespace lockstep::trainer {

struct Work {
  std::string name;
  TensorFunction micro_batch;

  // May be null. Follows the last of a step's micro-batches, and adds its outputs to that one's.
  std::function<TensorMap()> update;
  int64_t micro_batches = 1;
};

class Runner {
 public:
  virtual ~Runner() = default;
  virtual TensorMap Run(const Feed& feed) = 0;

  // All of this rank's micro-batches of the open step. `types` are those of each.
  virtual std::vector<TensorMap> RunStep(const InputTypes& types,
                                         const std::vector<TensorMap>& inputs) = 0;
};

// In static mode, each set of input names is compiled when it first comes.
std::unique_ptr<Runner> MakeRunner(const Options& options, Work work);

}  // namespace lockstep::trainer
