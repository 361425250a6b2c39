// Makes the layers that a ModuleSpec names, and notes where tensor parallelism cuts their weights.
// Every linear layer and norm of a built-in model is made here.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "models/transformer/spec.h"
#include "nn/layers.h"
#include "nn/tensor_parallel.h"

namespace lockstep::models {

using LayerFunction = std::function<Tensor(const Tensor&)>;

// It refers to `spec`, so keep it only while the model is being constructed.
class LayerMaker : public nn::Module {
 public:
  LayerMaker(const nn::Place& place, const TransformerSpec& spec);

  // The maker for a child module. All its layers get their places here, in the order of their list,
  // so the order in which they are then made does not matter.
  LayerMaker Within(const ModuleSpec& module) const;

  const TransformerSpec& spec() const { return *spec_; }
  const nn::Place& place() const { return place_; }

  bool Has(Layer layer) const { return places_.contains(layer); }
  bool HasBias(Layer layer) const;
  const nn::Place& PlaceOf(Layer layer) const;
  nn::Initializer InitializerOf(Layer layer, int64_t fan_in) const;

  // Each of these two returns its input if the module lacks the layer.
  LayerFunction Norm(Layer layer) const;
  LayerFunction Dropout(Layer layer, double rate) const;

  // Every tensor rank holds these whole, unless Shard is called.
  nn::Embedding Table(Layer layer, int64_t count, int64_t width) const;
  nn::Linear Dense(Layer layer, int64_t in, int64_t out) const;

  // The tensor ranks share out the first one's outputs, and the second one's inputs. `heads` and
  // `sections` are as in nn::Cut.
  nn::Linear ColumnParallel(Layer layer, int64_t in, int64_t out, int64_t heads = 0,
                            int64_t sections = 1) const;
  nn::Linear RowParallel(Layer layer, int64_t in, int64_t out, int64_t heads = 0) const;

  // Adds a cut of `weight` to the plan, which all makers of one model share.
  void Shard(const Tensor& weight, int axis, int64_t heads = 0, int64_t sections = 1) const;
  std::shared_ptr<const nn::TensorPlan> plan() const { return plan_; }

 private:
  int OutputAxis() const { return options_.layout == WeightLayout::kOutIn ? 0 : 1; }

  nn::Place place_;
  const TransformerSpec* spec_;
  std::shared_ptr<nn::TensorPlan> plan_ = std::make_shared<nn::TensorPlan>();
  nn::LinearOptions options_;
  std::vector<Layer> unbiased_;
  std::map<Layer, nn::Place> places_;
};

}  // namespace lockstep::models
