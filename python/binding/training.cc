// Gradients, optimizers and ranks.
#include "python/binding/binding.h"

namespace lockstep::python {
namespace {

using MaybeTensors = std::vector<MaybeTensor>;

Tensors Filled(const MaybeTensors& tensors) {
  Tensors all;
  for (const MaybeTensor& tensor : tensors) all.push_back(tensor.value_or(Tensor()));
  return all;
}

// From the inputs, and which need gradients, to the outputs and what is saved.
using Forward =
    std::function<std::pair<Tensors, MaybeTensors>(const Tensors&, const std::vector<bool>&)>;
// From what was saved, and the outputs' gradients, to the inputs'.
using Reverse = std::function<MaybeTensors(const Tensors&, const Tensors&)>;

Tensors ApplyFunction(const std::string& name, const Forward& forward, const Reverse& backward,
                      const Tensors& inputs) {
  return Function{name,
                  [&](FunctionContext& context, const Tensors& given) {
                    auto [outputs, saved] = forward(given, context.needs_gradient);
                    context.saved = Filled(saved);
                    return outputs;
                  },
                  [backward](const FunctionContext& context, const Tensors& gradients) {
                    return Filled(backward(context.saved, gradients));
                  }}(inputs);
}

void BindGradients(nb::module_& module) {
  nb::enum_<GradientSum>(module, "GradientSum")
      .value("exact", GradientSum::kExact)
      .value("fast", GradientSum::kFast);
  module.def("backward", &Backward)
      .def("gradient", &Gradient)
      .def("gradients", &Gradients)
      .def("clear_gradient", &ClearGradient)
      .def("apply_function", &ApplyFunction)
      .def("recompute", [](const BlockFunction& block) { Recompute(block, {}); })
      .def("add_hook",
           [](const Tensor& tensor, const std::function<MaybeTensor(const Tensor&)>& hook) {
             AddGradientHook(tensor, [hook](const Tensor& gradient) {
               return hook(gradient).value_or(Tensor());
             });
           })
      .def("remove_hooks", &RemoveGradientHooks);
  nb::class_<amp::LossScaler>(module, "LossScaler")
      .def("__init__",
           [](amp::LossScaler* self, double initial_scale, int64_t growth_interval) {
             new (self) amp::LossScaler({initial_scale, growth_interval});
           })
      .def("backward", &amp::LossScaler::Backward)
      .def("state", &amp::LossScaler::State);
}

struct AnyOptimizer {
  std::shared_ptr<nn::Optimizer> held;
};

void BindOptimizers(nb::module_& module) {
  using Decays = std::function<bool(const Tensor&)>;
  module.def("constant_schedule", &nn::ConstantSchedule)
      .def("linear_schedule", &nn::LinearSchedule)
      .def("cosine_schedule", &nn::CosineSchedule)
      .def("polynomial_schedule", &nn::PolynomialSchedule);
  nb::class_<nn::OptimizerOptions>(module, "OptimizerOptions")
      .def("__init__", [](nn::OptimizerOptions* self, double learning_rate,
                          const std::optional<nn::Schedule>& schedule, double weight_decay,
                          const std::optional<Decays>& decays, double max_grad_norm,
                          const std::string& offload_dir) {
        new (self) nn::OptimizerOptions{.learning_rate = learning_rate,
                                        .schedule = schedule.value_or(nullptr),
                                        .weight_decay = weight_decay,
                                        .decays = decays.value_or(nullptr),
                                        .max_grad_norm = max_grad_norm,
                                        .offload_dir = offload_dir};
      });
  nb::class_<AnyOptimizer>(module, "Optimizer")
      .def_static("adamw",
                  [](const Tensors& weights, const nn::OptimizerOptions& options, double beta1,
                     double beta2, double epsilon) {
                    return AnyOptimizer{std::make_shared<nn::AdamW>(
                        weights, options, nn::AdamWOptions{beta1, beta2, epsilon})};
                  })
      .def_static("sgd",
                  [](const Tensors& weights, const nn::OptimizerOptions& options, double momentum) {
                    return AnyOptimizer{std::make_shared<nn::Sgd>(weights, options, momentum)};
                  })
      .def("step",
           [](const AnyOptimizer& self, const std::optional<amp::LossScaler>& scaler) {
             const nn::StepReport report = scaler ? self.held->Step(*scaler) : self.held->Step();
             return Tensors{report.grad_norm, report.learning_rate, report.loss_scale,
                            report.skipped};
           })
      .def("state", [](const AnyOptimizer& self) { return self.held->State(); });
}

void BindRanks(nb::module_& module) {
  using distributed::Axis;
  using CutRow = std::tuple<std::string, int, int64_t, int64_t>;
  nb::enum_<Axis>(module, "Axis")
      .value("world", Axis::kWorld)
      .value("data", Axis::kData)
      .value("replica", Axis::kReplica)
      .value("sharding", Axis::kSharding)
      .value("pipeline", Axis::kPipeline)
      .value("tensor", Axis::kTensor);
  // It lasts as long as the process, since Python cannot promise that models end before it does.
  module.def("make_mesh", [](int sharding, int pipeline, int tensor, double timeout_seconds) {
    [[maybe_unused]] static const distributed::Mesh* mesh = nullptr;
    mesh = new distributed::Mesh(distributed::MpiWorld(),
                                 {sharding, pipeline, tensor, timeout_seconds});
  });
  module.def("rank", [](Axis axis) { return distributed::Group(axis).rank(); })
      .def("size", [](Axis axis) { return distributed::Group(axis).size(); })
      .def("gather_model", &GatherModel);
  module.def(
      "parallelize",
      [](const nn::Module& model, const std::optional<TensorFunction>& forward,
         const TensorMap& example, int stages_per_rank, const std::vector<std::string>& starts,
         const std::vector<CutRow>& cuts, int sharding_stage, bool shard_masters, bool trains) {
        nn::ParallelPlan plan{
            .pipeline = {forward.value_or(nullptr), example, {stages_per_rank, starts}},
            .data = {sharding_stage, shard_masters},
            .trains = trains};
        for (const auto& [suffix, axis, heads, sections] : cuts)
          plan.tensor.push_back({suffix, axis, heads, sections});
        return nn::Parallelize(model, plan);
      });
}

}  // namespace

void BindTraining(nb::module_& module) {
  BindGradients(module);
  BindOptimizers(module);
  BindRanks(module);
}

}  // namespace lockstep::python
