// The trainer with a model, columns, metrics and callbacks of a user's own.
#include "nn/layers.h"
#include "tests/support/recipes.h"
#include "trainer/trainer.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Gives each point of a track a class.
class Tagger : public Model {
 public:
  Tagger(const nn::Place& place, const ModelConfig& config)
      : Model(place), dropout_(Child("dropout"), config.Number("dropout", 0.25)) {}
  TensorMap Forward(const TensorMap& batch) const override {
    return {{"scores", out_(dropout_(Tanh(in_(batch.at("track")))))}};
  }

 private:
  nn::Linear in_{Child("in"), 2, 8};
  nn::Dropout dropout_;
  nn::Linear out_{Child("out"), 8, 3};
};

TrainerSpec TaggerSpec() {
  const Dim points = Dim::Named("points");
  return {
      .name = "tagger",
      .model = [](const nn::Place& place,
                  const ModelConfig& config) { return std::make_unique<Tagger>(place, config); },
      .inputs = {{"track", {DType::kF32, {points, 2}}}},
      .targets = {{"tags", {DType::kI64, {points}}}},
      .loss =
          [](const TensorMap& outputs, const TensorMap& batch) {
            return CrossEntropy(outputs.at("scores"), batch.at("tags"));
          },
      .labels = "tags"};
}

std::string RunWith(const TrainerSpec& spec, const std::string& line) {
  std::ostringstream out;
  OrThrow(trainer::RunCommand(absl::StrSplit(line, ' ', absl::SkipEmpty()), out, spec));
  return out.str();
}

std::string Tracks() {
  return Scratch("tracks.jsonl", R"({"track": [[0.5, 1]], "tags": [2]}
{"track": [[1, 2], [3, -4], [0, 0.25]], "tags": [0, 1, -100]}
{"track": [[-1, 1], [2, 2]], "tags": [1, 1]})");
}

std::string Train(const TrainerSpec& spec, const std::string& flags,
                  const std::string& command = "train") {
  RunWith(spec,
          absl::StrCat(command, " --train_file=", Tracks(), " --cache_dir=", ScratchPath("cache"),
                       " --max_steps=4 --logging_steps=1 --learning_rate=0.1 "
                       "--overwrite_output_dir --output_dir=",
                       ScratchPath("out"), " ", flags));
  return ScratchPath("out");
}

TEST(Spec, ItsModelTakesAnAdapterAndIsExportedMerged) {
  const TrainerSpec spec = TaggerSpec();
  const std::string flags = "--use_peft --lora_target_modules=in --lora_modules_to_save=out ";
  const std::string eager = Outcome(Train(spec, flags + "--mode=eager"));
  const std::string out = Train(spec, flags);
  EXPECT_TRUE(Outcome(out) == eager);
  EXPECT_EQ(models::WeightFiles(out + "/adapter_model.safetensors").Names().size(), 4);
  const std::string merged = ScratchPath("merged");
  RunWith(spec, absl::StrCat("export --model_name_or_path=", out, " --output_dir=", merged));
  const auto loss = [&](const std::string& model) {
    return Json::Parse(RunWith(
        spec, absl::StrCat("eval --model_name_or_path=", model, " --validation_file=", Tracks(),
                           " --cache_dir=", ScratchPath("cache"))))["eval_loss"]
        .AsDouble();
  };
  EXPECT_NEAR(loss(merged), loss(out), 1e-5);
}

TEST(OwnColumns, GiveTheSameBytesEagerlyCompiledAndStored) {
  const std::string batch = "--per_device_train_batch_size=2 --global_batch_size=6 ";
  const std::string eager = Outcome(Train(TaggerSpec(), batch + "--mode=eager"));
  EXPECT_TRUE(Outcome(Train(TaggerSpec(), batch)) == eager);
  Train(TaggerSpec(), batch + "--output_dir=" + ScratchPath("job"), "compile --for=training");
  EXPECT_TRUE(Outcome(Train(TaggerSpec(), "--program=" + ScratchPath("job"))) == eager);
  EXPECT_EQ(Json::ParseFile(ScratchPath("out/config.json"))["dropout"], Json(0.25));

  RunWith(TaggerSpec(), "compile --for=inference --model_name_or_path=" + ScratchPath("out") +
                            " --output_dir=" + ScratchPath("program"));
  const std::string predict = "predict --cache_dir=" + ScratchPath("cache") +
                              " --test_file=" + Scratch("test.csv", "track\n\"[[1, 2]]\"\n");
  const std::string lines =
      RunWith(TaggerSpec(), predict + " --model_name_or_path=" + ScratchPath("out"));
  EXPECT_THAT(lines, HasSubstr(R"({"row": 1, "track": "[[1, 2]]", "scores": [[)"));
  EXPECT_EQ(RunWith(TaggerSpec(), predict + " --program=" + ScratchPath("program")), lines);
}

TEST(OwnColumns, TheLossIsTheMeanOverLabelsHoweverTheyAreBatched) {
  const std::string config = " --config_name=" + Scratch("config.json", R"({"dropout": 0})");
  const double whole = Logged(Train(TaggerSpec(), config), "grad_norm")[0];
  EXPECT_NEAR(
      Logged(Train(TaggerSpec(), config + " --per_device_train_batch_size=1 --global_batch_size=5"),
             "grad_norm")[0] /
          whole,
      1, 1e-6);
}

TEST(OwnColumns, BadRowsAreNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"track": [1, 2, 3], "tags": [0]})",
       "bad.jsonl:1: track: its 3 values do not make f32[points,2]"},
      {R"({"track": [1, 2], "tags": [0, 1]})", "another column's is 1"},
      {R"({"track": [1, 2], "tags": [0.5]})", "not a whole number"},
      {R"({"track": [1, 2], "tags": [3]})",
       "bad.jsonl:1: tags: 3 is out of range: the model takes 0 to 2"},
      {R"({"track": [1, 1e39], "tags": [0]})", "not a finite f32"},
      {R"({"track": [1, 2]})", "tags"}};
  for (const auto& [row, message] : cases)
    EXPECT_FAILS(Train(TaggerSpec(), "--train_file=" + Scratch("bad.jsonl", row)), message);
  EXPECT_FAILS(Train(TaggerSpec(), "--task=causal_lm"), "contradicts this trainer");
  TrainerSpec averaged = TaggerSpec();
  averaged.loss = [](const TensorMap& outputs, const TensorMap&) {
    return Mean(outputs.at("scores"));
  };
  EXPECT_FAILS(Train(averaged, ""), "loss");
}

TEST(Spec, CallbacksAndMetricsFollowABuiltInModel) {
  std::vector<double> steps;
  std::vector<std::string> saved;
  TrainerSpec spec;
  spec.metrics = {
      {"rows",
       [](const TensorMap& outputs, const TensorMap&) {
         return outputs.at("predictions").ToFloats();
       },
       [](const std::vector<double>& seen) { return static_cast<double>(seen.size()); }}};
  spec.callbacks.after_step = [&](const Metrics& metrics) {
    return steps.emplace_back(metrics.at("step")) == 3 ? Callbacks::kStop : Callbacks::kContinue;
  };
  spec.callbacks.after_checkpoint = [&](const std::string& folder) { saved.push_back(folder); };
  std::vector<std::string> flags =
      absl::StrSplit(TrainCommand(kRecipes[1], ScratchPath("out")) +
                         "--save_steps=2 --eval_strategy=no --cache_dir=" + ScratchPath("cache") +
                         " --validation_file=" + RaggedRows(),
                     ' ', absl::SkipEmpty());
  flags.erase(flags.begin());
  const Metrics metrics = OrThrow(Trainer(spec).Train(flags));
  EXPECT_THAT(steps, ElementsAre(1, 2, 3));
  EXPECT_THAT(saved, ElementsAre(ScratchPath("out/checkpoint-2")));
  EXPECT_EQ(metrics.at("eval_rows"), 23);
  EXPECT_TRUE(IsFile(ScratchPath("out/model.safetensors")));
}

}  // namespace
}  // namespace lockstep
