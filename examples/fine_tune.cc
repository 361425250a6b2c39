// Fine-tunes a pretrained encoder as a classifier, in a loop of one's own, and saves it.
//
//   fine_tune MODEL OUTPUT_FOLDER [TOKENIZER]
//
// The program fails unless the saved model gives each sentence its label.
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "lockstep.h"

namespace {

namespace ls = lockstep;
namespace nn = lockstep::nn;
using ls::models::PretrainedModel;

constexpr int64_t kMaxLength = 24;
constexpr int64_t kSteps = 60;

const std::vector<ls::Text> kTexts = {
    {"a lovely film"}, {"dull and slow"}, {"warm and funny"}, {"a waste of time"}};
const std::vector<int64_t> kLabels = {1, 0, 1, 0};

void Train(const PretrainedModel& model) {
  ls::TensorMap batch = model.Encode(kTexts, kMaxLength);
  batch["labels"] = ls::Tensor::FromInts({std::ssize(kLabels)}, kLabels);

  nn::AdamW optimizer(model.Parameters(), {.learning_rate = 1e-3, .max_grad_norm = 1});
  const auto train = [&](const ls::TensorMap& inputs) {
    const ls::Tensor logits = model(inputs).at("logits");
    const ls::Tensor loss = ls::Mean(ls::CrossEntropy(logits, inputs.at("labels")));
    ls::Backward(loss);
    optimizer.Step();
    return ls::TensorMap{{"loss", loss}};
  };

  // With named lengths, one program serves batches of any size. Calling `train` gives the same
  // bits.
  const ls::Dim rows = ls::Dim::Named("batch");
  ls::InputTypes types;
  for (const auto& [name, tensor] : batch)
    types[name] = {tensor.dtype(), {rows, ls::Dim::Named("length")}};
  types["labels"].shape = {rows};
  const ls::CompiledFunction step = ls::OrThrow(ls::Compile(train, types));

  for (ls::StepCounter steps(/*seed=*/1); steps.done() < kSteps;) {
    const ls::StepScope scope(steps);
    const float loss = step(batch).at("loss").item();
    if (steps.done() % 20 == 0) std::cout << "step " << steps.done() << ": loss " << loss << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  ls::Require(argc == 3 || argc == 4, "usage: fine_tune MODEL OUTPUT_FOLDER [TOKENIZER]");
  const char* scratch = std::getenv("TEST_TMPDIR");
  const std::string out = std::filesystem::path(scratch ? scratch : "") / argv[2];

  const PretrainedModel model =
      ls::OrThrow(PretrainedModel::Load(argv[1], {.head = ls::models::Head::kClassifier,
                                                  .labels = {"negative", "positive"},
                                                  .tokenizer = argc == 4 ? argv[3] : ""}));
  Train(model);
  ls::OrThrow(model.Save(out));

  const PretrainedModel saved = ls::OrThrow(PretrainedModel::Load(out));
  saved.SetTraining(false);
  const ls::NoGradScope no_grad;
  return ls::ArgMax(saved(saved.Encode(kTexts, kMaxLength)).at("logits")).ToInts() == kLabels ? 0
                                                                                              : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
