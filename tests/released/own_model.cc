// A model and a training loop of one's own, run eagerly and then compiled.
//
// The model learns y = sin(3a) * b from batches of changing size. The program fails unless it
// learns, and both modes end with the same bytes.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "lockstep.h"

namespace {

namespace ls = lockstep;
namespace nn = lockstep::nn;

class Regressor : public nn::Module {
 public:
  explicit Regressor(const nn::Place& place) : Module(place) {}

  ls::Tensor operator()(const ls::Tensor& x) const {
    const ls::Tensor hidden = ls::Tanh(in_(x));
    return out_(hidden + dropout_(ls::Gelu(middle_(hidden))));
  }

 private:
  nn::Linear in_{Child("in"), 2, 64};
  nn::Linear middle_{Child("middle"), 64, 64};
  nn::Dropout dropout_{Child("dropout"), 0.05};
  nn::Linear out_{Child("out"), 64, 1};
};

ls::TensorMap MakeBatch(int step) {
  const int size = 48 + step % 17;
  std::vector<float> x;
  std::vector<float> y;
  for (int i = 0; i < size; ++i) {
    const auto a = static_cast<float>(std::sin(step * 7.1 + i * 1.7));
    const auto b = static_cast<float>(std::cos(step * 3.3 + i * 2.9));
    x.insert(x.end(), {a, b});
    y.push_back(std::sin(3 * a) * b);
  }
  return {{"x", ls::Tensor::FromFloats({size, 2}, x)}, {"y", ls::Tensor::FromFloats({size, 1}, y)}};
}

struct Trained {
  ls::Tensors weights;
  float loss;
};

Trained Train(bool compiled) {
  constexpr int kSteps = 600;
  const Regressor model(nn::Root(/*seed=*/7));
  nn::AdamW optimizer(
      model.Parameters(),
      {.learning_rate = 0.02, .schedule = nn::CosineSchedule(20, kSteps), .max_grad_norm = 1});

  ls::TensorFunction train_step = [&](const ls::TensorMap& batch) {
    const ls::Tensor loss = ls::Mean(ls::SquaredError(model(batch.at("x")), batch.at("y")));
    ls::Backward(loss);
    optimizer.Step();
    return ls::TensorMap{{"loss", loss}};
  };
  if (compiled) {
    const ls::Dim batch = ls::Dim::Named("batch");
    train_step = ls::OrThrow(ls::Compile(
        train_step, {{"x", {ls::DType::kF32, {batch, 2}}}, {"y", {ls::DType::kF32, {batch, 1}}}}));
  }

  ls::StepCounter steps(/*seed=*/7);
  float loss = 0;
  for (int step = 0; step < kSteps; ++step) {
    const ls::StepScope scope(steps);  // Gives dropout this step's keys.
    loss = train_step(MakeBatch(step)).at("loss").item();
  }
  std::cout << (compiled ? "compiled" : "eager") << ": loss " << loss << '\n';
  return {model.Parameters(), loss};
}

}  // namespace

int main() try {
  const Trained eager = Train(false);
  const Trained compiled = Train(true);
  const bool same = std::ranges::equal(
      eager.weights, compiled.weights,
      [](const auto& a, const auto& b) { return std::ranges::equal(a.bytes(), b.bytes()); });
  std::cout << (same ? "The weights are the same bytes.\n" : "The weights differ.\n");
  return same && eager.loss < 0.01 ? 0 : 1;
} catch (const ls::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
