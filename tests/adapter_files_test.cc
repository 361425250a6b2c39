// Adapters that PEFT wrote: what they compute, how they train, and which of their keys are refused.
#include "lockstep.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

using models::PretrainedModel;
using testing::FloatNear;
using testing::Pointwise;

class Peft : public testing::TestWithParam<std::string> {
 protected:
  void ExpectLogits(const std::string& folder, float tolerance) const {
    const PretrainedModel model = OrThrow(PretrainedModel::Load(folder));
    model.SetTraining(false);
    TensorMap inputs;
    for (const auto& [name, list] : expected_["inputs"].AsObject()) {
      std::vector<int64_t> ids;
      for (const Json& id : list.AsArray()) ids.push_back(id.AsInt());
      inputs[name] = Tensor::FromInts({1, std::ssize(ids)}, ids);
    }
    std::vector<float> logits;
    for (const Json& logit : expected_["logits"].AsArray())
      logits.push_back(static_cast<float>(logit.AsDouble()));
    EXPECT_THAT(model(inputs).at("logits").ToFloats(), Pointwise(FloatNear(tolerance), logits));
  }

  const std::string folder_ = Reference("adapters/" + GetParam());
  const Json expected_ = Json::ParseFile(folder_ + "/expected.json");
};
INSTANTIATE_TEST_SUITE_P(All, Peft, testing::ValuesIn(ListFolder(Reference("adapters"))),
                         [](const auto& info) { return info.param; });

TEST_P(Peft, LogitsMatchAsLoadedAsSavedAgainAndAsExported) {
  ExpectLogits(folder_, 2e-5);
  OrThrow(OrThrow(PretrainedModel::Load(folder_)).Save(ScratchPath("saved")));
  EXPECT_FALSE(IsFile(ScratchPath("saved/config.json")));
  ExpectLogits(ScratchPath("saved"), 2e-5);
  Lockstep("export --model_name_or_path=", folder_, " --output_dir=", ScratchPath("merged"));
  EXPECT_FALSE(IsFile(ScratchPath("merged/adapter_config.json")));
  ExpectLogits(ScratchPath("merged"), 2e-5);
}

TEST_P(Peft, TenStepsMatch) {
  const std::string out = ScratchPath("out");
  Lockstep("train --model_name_or_path=", folder_,
           " --train_file=", Reference("models/" + expected_["rows"].AsString()),
           "/rows.jsonl --output_dir=", out, " --max_steps=10 --logging_steps=1 --shuffle=false ",
           expected_["flags"].AsString());
  for (const char* key : {"loss", "grad_norm"}) {
    const std::vector<double> values = Logged(out, key);
    ASSERT_EQ(values.size(), 10);
    for (size_t i = 0; i < values.size(); ++i)
      EXPECT_NEAR(values[i] / expected_[key].AsArray()[i].AsDouble(), 1, 1e-4) << key << i;
  }
  const models::WeightFiles ours(out + "/adapter_model.safetensors");
  const models::WeightFiles theirs(folder_ + "/trained.safetensors");
  ASSERT_EQ(ours.Names(), theirs.Names());
  for (const std::string& name : ours.Names()) {
    EXPECT_THAT(StoredValues(ours, name), Pointwise(FloatNear(1e-5), StoredValues(theirs, name)))
        << name;
  }
}

// Evaluates PEFT's adapter of that name, with `changes` in its adapter_config.json.
std::string EvalChangedAdapter(const std::string& changes, const std::string& name = "gpt2",
                               const std::string& flags = "") {
  const std::string folder = Reference("adapters/" + name);
  Json config = Json::ParseFile(folder + "/adapter_config.json");
  const std::string base = Reference(config["base_model_name_or_path"].AsString());
  config.Set("base_model_name_or_path", base);
  const Json members = Json::Parse("{" + changes + "}");
  for (const auto& [key, value] : members.AsObject()) config.Set(key, value);
  Scratch("adapter/adapter_config.json", config.ToString());
  Scratch("adapter/adapter_model.safetensors", ReadFile(folder + "/adapter_model.safetensors"));
  return Lockstep("eval --model_name_or_path=", ScratchPath("adapter"), " --validation_file=", base,
                  "/rows.jsonl ", flags);
}

TEST(AdapterConfig, WhatWouldChangeTheResultIsRefusedByName) {
  for (const char* member :
       {R"("use_dora": true)", R"("bias": "all")", R"("lora_bias": true)", R"("peft_type": "IA3")",
        R"("init_lora_weights": "pissa")", R"("task_type": "QUESTION_ANS")", R"("revision": "v2")",
        R"("trainable_token_indices": [1])", R"("layer_replication": [[0, 1]])", R"("new_key": 1)"})
    EXPECT_FAILS(EvalChangedAdapter(member), absl::StrCat(member, " is not supported"));
  EXPECT_FAILS(EvalChangedAdapter(R"("ensure_weight_tying": true)", "llama_tied_tables"),
               "\"ensure_weight_tying\": true is not supported");
  EXPECT_EQ(EvalChangedAdapter(R"("new_key": null, "init_lora_weights": "gaussian")"),
            EvalChangedAdapter(""));
}

TEST(AdapterConfig, BadValuesAreRefused) {
  EXPECT_FAILS(EvalChangedAdapter(R"("r": "2")"), "adapter_config.json: \"r\"");
  EXPECT_FAILS(EvalChangedAdapter(R"("r": 1e12)"), "rank must be from 1");
  EXPECT_FAILS(EvalChangedAdapter(R"("target_modules": "(c_attn")"), "\"target_modules\": the pat");
  EXPECT_FAILS(EvalChangedAdapter(R"("target_modules": ["wte"])"), "is not a linear layer");
  EXPECT_FAILS(EvalChangedAdapter(R"("task_type": "TOKEN_CLS")"), "a gpt2 model has no head");
}

TEST(AdapterConfig, TheTensorsMustBeThoseThatItCallsFor) {
  EXPECT_FAILS(EvalChangedAdapter(R"("r": 3)"), "has the shape [2,12]");
  EXPECT_FAILS(EvalChangedAdapter(R"("target_modules": "all-linear")"),
               "mlp.c_fc.lora_A.weight', and adapter_model.safetensors lacks it");
  EXPECT_FAILS(EvalChangedAdapter(R"("modules_to_save": ["ln_f"])"), "ln_f.weight', and");
  EXPECT_FAILS(EvalChangedAdapter(R"("target_modules": ["c_attn"])"),
               "has the tensor 'base_model.model.transformer.h.0.attn.c_proj.lora_A.weight'");
  // A stored table that differs from the base's is not passed over.
  EXPECT_FAILS(EvalChangedAdapter(R"("modules_to_save": ["norm"])", "llama_tied_tables"),
               "has the tensor 'base_model.model.lm_head.weight'");
}

TEST(AdapterConfig, ABaseThatIsNotFoundCanBeNamed) {
  for (const char* member :
       {R"("base_model_name_or_path": "/gone/model")", R"("base_model_name_or_path": null)"}) {
    EXPECT_FAILS(EvalChangedAdapter(member), "as --base_model_name_or_path");
    EXPECT_EQ(
        EvalChangedAdapter(member, "gpt2", "--base_model_name_or_path=" + Reference("models/gpt2")),
        EvalChangedAdapter(""));
  }
}

TEST(AdapterConfig, AFolderThatHasAWholeModelTooIsItsOwnBase) {
  const std::string expected = EvalChangedAdapter("");
  ChangedModel(Reference("models/gpt2"), {}, "adapter");
  EXPECT_EQ(EvalChangedAdapter(R"("base_model_name_or_path": "/gone/model")"), expected);
}

TEST(PretrainedAdapter, ASaveThatWouldDropTrainedWeightsIsRefused) {
  const std::string base = Reference("models/llama");
  const PretrainedModel adapted = OrThrow(PretrainedModel::Load(base, {.lora = nn::LoraOptions()}));
  adapted.SetFrozen(false);
  EXPECT_FAILS(OrThrow(adapted.Save(ScratchPath("out"))), "the adapter does not hold it");
  const PretrainedModel plain = OrThrow(PretrainedModel::Load(base));
  nn::AddLora(plain);
  EXPECT_FAILS(OrThrow(plain.Save(ScratchPath("out"))), "PretrainedOptions::lora");
}

}  // namespace
}  // namespace lockstep
