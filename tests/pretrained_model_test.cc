// A pretrained model in a user's own loop, against the `lockstep` program and PyTorch.
#include <algorithm>

#include "tests/support/modes.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

using models::Head;
using models::PretrainedModel;
using testing::ElementsAre;

PretrainedModel Open(const std::string& folder, models::PretrainedOptions options = {}) {
  options.tokenizer = Reference("letters.json");
  return OrThrow(PretrainedModel::Load(folder, options));
}

std::string Folder(const std::string& name) { return Reference("models/" + name); }

// The mean loss of the next token, on a reference's rows.
double CausalLoss(const PretrainedModel& model, const std::string& rows) {
  double loss = 0;
  int64_t count = 0;
  for (const Json& row : JsonLines(rows)) {
    const auto as_row = [](const Json& list) {
      std::vector<int64_t> values;
      for (const Json& id : list.AsArray()) values.push_back(id.AsInt());
      return Tensor::FromInts({1, std::ssize(values)}, values);
    };
    const Tensor ids = as_row(row["input_ids"]);
    const Tensor labels = Slice(row.Has("labels") ? as_row(row["labels"]) : ids, 1, 1, ids.dim(1));
    loss +=
        Sum(CrossEntropy(Slice(model({{"input_ids", ids}}).at("logits"), 1, 0, -1), labels)).item();
    count += labels.dim(1).value() - std::ranges::count(labels.ToInts(), kIgnoreLabel);
  }
  return loss / static_cast<double>(count);
}

TEST(PretrainedModel, GivesPyTorchsLoss) {
  for (const std::string& folder : {Folder("gpt2"), Folder("llama")}) {
    EXPECT_NEAR(CausalLoss(Open(folder), folder + "/rows.jsonl"),
                Json::ParseFile(folder + "/expected.json")["eval_loss"].AsDouble(), 1e-5);
  }
}

// Trains for two steps, saves, and returns the saved weights.
std::string TrainAndSave(const std::string& folder, Head head, bool compiled,
                         const std::string& out) {
  const PretrainedModel model = Open(folder, {.head = head});
  TensorMap batch = model.Encode({{"hello"}, {"a", "b"}}, 8);
  if (head == Head::kSeq2Seq) batch["decoder_input_ids"] = batch["input_ids"];
  nn::AdamW optimizer(model.Parameters());
  TensorFunction step = [&](const TensorMap& inputs) {
    Tensor loss = Zeros({});
    for (const auto& [name, logits] : model(inputs)) loss = loss + Mean(Sin(logits));
    Backward(loss);
    optimizer.Step();
    return TensorMap();
  };
  InputTypes types;
  for (const auto& [name, input] : batch) types[name] = input.type();
  if (compiled) step = OrThrow(Compile(step, types));
  for (StepCounter steps(1); steps.done() < 2;) {
    const StepScope scope(steps);
    step(batch);
  }
  OrThrow(model.Save(out));
  EXPECT_TRUE(BytesIn(OrThrow(PretrainedModel::Load(out)).Parameters()) ==
              BytesIn(model.Parameters()));
  EXPECT_FALSE(BytesIn(Open(folder, {.head = head}).Parameters()) == BytesIn(model.Parameters()));
  return ReadFile(out + "/model.safetensors");
}

TEST(PretrainedModel, EachHeadTrainsToTheSameBytesInBothModesAndLockstepLoadsIt) {
  const Json::Object dropout = {
      {"hidden_dropout_prob", 0.1}, {"dropout_rate", 0.1}, {"attention_dropout", 0.1}};
  for (const auto& [name, head] : {std::pair("llama", Head::kCausalLm),
                                   {"bert_masked_lm", Head::kMaskedLm},
                                   {"ernie_pretraining", Head::kPretraining},
                                   {"bert_classification", Head::kClassifier},
                                   {"t5", Head::kSeq2Seq}}) {
    SCOPED_TRACE(name);
    const std::string folder = ChangedModel(Folder(name), dropout, name);
    EXPECT_TRUE(TrainAndSave(folder, head, false, folder + "_eager") ==
                TrainAndSave(folder, head, true, folder + "_static"));
    EXPECT_THAT(Lockstep("eval --model_name_or_path=", folder, "_static --validation_file=", folder,
                         "/rows.jsonl"),
                testing::HasSubstr("eval_loss"));
  }
}

TEST(PretrainedModel, ANewClassifierIsSavedWithItsLabelsAndTokenizer) {
  const std::string source =
      ChangedModel(Folder("bert_masked_lm"), {{"lockstep", Json::Object{{"format_version", 1}}}});
  const PretrainedModel model =
      Open(source, {.head = Head::kClassifier, .labels = {"no", "yes", "maybe"}});
  OrThrow(model.Save(ScratchPath("out")));
  EXPECT_FALSE(Json::ParseFile(ScratchPath("out/config.json")).Has("lockstep"));
  Lockstep("predict --model_name_or_path=", ScratchPath("out"),
           " --test_file=", Scratch("test.jsonl", R"({"text": "hello"})"),
           " --output_file=", ScratchPath("answers"));
  const Json answer = JsonLines(ScratchPath("answers")).at(0);
  const Tensor logits = model(model.Encode({{"hello"}}, 8)).at("logits");
  std::vector<float> predicted;
  for (const Json& logit : answer["logits"].AsArray())
    predicted.push_back(static_cast<float>(logit.AsDouble()));
  EXPECT_EQ(predicted, logits.ToFloats());
  EXPECT_EQ(answer["label"].AsString(),
            (std::array{"no", "yes", "maybe"}.at(ArgMax(logits).ToInts()[0])));
}

TEST(PretrainedModel, EncodesCutsPadsAndDecodes) {
  const PretrainedModel model = Open(Folder("t5"));
  const TensorMap batch = model.Encode({{"abcdef"}, {"z"}}, 3);
  EXPECT_THAT(batch.at("input_ids").ToInts(), ElementsAre(2, 3, 4, 27, 0, 0));
  EXPECT_THAT(Cast(batch.at("attention_mask"), DType::kF32).ToFloats(),
              ElementsAre(1, 1, 1, 1, 0, 0));
  EXPECT_EQ(model.Decode({2, 3, 1}), "ab");
  EXPECT_EQ(model.SpecialId("eos"), 1);
  EXPECT_EQ(model.SpecialId("decoder_start"), 0);
  EXPECT_FAILS(model.SpecialId("mask"), "has no mask token");
  EXPECT_FAILS(model.Decode({kIgnoreLabel}), "-100 is out of range");
  EXPECT_FAILS(model.Encode({{"a"}, {""}}, 3), "text 1 has no tokens");
  EXPECT_FAILS(Open(Folder("gpt2")).Encode({{"a"}}, 25), "the model's 24 positions");
  EXPECT_FAILS(OrThrow(PretrainedModel::Load(Folder("t5"))).Encode({{"a"}}, 3), "has no tokenizer");
  EXPECT_FAILS(
      OrThrow(PretrainedModel::Load(Folder("t5"), {.tokenizer = "bytes"})).Encode({{"a"}}, 3),
      "the tokenizer does not fit the model");
}

TEST(PretrainedModel, ADecoderDoesNotSeeWhatItsMaskHides) {
  const PretrainedModel model = Open(Folder("llama"));
  const auto last_logits = [&](int64_t first, bool hidden) {
    const TensorMap inputs = {
        {"input_ids", Tensor::FromInts({1, 3}, {first, 5, 6})},
        {"attention_mask", Greater(Reshape(Arange(3), {1, 3}), hidden ? 0 : -1)}};
    return Slice(model(inputs).at("logits"), 1, 2, 3).ToFloats();
  };
  EXPECT_EQ(last_logits(3, true), last_logits(4, true));
  EXPECT_NE(last_logits(3, false), last_logits(4, false));
}

TEST(PretrainedModel, RefusesWhatItCannotHonour) {
  const PretrainedModel model = Open(Folder("gpt2"));
  const Tensor ids = Tensor::FromInts({1, 1}, {2});
  EXPECT_FAILS(model({{"input_ids", ids}, {"position_ids", ids}}), "does not read 'position_ids'");
  EXPECT_FAILS(model({{"input_ids", ids}, {"token_type_ids", ids}}), "does not read 'token_type");
  EXPECT_FAILS(Open(Folder("t5"))({{"input_ids", ids}}), "needs 'decoder_input_ids'");
  EXPECT_FAILS(Open(Folder("gpt2"), {.head = Head::kMaskedLm}), "a gpt2 model has no head");
  EXPECT_FAILS(Open(Folder("gpt2"), {.labels = {"a"}}), "labels need Head::kClassifier");
  EXPECT_FAILS(Open(Folder("bert_classification"), {.labels = {"a", "a"}}), "two labels are 'a'");
  EXPECT_FAILS(Open(ChangedModel(Folder("bert_masked_lm"), {{"architectures", {}}})),
               "names no head");
}

TEST(PretrainedModel, ASaveReplacesNothingAndAFailedOneLeavesNothing) {
  const PretrainedModel model = Open(Folder("gpt2"));
  Scratch("used/config.json", "mine");
  EXPECT_FAILS(OrThrow(model.Save(ScratchPath("used"))), "already has config.json");
  EXPECT_EQ(ReadFile(ScratchPath("used/config.json")), "mine");
  const Tensor weight = model.Parameters().back();
  const NoGradScope no_grad;
  Assign(weight, Full(weight.shape(), HUGE_VAL));
  EXPECT_FAILS(OrThrow(model.Save(ScratchPath("out"))), "is not finite");
  EXPECT_THAT(ListFolder(ScratchPath("out")), testing::IsEmpty());
}

}  // namespace
}  // namespace lockstep
