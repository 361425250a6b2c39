// Teaches a causal model one sentence with LoRA, in a loop of one's own, and saves the adapter.
//
//   lora MODEL OUTPUT_FOLDER [TOKENIZER]
//
// The program fails unless the saved adapter knows the sentence better than its base does.
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "lockstep.h"

namespace {

namespace ls = lockstep;
namespace nn = lockstep::nn;
using ls::models::PretrainedModel;

// Each token's logits predict the next token.
ls::Tensor Loss(const PretrainedModel& model) {
  const ls::TensorMap batch = model.Encode({{"left right left right"}}, /*max_length=*/24);
  const ls::Tensor& ids = batch.at("input_ids");
  return ls::Mean(ls::CrossEntropy(ls::Slice(model(batch).at("logits"), 1, 0, -1),
                                   ls::Slice(ids, 1, 1, ids.dim(1))));
}

}  // namespace

int main(int argc, char** argv) try {
  ls::Require(argc == 3 || argc == 4, "usage: lora MODEL OUTPUT_FOLDER [TOKENIZER]");
  const char* scratch = std::getenv("TEST_TMPDIR");
  const std::string out = std::filesystem::path(scratch ? scratch : "") / argv[2];

  const PretrainedModel model = ls::OrThrow(PretrainedModel::Load(
      argv[1], {.tokenizer = argc == 4 ? argv[3] : "",
                .lora = nn::LoraOptions{.rank = 4, .targets = {nn::kAllLinear}}}));
  nn::AdamW optimizer(model.TrainableParameters(), {.learning_rate = 1e-3});
  for (ls::StepCounter steps(/*seed=*/1); steps.done() < 30;) {
    const ls::StepScope scope(steps);
    ls::Backward(Loss(model));
    optimizer.Step();
  }
  ls::OrThrow(model.Save(out));

  const PretrainedModel saved = ls::OrThrow(PretrainedModel::Load(out));
  saved.SetTraining(false);
  const ls::NoGradScope no_grad;
  const float tuned = Loss(saved).item();
  nn::SetLoraEnabled(saved, false);
  const float base = Loss(saved).item();
  std::cout << "loss " << base << " without the adapter, and " << tuned << " with it\n";
  return tuned < base ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
