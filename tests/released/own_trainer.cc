// The Trainer as a class, with a model, a loss, data, a metric and a callback of one's own.
//
// It fits a curve, and fails unless the callback ends the run early with a small error.
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "lockstep_trainer.h"

namespace {

namespace ls = lockstep;
namespace nn = lockstep::nn;

constexpr double kGoodEnough = 0.05;

class Curve : public ls::Model {
 public:
  using Model::Model;

  ls::TensorMap Forward(const ls::TensorMap& batch) const override {
    return {{"y", ls::Reshape(out_(ls::Tanh(in_(batch.at("point")))), {-1})}};
  }

 private:
  nn::Linear in_{Child("in"), 2, 32};
  nn::Linear out_{Child("out"), 32, 1};
};

ls::TrainerSpec CurveSpec() {
  ls::TrainerSpec spec;
  spec.model = [](const nn::Place& place, const ls::ModelConfig&) {
    return std::make_unique<Curve>(place);
  };
  spec.inputs = {{"point", {ls::DType::kF32, {2}}}};
  spec.targets = {{"height", {ls::DType::kF32, {}}}};
  spec.loss = [](const ls::TensorMap& outputs, const ls::TensorMap& batch) {
    return ls::SquaredError(outputs.at("y"), batch.at("height"));
  };
  spec.read = [](const std::string& name, const std::function<void(const ls::Sample&)>& add) {
    for (int i = name == "train" ? 100 : 0; i < (name == "train" ? 900 : 100); ++i) {
      const std::vector<double> point = {std::sin(i * 1.7), std::cos(i * 2.9)};
      add({{"point", point}, {"height", point[0] * point[1]}});
    }
  };
  spec.metrics = {{"error",
                   [](const ls::TensorMap& outputs, const ls::TensorMap& batch) {
                     return ls::Abs(outputs.at("y") - batch.at("height")).ToFloats();
                   },
                   nullptr}};
  spec.callbacks.after_evaluation = [](const ls::Metrics& metrics) {
    return metrics.at("eval_error") < kGoodEnough ? ls::Callbacks::kStop : ls::Callbacks::kContinue;
  };
  return spec;
}

}  // namespace

int main() try {
  const char* scratch = std::getenv("TEST_TMPDIR");
  const std::string out = (scratch ? scratch : std::filesystem::temp_directory_path()) / "curve";
  const ls::Metrics metrics =
      ls::OrThrow(ls::Trainer(CurveSpec())
                      .Train({"--train_file=train", "--validation_file=held_out",
                              "--max_steps=5000", "--logging_steps=100", "--learning_rate=0.02",
                              "--output_dir=" + out, "--overwrite_output_dir"}));
  std::cout << "The error is " << metrics.at("eval_error") << " after " << metrics.at("step")
            << " steps.\n";
  return metrics.at("eval_error") < kGoodEnough && metrics.at("step") < 5000 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
