// The forms in which Hugging Face folders come.
#include "absl/strings/str_replace.h"
#include "models/hf/source.h"
#include "ops/ops.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

using models::Head;
using testing::ElementsAre;
using testing::IsEmpty;

const std::string kBert = Reference("models/bert_classification");

// A copy of a model. `rename` gives each tensor's new name, or nothing to drop it.
std::string Rewritten(const std::string& source,
                      const std::function<std::string(const std::string&)>& rename,
                      DType dtype = DType::kF32, int shards = 1) {
  std::string folder = ChangedModel(source, {});
  RemoveAll(folder + "/model.safetensors");
  const models::WeightFiles stored(source + "/model.safetensors");
  std::vector<Tensors> parts(shards);
  Json map;
  int count = 0;
  for (const std::string& name : stored.Names()) {
    if (rename(name).empty()) continue;
    const Tensor tensor =
        NewState(rename(name), StateKind::kParameter, {dtype, stored.ShapeOf(name)});
    stored.Load(name, tensor);
    parts[count % shards].push_back(tensor);
    map.Set(tensor.name(), absl::StrCat("part", count++ % shards));
  }
  for (int i = 0; i < shards; ++i)
    models::SaveTensors(
        JoinPath(folder, shards == 1 ? "model.safetensors" : absl::StrCat("part", i)), parts[i]);
  if (shards > 1)
    WriteFile(folder + "/model.safetensors.index.json",
              Json(Json::Object{{"weight_map", map}}).ToString());
  return folder;
}

std::string Same(const std::string& name) { return name; }

double Loss(const std::string& folder) {
  return Json::Parse(Lockstep("eval --model_name_or_path=", folder, " --validation_file=", folder,
                              "/rows.jsonl"))["eval_loss"]
      .AsDouble();
}

models::LoadedModel Load(const std::string& folder, Head head) {
  models::ModelSource source(folder, true);
  return source.Build(head, source.config(), 0);
}

TEST(Loading, OldNamesAndBareBaseModelsGiveTheSameModel) {
  const auto old = [](const std::string& name) {
    return absl::StrReplaceAll(
        name, {{"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}});
  };
  const auto bare = [](const std::string& name) {
    return absl::StrReplaceAll(name, {{"bert.", ""}, {"transformer.", ""}});
  };
  for (const std::string& model :
       {kBert, Reference("models/ernie_regression"), Reference("models/gpt2")}) {
    EXPECT_EQ(Loss(Rewritten(model, old)), Loss(model));
    EXPECT_EQ(Loss(Rewritten(model, bare)), Loss(model));
  }
}

// The reference test shows that the values from this file match PyTorch's.
TEST(Loading, EpsilonActivationAndPositionsComeFromTheFile) {
  const std::string ernie = Reference("models/ernie_regression");
  EXPECT_NE(Loss(ChangedModel(ernie, {{"layer_norm_eps", 1e-12}})), Loss(ernie));
  EXPECT_NE(Loss(ChangedModel(ernie, {{"hidden_act", "gelu"}})), Loss(ernie));
  const std::string row =
      Json(Json::Object{{"input_ids", Json::Array(513, 7)}, {"label", 1}}).ToString();
  Lockstep("train --config_name=", ChangedModel(ernie, {{"max_position_embeddings", 513}}),
           " --train_file=", Scratch("a.jsonl", row),
           " --max_seq_length=513 --max_steps=1 --output_dir=", ScratchPath("out"));
  EXPECT_EQ(models::WeightFiles(ScratchPath("out/model.safetensors"))
                .ShapeOf("ernie.embeddings.position_embeddings.weight")[0],
            513);
}

TEST(Loading, ShardsAndSixteenBitFiles) {
  const std::string llama = Reference("models/llama");
  const double loss = Loss(llama);
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    const double rounded = Loss(Rewritten(llama, Same, dtype));
    EXPECT_NE(rounded, loss);
    EXPECT_NEAR(rounded, loss, 5e-3);
  }
  const std::string sharded = Rewritten(llama, Same, DType::kF32, 3);
  EXPECT_EQ(Loss(sharded), loss);
  RemoveAll(sharded + "/part1");
  EXPECT_FAILS(Loss(sharded), "has no part1");
  Scratch("changed/model.safetensors.index.json", R"({"weight_map": {"a": "../part0"}})");
  EXPECT_FAILS(Loss(sharded), "outside its folder");
}

TEST(Loading, OnlyAHeadMayBeNew) {
  EXPECT_THAT(Load(kBert, Head::kClassifier).fresh, IsEmpty());
  const std::string wider =
      ChangedModel(kBert, {{"id2label", {}}, {"label2id", {}}, {"num_labels", 7}});
  EXPECT_THAT(Load(wider, Head::kClassifier).fresh,
              ElementsAre("classifier.weight", "classifier.bias"));
  const models::LoadedModel masked = Load(kBert, Head::kMaskedLm);
  EXPECT_EQ(masked.fresh.size(), 5);
  EXPECT_THAT(masked.unused, testing::Contains("classifier.weight"));
  const auto drop = [](const std::string& name) { return name.ends_with("key.bias") ? "" : name; };
  EXPECT_FAILS(Loss(Rewritten(kBert, drop)),
               "'bert.encoder.layer.0.attention.self.key.bias', and the model's files lack it");
}

TEST(Loading, AnOptionThatIsNotSupportedIsAnError) {
  EXPECT_FAILS(Loss(ChangedModel(kBert, {{"position_embedding_type", "relative_key"}})),
               "\"relative_key\" is not supported");
  EXPECT_FAILS(Loss(ChangedModel(kBert, {{"hidden_act", "mish"}})), "'mish' is not supported");
  EXPECT_FAILS(Loss(ChangedModel(Reference("models/llama"),
                                 {{"rope_scaling", Json::Object{{"type", "longrope"}}}})),
               "'longrope' is not supported");
  EXPECT_FAILS(Lockstep("generate --prompt=a --tokenizer_name=bytes --model_name_or_path=", kBert),
               "does not generate text");
}

// Dynamic scaling by a factor f at n times the trained length is a base of base * (f n - f + 1)^(d
// / (d - 2)).
TEST(Loading, DynamicRotaryScalingRaisesTheBaseWithTheLength) {
  const auto loss = [](const Json::Object& rope, int positions) {
    const std::string folder =
        ChangedModel(Reference("models/llama"),
                     {{"rope_parameters", rope}, {"max_position_embeddings", positions}});
    Scratch("changed/rows.jsonl", R"({"input_ids": [3, 9, 4, 8, 15, 16, 23, 2, 7, 30, 11, 6]})");
    return Loss(folder);
  };
  const Json::Object dynamic = {{"rope_type", "dynamic"}, {"factor", 4}, {"rope_theta", 50}};
  EXPECT_NEAR(loss(dynamic, 6), loss({{"rope_theta", 50 * std::pow(5, 8.0 / 6)}}, 12), 1e-5);
  EXPECT_EQ(loss(dynamic, 12), loss({{"rope_theta", 50}}, 12));
  EXPECT_GT(std::abs(loss(dynamic, 6) - loss(dynamic, 12)), 1e-4);
}

}  // namespace
}  // namespace lockstep
