// How often each class occurs in training, and the weights of --class_weights.
#pragma once

#include <string>
#include <vector>

#include "trainer/tasks/labels/class_names.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

class ClassWeights {
 public:
  ClassWeights(const DataFlags& flags, const std::vector<std::string>& names);

  // Tells the user the counts, which are of `what`, and settles balanced weights. Those give each
  // class an equal share of the loss.
  void Count(const std::vector<int64_t>& counts, std::string_view what);

  // The same where each of `rows` has a class or lacks it. The weights are of the rows that have
  // it, and balanced ones make those count as much as the others.
  void CountAmong(const std::vector<int64_t>& counts, int64_t rows);

  float operator[](size_t id) const { return weights_[id]; }

  // Under the flag, adds the weight of each label to `batch`. `lengths` are as for Feed::Add.
  void AddTo(Batch& batch, const Shape& shape, const std::vector<float>& weights,
             const std::vector<std::string>& lengths) const;

  // In training, multiplies the labels' losses by those.
  static Tensor Apply(const Tensor& losses, const models::Network& model, const TensorMap& inputs);

 private:
  void Tell(const std::vector<int64_t>& counts, int64_t total, std::string_view what) const;

  std::string flag_;
  std::vector<std::string> names_;
  std::vector<float> weights_;
};

}  // namespace lockstep::trainer
