// What a run's batches are like, for planning and compiling it.
#pragma once

#include <map>
#include <optional>

#include "trainer/setup/setup.h"

namespace lockstep::trainer {

class Workload {
 public:
  // Without `training` data, every example has the greatest length.
  Workload(const Setup& setup, const Dataset* training, const std::vector<Dataset>& validation);

  // From the data that the flags name.
  static Workload Of(Setup& setup);

  // The first micro-batch, by which a pipeline is balanced.
  const std::vector<Example>& first() const { return first_; }

  // The micro-batch that needs the most memory, at the batch size that `setup` has now.
  const std::vector<Example>& Heaviest(const Setup& setup) const;

  const std::optional<Example>& longest_held_out() const { return longest_held_out_; }
  int64_t held_out_size() const { return held_out_size_; }

 private:
  std::optional<Dataset> training_;
  Example longest_;
  std::vector<Example> first_;
  std::optional<Example> longest_held_out_;
  int64_t held_out_size_ = 0;
  mutable std::map<int64_t, std::vector<Example>> heaviest_;  // By batch size.
};

}  // namespace lockstep::trainer
