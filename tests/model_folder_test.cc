// The parts of a model's folder that are no single key: other files, second copies of weights, and
// files that contradict each other. And what the first release made of them, which must still open.
#include "kernels/cpu/isa.h"
#include "serving/program.h"
#include "tests/support/run.h"
#include "trainer/setup/setup.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const std::string kSample = "tests/testdata/first_reading";

double LossOf(const std::string& folder) {
  return Json::Parse(Lockstep("eval --mode=eager --model_name_or_path=", folder,
                              " --validation_file=", folder, "/rows.jsonl"))["eval_loss"]
      .AsDouble();
}

// A copy of a reference model whose files also hold `from`, plus `shift` in its first element,
// under the name `to`.
std::string WithCopyOfWeight(const std::string& model, const std::string& from,
                             const std::string& to, float shift) {
  const std::string folder = ChangedModel(Reference("models/" + model), {});
  const models::WeightFiles file(Reference("models/" + model + "/model.safetensors"));
  std::map<std::string, std::vector<float>> values;
  for (const std::string& name : file.Names()) values[name] = StoredValues(file, name);
  values[to] = values.at(from);
  values[to][0] += shift;
  std::map<std::string, TensorBytes> tensors;
  for (const auto& [name, floats] : values) {
    const std::string_view bytes(reinterpret_cast<const char*>(floats.data()),
                                 floats.size() * sizeof(float));
    tensors.emplace(name, TensorBytes{{DType::kF32, file.ShapeOf(name == to ? from : name)},
                                      [=](const ByteSink& sink) { sink(bytes); }});
  }
  WriteSafetensors(folder + "/model.safetensors", tensors);
  return folder;
}

Tokenizer Load(const std::string& tokenizer, const std::string& model_config,
               const std::string& config = "{}") {
  return Tokenizer::FromFiles(
      {{"tokenizer.json", ReadFile(Reference("tokenizers/" + tokenizer + "/tokenizer.json"))},
       {"config.json", model_config},
       {"tokenizer_config.json", config}},
      {.token_types = model_config.find("bert") != std::string::npos});
}

TEST(ModelFolder, ASecondTokenTableIsRefusedIfItDiffers) {
  const std::string name = "decoder.embed_tokens.weight";
  EXPECT_EQ(LossOf(WithCopyOfWeight("t5", "shared.weight", name, 0)),
            LossOf(Reference("models/t5")));
  EXPECT_FAILS(LossOf(WithCopyOfWeight("t5", "shared.weight", name, 1)),
               "'" + name + "' differs from 'shared.weight'");
}

TEST(ModelFolder, OfTwoOutputBiasesTheDecodersCounts) {
  const std::string name = "cls.predictions.bias";
  const double shifted = LossOf(WithCopyOfWeight("bert_masked_lm", name, name, 5));
  EXPECT_NE(shifted, LossOf(Reference("models/bert_masked_lm")));
  EXPECT_EQ(LossOf(WithCopyOfWeight("bert_masked_lm", name, "cls.predictions.decoder.bias", 5)),
            shifted);
}

TEST(ModelFolder, RefusesWhatOnlyLooksLikeAKnownSetting) {
  const Json by_layer = Json::Parse(R"({"full_attention": {"rope_theta": 7}})");
  EXPECT_FAILS(LossOf(ChangedModel(Reference("models/llama"), {{"rope_parameters", by_layer}})),
               "\"rope_parameters\" with settings for each type of layer");
  EXPECT_FAILS(LossOf(ChangedModel(Reference("models/bert_classification"),
                                   {{"problem_type", "regression"}})),
               "\"problem_type\": \"regression\"");
}

TEST(ModelFolder, GenerationStaysGreedyAndNamesWhatItLeaves) {
  const std::string folder = ChangedModel(Reference("models/gpt2"), {{"min_length", 3}});
  const auto generate = [&](const std::string& flags) {
    testing::internal::CaptureStderr();
    const std::string text = Lockstep("generate --mode=eager --prompt=hello --max_new_tokens=5 ",
                                      "--model_name_or_path=", folder,
                                      " --tokenizer_name=", Reference("letters.json"), flags);
    return std::pair(text, testing::internal::GetCapturedStderr());
  };
  const auto [greedy, quiet] = generate("");
  EXPECT_EQ(quiet, "");
  Scratch("changed/generation_config.json",
          R"({"do_sample": true, "top_p": 0.9, "repetition_penalty": 1.3, "max_length": 9,
              "num_beams": 1, "length_penalty": 2.0})");
  const auto [text, note] = generate("");
  EXPECT_EQ(text, greedy);
  const std::string start =
      "Not applied from generation_config.json without --use_generation_config: ";
  EXPECT_EQ(note, start + "\"do_sample\": true, \"top_p\": 0.9, \"repetition_penalty\": 1.3\n");
  EXPECT_EQ(generate(" --temperature=0").second, start + "\"repetition_penalty\": 1.3\n");
  RemoveAll(folder + "/generation_config.json");
  EXPECT_THAT(generate("").second,
              HasSubstr("from config.json without --use_generation_config: \"min_length\": 3"));
}

TEST(ModelFolder, TheTokenizersLengthIsTheDefault) {
  const std::string folder = ChangedModel(kSample + "/model", {{"is_causal", false}});
  const auto length = [&](int64_t given) {
    return trainer::Setup({.model = {.config_name = folder},
                           .data = {.task = "masked_lm", .max_seq_length = given}})
        .context()
        .max_length;
  };
  EXPECT_EQ(length(0), 5);
  EXPECT_EQ(length(6), 6);
}

TEST(TokenizerClass, SaysWhereFilesAndClassDisagree) {
  const std::string bert = R"({"model_type": "bert"})";
  const std::string gpt2 = R"({"model_type": "gpt2"})";
  EXPECT_THAT(Load("wordpiece", bert).notes(), IsEmpty());
  EXPECT_THAT(Load("gpt2", gpt2).notes(), IsEmpty());
  EXPECT_THAT(Load("unigram", R"({"model_type": "t5"})").notes(), IsEmpty());
  EXPECT_THAT(Load("digits", gpt2).notes(),
              ElementsAre(HasSubstr("replaces the \"pre_tokenizer\"")));
  EXPECT_THAT(Load("wordpiece", bert, R"({"tokenizer_class": "TokenizersBackend"})").notes(),
              IsEmpty());

  const Tokenizer::Ids as_it_stands = Load("digits", "{}").Encode("a1 and b");
  const Tokenizer implied = Load("digits", bert);
  EXPECT_EQ(implied.Encode("a1 and b"), as_it_stands);
  EXPECT_THAT(implied.notes(), ElementsAre(HasSubstr("is not for the BertTokenizer")));
  const Tokenizer unknown = Load("digits", gpt2, R"({"tokenizer_class": "OwnTokenizer"})");
  EXPECT_EQ(unknown.Encode("a1 and b"), as_it_stands);
  EXPECT_THAT(unknown.notes(), ElementsAre(HasSubstr("'OwnTokenizer'")));
  EXPECT_FAILS(Load("digits", gpt2, R"({"tokenizer_class": "BertTokenizer"})"),
               "\"tokenizer_class\": \"BertTokenizer\" does not fit tokenizer.json");
}

TEST(TokenizerClass, TakesItsOwnOfSeveralVocabularies) {
  const std::string config = Scratch("config.json", R"({"model_type": "gpt2"})");
  const auto tokenizer = Tokenizer::Load([&](const std::string& name) {
    const std::string path = name == "config.json" ? config : Reference("keys/" + name);
    return IsFile(path) ? std::optional(path) : std::nullopt;
  });
  EXPECT_EQ(tokenizer->Encode("Hello there"), Load("gpt2", "{}").Encode("Hello there"));
}

TEST(TokenizerClass, TidiedTextOnlyGrowsWhileItIsGenerated) {
  const Tokenizer tokenizer =
      Tokenizer::FromFiles({{"tokenizer.json", Tokenizer::Bytes().files().at("tokenizer.json")},
                            {"tokenizer_config.json", R"({"clean_up_tokenization_spaces": true,
          "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": true})"}});
  const Tokenizer::Ids prompt = tokenizer.Encode("so ,");
  const Tokenizer::Ids ids = tokenizer.Encode(" it is n ' t , a ' . we 've é r");
  const std::string whole = tokenizer.DecodeAfter(prompt, ids);
  EXPECT_EQ(whole, " it isn't, a '. we've é r");
  for (size_t count = 0; count <= ids.size(); ++count) {
    EXPECT_THAT(whole, testing::StartsWith(
                           tokenizer.DecodeAfter(prompt, std::span(ids).first(count), false)));
  }
}

// The sample's folder is refused now, and its tokenizer would give other ids.
TEST(FirstReading, ACheckpointResumesAndSoDoItsSuccessors) {
  const std::string out = ScratchPath("out");
  const std::string train = "train --flagfile=" + kSample + "/flags --output_dir=";
  EXPECT_FAILS(Lockstep(train, out), "\"is_causal\": true is not supported");
  Lockstep(train, out, " --resume_from_checkpoint=", kSample, "/checkpoint-2");
  const std::vector<double> released = Logged(kSample, "loss");
  EXPECT_THAT(Logged(out, "loss"),
              testing::Pointwise(testing::DoubleNear(1e-5),
                                 std::vector(released.begin() + 2, released.end())));
  Lockstep(train, ScratchPath("again"), " --resume_from_checkpoint=", out, "/checkpoint-4");
  EXPECT_TRUE(ReadFile(ScratchPath("again/model.safetensors")) ==
              ReadFile(out + "/model.safetensors"));
  OrThrow(kernels::cpu::SetIsa(kernels::cpu::SupportedIsas()[0]));
}

TEST(FirstReading, AProgramKeepsItsTokenizer) {
  const std::string out = ScratchPath("predictions.jsonl");
  Lockstep("predict --program=", kSample, "/program --test_file=", kSample,
           "/rows.jsonl --output_file=", out);
  const Json::Array expected = JsonLines(kSample + "/predictions.jsonl");
  const Json::Array rows = JsonLines(kSample + "/rows.jsonl");
  const Json::Array lines = JsonLines(out);
  const Program program = Program::Load(kSample + "/program").value();
  ASSERT_EQ(lines.size(), expected.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    const double logit = expected[i]["logits"].AsArray()[0].AsDouble();
    EXPECT_NEAR(lines[i]["logits"].AsArray()[0].AsDouble(), logit, 1e-5);
    EXPECT_NEAR(program.Classify({{rows[i]["text"].AsString()}})[0].logits[0], logit, 1e-5);
  }
}

}  // namespace
}  // namespace lockstep
