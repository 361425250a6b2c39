// Each committed tokenizer against the ids that the reference library gave.
#include "data/tokenizer/tokenizer.h"

#include "core/testing.h"
#include "io/file.h"
#include "io/json.h"

namespace lockstep {
namespace {

using Ids = Tokenizer::Ids;

const std::string kFolder = "tests/reference/data/tokenizers/";

Ids IdsOf(const Json& list) {
  Ids ids;
  for (const Json& id : list.AsArray()) ids.push_back(static_cast<int32_t>(id.AsInt()));
  return ids;
}

Tokenizer Named(const std::string& name, Reading reading = Reading::kLatest) {
  const auto find = [&](const std::string& file) {
    const std::string path = kFolder + name + "/" + file;
    return IsFile(path) ? std::optional(path) : std::nullopt;
  };
  return Tokenizer::Load(find, {reading}).value();
}

void ExpectCases(const Tokenizer& tokenizer, const std::string& name) {
  const Json cases = Json::ParseFile(kFolder + name + "/cases.json");
  for (const Json& test : cases.AsArray()) {
    SCOPED_TRACE(test["text"].ToString());
    std::optional<Ids> second;
    if (test.Has("pair")) second = tokenizer.Encode(test["pair"].AsString());
    const Encoding encoding = tokenizer.Assemble(tokenizer.Encode(test["text"].AsString()), second,
                                                 test.Int("length", 9999));
    EXPECT_EQ(encoding.ids, IdsOf(test["ids"]));
    if (test.Has("types")) {
      EXPECT_EQ(encoding.type_ids, IdsOf(test["types"]));
    }
    if (test.Has("decoded")) {
      EXPECT_EQ(tokenizer.Decode(encoding.ids), test["decoded"].AsString());
    }
  }
}

class Reference : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(All, Reference, testing::ValuesIn(ListFolder(kFolder)),
                         [](const auto& info) { return info.param; });

TEST_P(Reference, GivesTheSameIds) {
  ExpectCases(Named(GetParam(), Reading::kFirst), GetParam());
  // T5's class splits at more kinds of white space than the SentencePiece library does.
  // tests/folder_keys_test.cc compares that with Transformers.
  if (GetParam() != "spiece_t5") ExpectCases(Named(GetParam()), GetParam());
}

TEST(PlainFiles, GiveWhatTokenizerJsonGives) {
  const Json wordpiece = Json::ParseFile(kFolder + "wordpiece/tokenizer.json");
  std::string lines;
  for (const auto& [token, id] : wordpiece["model"]["vocab"].AsObject()) lines += token + "\r\n";
  ExpectCases(Tokenizer::FromFiles({{"vocab.txt", lines}}), "wordpiece");

  const Json bpe = Json::ParseFile(kFolder + "gpt2/tokenizer.json");
  lines = "#version: 0.2\n";
  for (const Json& pair : bpe["model"]["merges"].AsArray())
    lines += pair.AsArray()[0].AsString() + " " + pair.AsArray()[1].AsString() + "\n";
  ExpectCases(Tokenizer::FromFiles(
                  {{"vocab.json", bpe["model"]["vocab"].ToString()}, {"merges.txt", lines}}),
              "gpt2");
}

TEST(Tokenizer, PartsOfATextGiveTheIdsOfTheWhole) {
  for (const char* name : {"gpt2", "llama2", "llama2_legacy", "llama3", "spiece_ernie",
                           "spiece_llama", "unigram", "wordpiece"}) {
    const Tokenizer tokenizer = Named(name);
    Ids parts = tokenizer.Encode("the model\n");
    for (const char* part : {"trains in", " lockstep"})
      std::ranges::copy(tokenizer.Encode(part, true), std::back_inserter(parts));
    EXPECT_EQ(parts, tokenizer.Encode("the model\ntrains in lockstep")) << name;
  }
}

TEST(Tokenizer, ItsClassRebuildsStagesAsInTransformers) {
  const auto with_class = [](const std::string& name, const std::string& type) {
    Tokenizer::Files files = Named(name).files();
    files["tokenizer_config.json"] = Json(Json::Object{{"tokenizer_class", type}}).ToString();
    return Tokenizer::FromFiles(files);
  };
  ExpectCases(with_class("llama2_legacy", "LlamaTokenizer"), "llama2");
  const Tokenizer plain = with_class("digits", "GPT2Tokenizer");
  EXPECT_EQ(plain.Decode(plain.Encode("a1")), "a1");
  EXPECT_EQ(Named("digits").Decode(Named("digits").Encode("a1")), " a 1");
}

TEST(Tokenizer, ACharacterMapThatLeadsOutOfItselfIsRefused) {
  Tokenizer::Files files = Named("spiece_t5").files();
  std::string& model = files.at("spiece.model");
  const size_t trie_size = model.find(std::string("\0\4\0\0", 4));
  ASSERT_NE(trie_size, std::string::npos);
  model[trie_size + 7] = 0x7f;  // The top of the root's offset.
  EXPECT_FAILS(Tokenizer::FromFiles(files), "the character map is damaged");
}

TEST(Bytes, IdsAreTheUtf8) {
  const Tokenizer bytes = Tokenizer::Bytes();
  EXPECT_EQ(bytes.size(), 256);
  EXPECT_EQ(bytes.Encode("a é\n"), (Ids{97, 32, 0xc3, 0xa9, 10}));
  EXPECT_EQ(bytes.Decode(Ids{97, 0xe4, 0xbd, 98}), "a\ufffdb");
}

TEST(Tokenizer, RefusesWhatItDoesNotKnow) {
  EXPECT_FAILS(Tokenizer::FromFiles({{"tokenizer.json", R"({"normalizer": {"type": "Nmt"}})"}}),
               "tokenizer.json: \"normalizer\": the normalizer 'Nmt' is not supported");
  EXPECT_FAILS(Tokenizer::FromFiles(
                   {{"tokenizer.json", R"({"model": {"vocab": {"a": 0}, "merges": ["a b"]}})"}}),
               "no token 'b'");
}

}  // namespace
}  // namespace lockstep
