// A pretrained model in a user's own loop on several ranks, against the same loop in one process.
#include "tests/ranks/layouts.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

// Trains on two micro-batches for each step, in the process's mesh, and saves to `folder`.
void TunePretrained(const std::string& folder, int sharding_stage = 0) {
  const auto model = OrThrow(models::PretrainedModel::Load(
      ChangedModel(Reference("models/gpt2"), {{"resid_pdrop", 0.1}}, absl::StrCat("rank", Rank())),
      {.tokenizer = Reference("letters.json")}));
  const auto forward = [&](const TensorMap& inputs) {
    return TensorMap{
        {"loss", Mean(CrossEntropy(model(inputs).at("logits"), inputs.at("input_ids")))}};
  };
  const distributed::Group data(distributed::Axis::kData);
  std::vector<TensorMap> batches = {model.Encode({{"hello"}}, 5), model.Encode({{"world"}}, 5)};
  if (data.size() == 2) batches = {batches[data.rank()]};

  nn::Parallelize(model, {.pipeline = {forward, batches[0]},
                          .tensor = model.Cuts(),
                          .data = {.sharding_stage = sharding_stage}});
  nn::Sgd optimizer(model.Parameters(), {.learning_rate = 0.1});
  const auto train = [&](const TensorMap& inputs) {
    Backward(forward(inputs).at("loss"));
    optimizer.Step();
    return TensorMap();
  };
  InputTypes types;
  for (const auto& [name, input] : batches[0]) types[name] = input.type();
  const CompiledFunction step =
      OrThrow(Compile(train, types, {.micro_batches = std::ssize(batches)}));
  for (StepCounter steps(1); steps.done() < 2;) {
    const StepScope scope(steps, std::ssize(batches));
    step.RunStep(batches);
  }
  OrThrow(model.Save(folder));
  EXPECT_FAILS(OrThrow(model.Save(folder)), "save the model to a new or empty folder");
}

TEST(PretrainedOnRanks, EachLayoutSavesOneProcesssWeights) {
  if (Ranks() != 2) return;
  const std::string alone = ScratchPath(absl::StrCat("alone", Rank()));
  TunePretrained(alone);
  const models::WeightFiles expected(alone + "/model.safetensors");
  for (const auto& [name, options] : {std::pair("data", distributed::MeshOptions{}),
                                      {"pipeline", {.pipeline_degree = 2}},
                                      {"tensor", {.tensor_degree = 2}}}) {
    const distributed::Mesh mesh(distributed::MpiWorld(), options);
    TunePretrained(ScratchPath(name), name == std::string("data") ? 3 : 0);
    if (Rank() != 0) continue;
    const models::WeightFiles saved(ScratchPath(name) + "/model.safetensors");
    for (const std::string& weight : expected.Names()) {
      EXPECT_EQ(StoredValues(saved, weight), StoredValues(expected, weight))
          << name << ' ' << weight;
    }
  }
}

}  // namespace
}  // namespace lockstep
