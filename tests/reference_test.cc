// Ten steps against PyTorch and Transformers, with dropout off, for each committed reference.

#include "models/hf/source.h"
#include "ops/ops.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

void ExpectClose(const std::vector<double>& actual, const Json& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.AsArray().size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const double value = expected.AsArray()[i].AsDouble();
    EXPECT_NEAR(actual[i], value, tolerance * value) << "step " << i + 1;
  }
}

class PyTorch : public testing::TestWithParam<std::string> {
 protected:
  std::string Train(const std::string& flags) const {
    Lockstep("train --model_name_or_path=", folder_, " --train_file=", folder_,
             "/rows.jsonl --output_dir=", ScratchPath("out"),
             " --overwrite_output_dir --max_steps=10 --logging_steps=1 --shuffle=false ",
             expected_["flags"].AsString(), " ", flags);
    return ScratchPath("out");
  }

  const std::string folder_ = Reference("models/" + GetParam());
  const Json expected_ = Json::ParseFile(folder_ + "/expected.json");
};
INSTANTIATE_TEST_SUITE_P(All, PyTorch, testing::ValuesIn(ListFolder(Reference("models"))),
                         [](const auto& info) { return info.param; });

TEST_P(PyTorch, AccumulatedGradientsMatchOneLargeBatch) {
  // A balancing loss is that of each micro-batch, so those references accumulate already.
  const bool balances =
      Json::ParseFile(folder_ + "/config.json").Bool("output_router_logits", false);
  const std::string out = Train(
      balances ? "--recompute"
               : "--per_device_train_batch_size=1 --gradient_accumulation_steps=4 --recompute");
  ExpectClose(Logged(out, "loss"), expected_["loss"], 1e-4);
  ExpectClose(Logged(out, "grad_norm"), expected_["grad_norm"], 1e-4);
}

TEST_P(PyTorch, MixedPrecisionStaysNear) {
  for (const char* level : {"O1", "O2"}) {
    for (const auto& [flags, tolerance] :
         {std::pair{"--bf16", 0.04}, {"--fp16 --scale_loss=256", 0.01}}) {
      const std::string out = Train(absl::StrCat(flags, " --fp16_opt_level=", level));
      ExpectClose(Logged(out, "loss"), expected_["loss"], tolerance);
      // Later norms belong to weights that have drifted apart.
      EXPECT_NEAR(Logged(out, "grad_norm").at(0) / expected_["grad_norm"].AsArray()[0].AsDouble(),
                  1, tolerance);
    }
  }
}

TEST_P(PyTorch, TenStepsMatch) {
  const std::string out = Train("");
  ExpectClose(Logged(out, "loss"), expected_["loss"], 1e-4);
  ExpectClose(Logged(out, "grad_norm"), expected_["grad_norm"], 1e-4);
  ExpectClose(Logged(out, "learning_rate"), expected_["learning_rate"], 1e-6);
  const models::WeightFiles ours(out + "/model.safetensors");
  const models::WeightFiles theirs(folder_ + "/trained.safetensors");
  ASSERT_EQ(ours.Names(), theirs.Names());
  for (const std::string& name : ours.Names()) {
    // Ten steps move a weight by about 1e-2.
    EXPECT_THAT(StoredValues(ours, name),
                testing::Pointwise(testing::FloatNear(1e-5), StoredValues(theirs, name)))
        << name;
  }
}

TEST_P(PyTorch, EvaluationMatchesAtAnyBatchSize) {
  for (const char* flags :
       {"--per_device_eval_batch_size=1 --mode=eager", "--per_device_eval_batch_size=5"}) {
    const Json metrics =
        Json::Parse(Lockstep("eval --model_name_or_path=", folder_, " --validation_file=", folder_,
                             "/rows.jsonl ", flags));
    EXPECT_NEAR(metrics["eval_loss"].AsDouble() / expected_["eval_loss"].AsDouble(), 1, 1e-5);
    EXPECT_EQ(metrics["eval_samples"].AsInt(), JsonLines(folder_ + "/rows.jsonl").size());
  }
}

// Of one row at once, and then token by token through the cache, past the end of any window.
TEST(Logits, MatchTransformersWithAndWithoutTheCache) {
  int checked = 0;
  for (const std::string& name : ListFolder(Reference("models"))) {
    const std::string folder = Reference("models/" + name);
    if (!IsFile(folder + "/logits.safetensors")) continue;
    SCOPED_TRACE(name);
    ++checked;
    const models::WeightFiles stored(folder + "/logits.safetensors");
    const Tensor ids =
        Cast(Tensor::FromFloats(stored.ShapeOf("ids"), StoredValues(stored, "ids")), DType::kI64);
    models::ModelSource source(folder, /*weights=*/true);
    const models::LoadedModel loaded = source.Build(models::Head::kCausalLm, source.config(), 0);
    loaded.model->SetTraining(false);
    const std::vector<float> whole =
        loaded.model->Forward({{"input_ids", ids}}).at("logits").ToFloats();
    EXPECT_THAT(whole,
                testing::Pointwise(testing::FloatNear(1e-5), StoredValues(stored, "logits")));
    std::vector<float> stepwise;
    TensorMap inputs;
    for (int64_t i = 0; i < ids.dim(1).value(); ++i) {
      inputs["decoder_input_ids"] = Slice(ids, 1, i, i + 1);
      KvCache cache(inputs);
      std::ranges::copy(loaded.model->NextLogits(inputs, cache).ToFloats(),
                        std::back_inserter(stepwise));
      inputs = cache.outputs();
    }
    EXPECT_EQ(stepwise, whole);
  }
  EXPECT_GT(checked, 0);
}

TEST(Generation, GreedyTextMatchesTransformersInBothModes) {
  int models = 0;
  for (const std::string& name : ListFolder(Reference("models"))) {
    const Json expected = Json::ParseFile(Reference("models/" + name + "/expected.json"));
    if (!expected.Has("generated")) continue;
    ++models;
    for (const char* mode : {"eager", "static"}) {
      EXPECT_EQ(Lockstep("generate --model_name_or_path=", Reference("models/" + name),
                         " --tokenizer_name=", Reference("letters.json"),
                         " --prompt=hello --max_new_tokens=12 --mode=", mode),
                expected["generated"].AsString() + "\n")
          << name;
    }
  }
  EXPECT_GT(models, 0);
}

}  // namespace
}  // namespace lockstep
