// A model of one's own, in two pipeline stages that two tensor ranks each divide. Run it under
// mpirun on four ranks, or alone.
#include <iostream>

#include "lockstep.h"

namespace {

namespace ls = lockstep;
namespace distributed = lockstep::distributed;
namespace nn = lockstep::nn;

class Block : public nn::Module {
 public:
  explicit Block(const nn::Place& place) : Module(place) {}

  ls::Tensor operator()(const ls::Tensor& x) const { return x + down_(ls::Gelu(up_(x))); }

 private:
  nn::Linear up_{Child("up"), 16, 64};
  nn::Linear down_{Child("down"), 64, 16};
};

class Model : public nn::Module {
 public:
  explicit Model(const nn::Place& place) : Module(place) {}

  ls::Tensor operator()(const ls::Tensor& ids) const {
    return ls::Linear(second_(first_(tokens_(ids))), tokens_.weight());
  }

 private:
  nn::Embedding tokens_{Child("tokens"), 32, 16};
  Block first_{Child("blocks.0")};
  Block second_{Child("blocks.1")};
};

}  // namespace

int main() try {
  constexpr int64_t kMicroBatches = 4;
  constexpr int64_t kSize = 8;
  distributed::Communicator* world = distributed::MpiWorld();
  const int degree = world ? 2 : 1;
  const distributed::Mesh mesh(world, {.pipeline_degree = degree, .tensor_degree = degree});

  const Model model(nn::Root(/*seed=*/1));
  const auto forward = [&](const ls::TensorMap& batch) {
    const ls::Tensor& ids = batch.at("ids");
    return ls::TensorMap{
        {"loss", ls::Sum(ls::CrossEntropy(model(ids), 31 - ids)) / double{kMicroBatches * kSize}}};
  };
  std::vector<ls::TensorMap> batches;
  for (int64_t i = 0; i < kMicroBatches; ++i)
    batches.push_back({{"ids", ls::Arange(kSize) + static_cast<double>(i * kSize)}});

  ls::AssignStages(model.Parameters(), forward, batches[0]);
  nn::DivideWeights(model.Parameters(),
                    {{"tokens.weight", 0}, {"up.weight", 0}, {"up.bias", 0}, {"down.weight", 1}});
  nn::AdamW optimizer(model.Parameters(), {.learning_rate = 0.02});
  const auto train = [&](const ls::TensorMap& batch) {
    ls::TensorMap outputs = forward(batch);
    ls::Backward(outputs["loss"]);
    optimizer.Step();
    return outputs;
  };
  const ls::CompiledFunction step = ls::OrThrow(
      ls::Compile(train, {{"ids", batches[0]["ids"].type()}},
                  {.micro_batches = kMicroBatches, .schedule = ls::PipelineSchedule::kZbh1}));

  float loss = 0;
  for (ls::StepCounter steps(/*seed=*/1); steps.done() < 50;) {
    const ls::StepScope scope(steps, kMicroBatches);
    loss = 0;
    for (const ls::TensorMap& outputs : step.RunStep(batches)) loss += outputs.at("loss").item();
  }
  std::cout << "loss " << loss << '\n';
  return loss < 0.1 ? 0 : 1;
} catch (const ls::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
