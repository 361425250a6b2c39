// Searches against Transformers, batches against single rows, and the two kinds of cache.
#include "absl/strings/str_replace.h"
#include "generation/sampling.h"
#include "generation/text.h"
#include "serving/program.h"
#include "tests/support/recipes.h"
#include "trainer/loop/inference.h"
#include "trainer/loop/writer.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using TokenIds = std::vector<int32_t>;

std::string WithSettings(const std::string& model, const Json& settings) {
  const std::string folder = ChangedModel(Reference("models/" + model), {}, model);
  Scratch(model + "/generation_config.json", settings.ToString());
  return absl::StrCat(" --model_name_or_path=", folder,
                      " --tokenizer_name=", Reference("letters.json"));
}

TEST(Searches, GiveTransformersTextsByFlagsByTheFileAndInTheLibrary) {
  std::set<std::string> texts;
  for (const Json& test : JsonLines(Reference("generation.jsonl"))) {
    SCOPED_TRACE(test.ToString());
    const std::string model = WithSettings(test["model"].AsString(), test["settings"]);
    const std::string& text = test["text"].AsString();
    const std::string printed = (test["model"] == Json("t5_v1_1") ? "" : "hello") + text + "\n";
    texts.insert(text);
    EXPECT_EQ(Lockstep("generate --prompt=hello --use_generation_config", model), printed);
    std::string flags;
    for (const auto& [key, value] : test["settings"].AsObject()) {
      if (!key.ends_with("_token_id"))
        absl::StrAppend(&flags, " --", key, "=",
                        value.Is<std::string>() ? value.AsString() : value.ToString());
    }
    std::erase(flags, ' ');
    flags = absl::StrReplaceAll(flags, {{"--", " --"}});
    const auto has = [&](const char* key) { return test["settings"].Has(key); };
    if (!has("early_stopping") && !has("min_length") && !has("max_length")) {
      EXPECT_EQ(Lockstep("generate --mode=eager --prompt=hello", model, flags), printed);
    }
    if (test["model"] != Json("llama") && test["model"] != Json("t5_v1_1")) continue;
    Lockstep("compile --for=inference --overwrite_output_dir --output_dir=", ScratchPath("program"),
             model);
    const Program program = OrThrow(Program::Load(ScratchPath("program")));
    EXPECT_EQ(program.Generate("hello", program.ConfiguredOptions()), text);
  }
  EXPECT_GT(texts.size(), 30);
}

TEST(Searches, PredictNamesTheRowOfAPromptPastMaxLength) {
  std::string rows = "{\"text\": \"a\"}\n\n";  // The blank one has no answer.
  for (int i = 0; i < 20; ++i) rows += "{\"text\": \"ab\"}\n";
  const std::string predict = absl::StrCat(
      "predict --use_generation_config --per_device_eval_batch_size=1",
      WithSettings("llama", Json::Object{{"max_length", 7}}),
      " --test_file=", Scratch("prompts.jsonl", rows + "{\"text\": \"hello hello hello\"}\n"));
  EXPECT_FAILS(Lockstep(predict), "prompts.jsonl, row 22: a prompt has");
}

TEST(Searches, FlagsOverruleTheFileAndWhatIsLackingIsRefused) {
  const std::string sampled =
      "generate --prompt=hello --max_new_tokens=20" +
      WithSettings(
          "llama",
          Json::Object{{"do_sample", true}, {"temperature", 3}, {"top_k", 9}, {"max_length", 7}});
  EXPECT_EQ(Lockstep(sampled, " --use_generation_config"),
            Lockstep(sampled, " --temperature=3 --top_k=9"));
  EXPECT_EQ(Lockstep(sampled, " --use_generation_config --top_k=0"),
            Lockstep(sampled, " --temperature=3"));
  EXPECT_EQ(Lockstep(sampled, " --use_generation_config --temperature=0"), Lockstep(sampled));
  EXPECT_NE(Lockstep(sampled, " --use_generation_config"), Lockstep(sampled));
  EXPECT_FAILS(Lockstep(sampled, " --use_generation_config --num_beams=2"), "does not sample");
  EXPECT_FAILS(Lockstep(sampled, " --num_beams=2 --top_k=3"),
               "--top_k has no effect with --num_beams");
  EXPECT_FAILS(Lockstep(sampled, " --length_penalty=2"), "without --num_beams");
  EXPECT_FAILS(Lockstep(sampled, " --stop=\\q"), "write two for a backslash");
  const std::string plain = Lockstep(sampled);
  EXPECT_EQ(Lockstep(sampled, " --stop=", plain.substr(5, 2), " --stop=zzz\\n"),
            plain.substr(0, 7) + "\n");
  for (const Json& settings : {Json(Json::Object{{"bad_words_ids", Json::Array{3}}}),
                               Json(Json::Object{{"early_stopping", "never"}, {"num_beams", 2}})}) {
    EXPECT_FAILS(
        Lockstep("generate --prompt=a --use_generation_config", WithSettings("llama", settings)),
        settings.AsObject()[0].first);
  }
  const std::string bert = Reference("models/bert_classification");
  EXPECT_FAILS(Lockstep("predict --num_beams=2 --model_name_or_path=", bert, " --test_file=", bert,
                        "/rows.jsonl"),
               "--num_beams has no effect");
  const std::string t5 = Reference("models/t5_v1_1");
  const std::string eval = "eval --max_target_length=9 --model_name_or_path=" + t5 +
                           " --validation_file=" + t5 + "/rows.jsonl";
  EXPECT_FAILS(Lockstep(eval, " --num_beams=2"), "without --predict_with_generate");
  EXPECT_NE(
      Lockstep(eval, " --predict_with_generate --generation_num_beams=3 --no_repeat_ngram_size=1"),
      Lockstep(eval, " --predict_with_generate"));
}

TEST(Sampling, FollowsTemperatureTopKTopPAndMinP) {
  std::vector<float> logits = {std::log(0.1F), std::log(0.6F), std::log(0.3F)};
  const auto counts = [&](const GenerateOptions& options, int draws = 90) {
    std::vector<int> chosen(logits.size());
    for (int i = 0; i < draws; ++i) ++chosen[ChooseToken(logits, options, (i + 0.5) / draws)];
    return chosen;
  };
  EXPECT_THAT(counts({}), ElementsAre(0, 90, 0));
  EXPECT_THAT(counts({.temperature = 1}), ElementsAre(9, 54, 27));
  EXPECT_THAT(counts({.temperature = 0.5, .top_k = 2}), ElementsAre(0, 72, 18));
  EXPECT_THAT(counts({.temperature = 1, .top_p = 0.7}), ElementsAre(0, 60, 30));
  EXPECT_THAT(counts({.temperature = 1, .min_p = 0.4}), ElementsAre(0, 60, 30));
  logits.assign(1100, 0);  // More than it first puts in order.
  EXPECT_THAT(counts({.temperature = 1}, 1100), testing::Each(1));
}

TEST(TextStream, GivesTheTextOfAllTokensTogether) {
  for (const std::string& name : ListFolder(Reference("tokenizers"))) {
    const auto find = [&](const std::string& file) {
      const std::string path = Reference("tokenizers/" + name + "/" + file);
      return IsFile(path) ? std::optional(path) : std::nullopt;
    };
    const std::optional<Tokenizer> tokenizer = Tokenizer::Load(find);
    if (!tokenizer) FAIL() << name;
    const TokenIds prompt = tokenizer->Encode("Say");
    TokenIds ids = tokenizer->Encode(" it isn't so , 日本 🙂 . We 've  never ' been 're");
    for (uint64_t i = 0; i < 300; ++i)
      ids.push_back(static_cast<int32_t>(FoldKey(1, i) % tokenizer->size()));
    TextStream stream(*tokenizer, prompt);
    std::string text;
    for (const int32_t id : ids) text += stream.Add(id);
    EXPECT_EQ(text + stream.Finish(), tokenizer->DecodeAfter(prompt, ids)) << name;
  }
}

TEST(StopStrings, MatchAcrossTokensAndAtTheFirstTokensSpace) {
  const Tokenizer tokenizer = Tokenizer::FromFiles(
      {{"tokenizer.json", ReadFile(Reference("tokenizers/unigram/tokenizer.json"))}});
  const TokenIds ids = tokenizer.Encode("the end");
  for (const char* stop : {" the end", "e end", "d"})
    EXPECT_TRUE(CompletesStop(tokenizer, ids, {stop})) << stop;
  for (const char* stop : {"the", "ends"})
    EXPECT_FALSE(CompletesStop(tokenizer, ids, {stop})) << stop;
}

// A model of random weights, with a record of what its steps are given.
class Recorded {
 public:
  explicit Recorded(const std::string& config, const std::string& precision = "")
      : source_(Scratch("config.json", config), /*weights=*/false),
        has_encoder_(source_.HasHead(models::Head::kSeq2Seq)),
        loaded_(source_.Build(has_encoder_ ? models::Head::kSeq2Seq : models::Head::kCausalLm,
                              source_.config(), 1)) {
    options_.precision.bf16 = precision == "bf16";
    options_.precision.fp16 = precision == "fp16";
  }

  Generator Make(bool paged, const Generator::Capacity& capacity) {
    const std::shared_ptr<trainer::Runner> runner =
        MakeRunner(options_, trainer::GenerateWork(*loaded_.model, paged));
    const auto step = [this, runner](const Feed& feed) {
      tokens.push_back(feed.tensors.at("decoder_input_ids").dim(1).value());
      TensorMap outputs = runner->Run(feed);
      const std::vector<float> all = outputs.at("logits").ToFloats();
      for (auto row = all.begin(); row != all.end(); row += source_.limits().vocabulary)
        logits.emplace(row, row + source_.limits().vocabulary);
      return outputs;
    };
    return {{step,
             paged ? loaded_.model->Pages() : std::nullopt,
             0,
             has_encoder_,
             Json::Object{{"decoder_start_token_id", 0}},
             {},
             source_.limits()},
            capacity};
  }

  std::vector<int64_t> tokens;  // Of each step.
  std::set<std::vector<float>> logits;

 private:
  trainer::Options options_;
  models::ModelSource source_;
  bool has_encoder_;
  models::LoadedModel loaded_;
};

TokenIds PromptOf(int64_t length, uint64_t key) {
  TokenIds ids;
  for (int64_t i = 0; i < length; ++i) ids.push_back(static_cast<int32_t>(FoldKey(key, i) % 300));
  return ids;
}

// The copied cache runs `attention` on one whole row at a time, as training does.
TEST(Batches, GiveEachRowTheLogitsOfACopiedCache) {
  std::vector<std::string> configs = {kRecipes[3].config, kRecipes[4].config, kRecipes[5].config};
  for (const Recipe& recipe : kLlamaLikeRecipes) configs.push_back(recipe.config);
  configs.push_back(kExpertRecipes[0].config);
  configs.push_back(
      LikeLlama(
          "llama",
          R"("max_position_embeddings": 60, "rope_scaling": {"rope_type": "dynamic", "factor": 12})")
          .config);
  for (size_t i = 0; i < configs.size(); ++i) {
    for (const std::string precision : {"", i % 2 == 0 ? "bf16" : "fp16"}) {
      Recorded model(configs[i], precision);
      const int64_t longest = i == 2 ? 60 : (i == 1 ? 600 : 130);  // GPT-2 has 64 positions.
      std::vector<Request> requests = {
          {PromptOf(58, 1), {9}},
          {PromptOf(1, 2), {3}},
          {PromptOf(longest, 1), {.max_new_tokens = 8, .num_beams = 2}},
          {PromptOf(40, 1), {.max_new_tokens = 5, .temperature = 1}},
          {PromptOf(longest - 1, 1), {2}}};
      model.Make(/*paged=*/false, {}).Run(requests);
      const auto expected = std::exchange(model.logits, {});
      model.Make(/*paged=*/true, {.batch = 3}).Run(requests);
      EXPECT_TRUE(model.logits == expected) << configs[i] << precision;
    }
  }
}

TEST(Batches, RowsJoinAsOthersLeaveAndLongPromptsGoInParts) {
  Recorded model(kRecipes[4].config);
  model.Make(/*paged=*/true, {.batch = 2})
      .Run({{PromptOf(3, 1), {5}},
            {PromptOf(4, 2), {1}},
            {PromptOf(600, 3), {1}},
            {PromptOf(7, 4), {2}}});
  EXPECT_THAT(model.tokens, ElementsAre(3 + 4, 1 + 512, 1 + 88, 1 + 7, 1 + 1));
}

TEST(Batches, ALaterTurnReadsOnlyWhatIsNew) {
  for (const bool paged : {true, false}) {
    Recorded model(kRecipes[4].config);
    Generator generator = model.Make(paged, {.converses = true});
    TokenIds prompt = PromptOf(70, 1);
    const TokenIds answer = generator.Run({{prompt, {2}}})[0]->generated();
    prompt.insert(prompt.end(), {answer[0], answer[1], 7});
    generator.Run({{prompt, {1}}});
    prompt[66] ^= 1;
    generator.Run({{prompt, {1}}});
    EXPECT_THAT(model.tokens, ElementsAre(70, 1, 2, paged ? 7 : 73));
  }
}

TEST(Batches, PredictGivesARowTheSameLineInAnyBatchAndAsGenerateDoes) {
  std::string rows;
  for (const char* text : {"hello", "a", "hello0", "thequickbrownfox", "zz", "hello", "b1"})
    rows += Json(Json::Object{{"text", text}}).ToString() + "\n";
  for (const std::string name : {"llama", "t5_v1_1"}) {
    const std::string model =
        WithSettings(name, Json::Object{{"eos_token_id", Json::Array{1, 4, 9, 20}}});
    for (const char* search : {" --temperature=2 --seed=3", " --num_beams=3"}) {
      const std::string predict =
          absl::StrCat("predict --test_file=", Scratch("test.jsonl", rows), model, search,
                       name == "llama" ? " --max_new_tokens=20" : " --max_target_length=20");
      const std::string lines = Lockstep(predict, " --per_device_eval_batch_size=1");
      EXPECT_EQ(Lockstep(predict, " --per_device_eval_batch_size=3 --mode=eager"), lines);
      EXPECT_EQ(Lockstep("generate --prompt=hello --max_new_tokens=20", model, search),
                (name == "llama" ? "hello" : "") +
                    JsonLines(Scratch("lines.jsonl", lines))[5]["text"].AsString() + "\n");
    }
  }
}

TEST(Batches, AProgramOfTheFirstReleaseSearchesWithBeamsAndStops) {
  const Program program = OrThrow(Program::Load("tests/testdata/program_v1/inference"));
  const std::string text = program.Generate("ab", {6});
  EXPECT_EQ(program.Generate("ab", {.max_new_tokens = 6, .stop = {text.substr(0, 1)}}),
            text.substr(0, 1));
  const std::string searched =
      program.Generate("ab", {.max_new_tokens = 6, .no_repeat_ngram_size = 1, .num_beams = 3});
  EXPECT_EQ(searched.find_first_of("ab"), std::string::npos);
  EXPECT_EQ(Lockstep("generate --prompt=ab --max_new_tokens=6 --no_repeat_ngram_size=1 "
                     "--num_beams=3 --program=tests/testdata/program_v1/inference"),
            "ab" + searched + "\n");
}

}  // namespace
}  // namespace lockstep
