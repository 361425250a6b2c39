// A model that is no transformer, with float inputs, dropout and a loop of its own.
//
//   own_loop eager|compiled|reloaded FOLDER
//
// Each way writes the same FOLDER/weights.safetensors, and so do the first two on two ranks.
#include <cmath>
#include <filesystem>
#include <iostream>

#include "lockstep.h"

namespace {

namespace ls = lockstep;
namespace nn = lockstep::nn;

constexpr int64_t kSteps = 30;
constexpr int64_t kMicroBatches = 2;  // Of all ranks together.
constexpr int64_t kSize = 16;

class Autoencoder : public nn::Module {
 public:
  explicit Autoencoder(const nn::Place& place) : Module(place) {}

  ls::Tensor operator()(const ls::Tensor& x) const {
    return decode_(dropout_(ls::Tanh(encode_(x))));
  }

 private:
  nn::Linear encode_{Child("encode"), 24, 48};
  nn::Dropout dropout_{Child("dropout"), 0.2};
  nn::Linear decode_{Child("decode"), 48, 24};
};

// Samples follow from the step and the micro-batch's number among all ranks', never from the rank.
ls::TensorMap MicroBatch(int64_t step, int64_t number) {
  const auto phase = static_cast<double>(step * kMicroBatches + number);
  return {{"x", ls::Reshape(ls::Sin(ls::Cast(ls::Arange(kSize * 24), ls::DType::kF32) + phase),
                            {kSize, 24})}};
}

void Train(const std::string& way, const std::string& folder) {
  const ls::distributed::Mesh mesh(ls::distributed::MpiWorld());
  const ls::distributed::Group ranks(ls::distributed::Axis::kData);
  ls::Require(kMicroBatches % ranks.size() == 0, "it runs on one or two ranks");
  const int64_t each = kMicroBatches / ranks.size();

  const Autoencoder model(nn::Root(/*seed=*/3));
  ls::Tensors weights = model.Parameters();
  const ls::DataParallel parallel(weights);
  nn::AdamW optimizer(weights, {.learning_rate = 0.01});
  const auto backward = [&](const ls::TensorMap& batch) {
    ls::Backward(ls::Sum(ls::SquaredError(model(batch.at("x")), batch.at("x"))) /
                 double{kMicroBatches * kSize});
    return ls::TensorMap();
  };
  const auto whole_step = [&](const ls::TensorMap& batch) {
    backward(batch);
    optimizer.Step();
    return ls::TensorMap();
  };

  // A compiled step updates by itself, after its last micro-batch.
  ls::TensorFunction run = backward;
  ls::CompiledFunction compiled;
  if (way != "eager")
    run = compiled = ls::OrThrow(
        ls::Compile(whole_step, {{"x", {ls::DType::kF32, {kSize, 24}}}}, {.micro_batches = each}));

  for (ls::StepCounter steps(/*seed=*/3); steps.done() < kSteps;) {
    const int64_t done = steps.done();
    if (way == "reloaded" && done == kSteps / 2) {
      ls::OrThrow(ls::SaveProgram(compiled, folder + "/program"));
      const ls::Program loaded = ls::OrThrow(ls::Program::Load(folder + "/program"));
      run = loaded;
      for (ls::Tensor& weight : weights) weight = loaded.State().at(weight.name());
    }
    ls::StepScope step(steps, each);
    for (int64_t i = 0; i < each; ++i) {
      step.BeginMicroBatch(i);
      run(MicroBatch(done, ranks.rank() * each + i));
    }
    if (way == "eager") optimizer.Step();
  }
  ls::OrThrow(ls::SaveWeights(folder + "/weights.safetensors", weights));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string way = argc == 3 ? argv[1] : "";
  ls::Require(way == "eager" || way == "compiled" || way == "reloaded",
              "usage: own_loop eager|compiled|reloaded FOLDER");
  std::filesystem::create_directories(argv[2]);
  Train(way, argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
