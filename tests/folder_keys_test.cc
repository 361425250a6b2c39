// Every key that Transformers reads from a model's folder is honoured, refused by name, or has no
// effect there either. tests/reference/key_references.py lists the keys and what each one changes.
#include "absl/strings/str_join.h"
#include "models/hf/source.h"
#include "tests/support/run.h"
#include "trainer/config/generation_keys.h"
#include "trainer/loop/writer.h"

namespace lockstep {
namespace {

Json::Array Cases(const std::string& name) {
  return JsonLines(Reference("keys/" + name + ".jsonl"));
}

// The lists whose names begin with `prefix`.
std::vector<std::string> Lists(const std::string& prefix) {
  std::vector<std::string> names;
  for (const std::string& file : ListFolder(Reference("keys"))) {
    if (file.starts_with(prefix)) names.push_back(std::filesystem::path(file).stem());
  }
  return names;
}

Json With(Json object, const Json& changes) {
  for (const auto& [key, value] : changes.AsObject()) object.Set(key, value);
  return object;
}

class ConfigKeys : public testing::TestWithParam<std::string> {
 protected:
  // The later calls work on the model with these changes.
  void Change(const Json& changes) {
    Scratch("model/config.json", With(cases_[0]["config"], changes).ToString());
    Scratch("model/model.safetensors", ReadFile(source_ + "/model.safetensors"));
  }

  double Loss() const {
    return Json::Parse(Lockstep("eval --mode=eager --model_name_or_path=", folder_, task_,
                                " --validation_file=", source_, "/rows.jsonl"))["eval_loss"]
        .AsDouble();
  }

  std::string Trained() const {
    Lockstep(
        "train --mode=eager --max_steps=1 --per_device_train_batch_size=14 --optim=sgd "
        "--learning_rate=0.1 --overwrite_output_dir --model_name_or_path=",
        folder_, task_, " --train_file=", source_, "/rows.jsonl --output_dir=", ScratchPath("out"));
    return ReadFile(ScratchPath("out/model.safetensors"));
  }

  models::LoadedModel Build(bool weights) const {
    models::ModelSource source(folder_, weights);
    return source.Build(head_, source.config(), 0);
  }

  std::vector<float> FreshWeights() const {
    std::vector<float> all;
    const models::LoadedModel loaded = Build(false);
    for (const Tensor& weight : loaded.model->Parameters())
      std::ranges::copy(weight.ToFloats(), std::back_inserter(all));
    return all;
  }

  Generator::Ids Generated() const {
    if (head_ != models::Head::kCausalLm && head_ != models::Head::kSeq2Seq) return {};
    const trainer::Options options{.execution = {.mode = "eager"}};
    const models::LoadedModel loaded = Build(true);
    const bool has_encoder = head_ == models::Head::kSeq2Seq;
    trainer::Writer writer(options, loaded, models::ModelSource(folder_, true).limits(),
                           has_encoder, {});
    return writer.generator()
        .Run({{has_encoder ? Generator::Ids{9, 6, 13} : Generator::Ids(), {6}}})[0]
        ->generated();
  }

  const Json::Array cases_ = Cases(GetParam());
  const std::string source_ = Reference("models/" + cases_[0]["model"].AsString());
  const std::string flags_ = Json::ParseFile(source_ + "/expected.json")["flags"].AsString();
  const std::string task_ = " " + flags_.substr(0, flags_.find(' '));
  const models::Head head_ = models::ModelSource(source_, true).DefaultHead().value();
  const std::string folder_ = ScratchPath("model");
};

INSTANTIATE_TEST_SUITE_P(All, ConfigKeys, testing::ValuesIn(Lists("config_")),
                         [](const auto& info) { return info.param; });

TEST_P(ConfigKeys, AreHonouredOrRefusedOrHaveNoEffect) {
  Change(Json::Object());
  const double loss = Loss();
  const std::string trained = Trained();
  const std::vector<float> fresh = FreshWeights();
  const Generator::Ids generated = Generated();
  Json idle = Json::Object();
  for (const Json& test : std::span(cases_).subspan(1)) {
    SCOPED_TRACE(test.ToString());
    const std::string& verdict = test["verdict"].AsString();
    if (verdict == "no effect") {
      idle = With(idle, test["changes"]);
      continue;
    }
    Change(test["changes"]);
    if (verdict == "refused") {
      EXPECT_FAILS(Loss(), "\"" + test["key"].AsString() + "\"");
    } else if (verdict == "parameters") {
      EXPECT_EQ(FreshWeights().size(), test["expected"].AsInt());
    } else if (verdict == "loss") {
      EXPECT_NEAR(Loss(), test["expected"].AsDouble(), 1e-5 * test["expected"].AsDouble());
    } else if (verdict == "training") {
      EXPECT_EQ(Loss(), loss);
      EXPECT_TRUE(Trained() != trained);
    } else if (verdict == "fresh weights") {
      EXPECT_TRUE(FreshWeights() != fresh);
    } else {
      ASSERT_EQ(verdict, "generation");
      EXPECT_NE(Generated(), generated);
    }
  }
  ASSERT_FALSE(idle.AsObject().empty());
  Change(idle);
  EXPECT_EQ(Loss(), loss);
  EXPECT_TRUE(Trained() == trained);
  EXPECT_TRUE(FreshWeights() == fresh);
  EXPECT_EQ(Generated(), generated);
}

class TokenizerKeys : public testing::TestWithParam<std::string> {
 protected:
  Tokenizer::Files FilesWith(const Json& changes) const {
    Tokenizer::Files files;
    for (const Json& path : base_["files"].AsArray())
      files[std::filesystem::path(path.AsString()).filename()] =
          ReadFile(Reference(path.AsString()));
    for (const Json* edits : {&base_["changes"], &changes}) {
      for (const auto& [name, keys] : edits->AsObject()) {
        const Json before = files.contains(name) ? Json::Parse(files[name]) : Json::Object();
        files[name] = With(before, keys).ToString();
      }
    }
    return files;
  }

  std::string Observe(Tokenizer::Files files) const {
    const Tokenizer tokenizer = Tokenizer::FromFiles(std::move(files), {.token_types = true});
    Json ids;
    Json decoded;
    for (const Json& text : base_["texts"].AsArray()) {
      const Tokenizer::Ids row = tokenizer.Assemble(tokenizer.Encode(text.AsString()), {}).ids;
      ids.Append(absl::StrJoin(row, " "));
      decoded.Append(tokenizer.Decode(row));
    }
    const Json::Array& texts = base_["pair"].AsArray();
    const Encoding pair =
        tokenizer.Assemble(tokenizer.Encode(texts[0].AsString()),
                           tokenizer.Encode(texts[1].AsString()), base_["pair_length"].AsInt());
    const int64_t length = tokenizer.max_length();
    return Json(Json::Object{{"ids", ids},
                             {"decoded", decoded},
                             {"pair", absl::StrJoin(pair.ids, " ")},
                             {"types", absl::StrJoin(pair.type_ids, " ")},
                             {"max_length", length == INT64_MAX ? Json() : Json(length)}})
        .ToPrettyString();
  }

  const Json::Array cases_ = Cases(GetParam());
  const Json& base_ = cases_[0];
};

INSTANTIATE_TEST_SUITE_P(All, TokenizerKeys, testing::ValuesIn(Lists("tokenizer_")),
                         [](const auto& info) { return info.param; });

TEST_P(TokenizerKeys, AreHonouredOrRefusedOrHaveNoEffect) {
  ASSERT_EQ(Observe(FilesWith(Json::Object())), base_["expected"].ToPrettyString());
  for (const Json& test : std::span(cases_).subspan(1)) {
    SCOPED_TRACE(test["changes"].ToString());
    const Tokenizer::Files files = FilesWith(test["changes"]);
    if (test["verdict"] == Json("refused")) {
      EXPECT_FAILS(Observe(files), "\"" + test["key"].AsString() + "\"");
    } else {
      EXPECT_EQ(Observe(files), With(base_["expected"], test["expected"]).ToPrettyString());
    }
  }
}

TEST_P(TokenizerKeys, SavedFilesGiveTheSameBesideAnyModel) {
  const Tokenizer::Files files = FilesWith(Json::Object());
  for (const bool alone : {false, true}) {
    Tokenizer::Files source = files;
    if (alone)
      std::erase_if(source, [](const auto& file) { return file.first.ends_with("config.json"); });
    Tokenizer::Files saved = Tokenizer::FromFiles(source, {.token_types = true}).files();
    for (const char* type : {"bert", "gpt2", "t5"}) {
      saved["config.json"] = Json(Json::Object{{"model_type", type}}).ToString();
      EXPECT_EQ(Observe(saved), Observe(source)) << type << (alone ? ", alone" : "");
    }
  }
}

TEST(GenerationKeys, AreHonouredOrNamedOrHaveNoEffect) {
  const Json modes = Json::Object{{"do_sample", true}, {"num_beams", 2}};
  const auto generate = [](const std::string& model, const Json& generation, const char* prompt) {
    const std::string folder = ChangedModel(Reference("models/" + model), {}, model);
    Scratch(model + "/generation_config.json", generation.ToString());
    return Lockstep("generate --mode=eager --max_new_tokens=6 --model_name_or_path=", folder,
                    " --tokenizer_name=", Reference("letters.json"), prompt);
  };
  for (const Json& test : Cases("generation")) {
    const std::string& key = test["key"].AsString();
    const Json asked = With(modes, Json::Object{{key, key == "do_sample" ? Json(true) : Json(7)}});
    const std::string note = trainer::UnappliedGenerationKeys({}, Json::Object(), asked);
    EXPECT_EQ(note.find("\"" + key + "\"") != std::string::npos, test["verdict"] == Json("named"))
        << key;
    if (test["verdict"] != Json("honoured")) continue;
    const std::string model = key == "decoder_start_token_id" ? "t5" : "llama";
    const char* prompt = key == "bos_token_id" ? " --prompt=" : " --prompt=hello";
    const std::string plain = generate(model, Json::Object(), prompt);
    // The letters' ids begin at 2.
    const Json id = key == "eos_token_id" ? plain.at(5) - 'a' + 2 : 7;
    EXPECT_NE(generate(model, Json::Object{{key, id}}, prompt), plain) << key;
  }
}

}  // namespace
}  // namespace lockstep
