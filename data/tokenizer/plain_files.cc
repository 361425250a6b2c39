#include "data/tokenizer/plain_files.h"

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "data/tokenizer/pipeline.h"
#include "data/unicode.h"

namespace lockstep::tokenizer {
namespace {

Words LinesOf(const Tokenizer::Files& files, const std::string& name) {
  Require(files.contains(name), name, " is missing");
  const std::string_view text =
      absl::StripSuffix(absl::StripPrefix(files.at(name), "\xef\xbb\xbf"), "\n");
  Require(FindInvalidUtf8(text) == std::string_view::npos, name, " is not UTF-8");
  Words lines;
  for (const std::string_view line : absl::StrSplit(text, '\n'))
    lines.emplace_back(absl::StripSuffix(line, "\r"));
  return lines;
}

void SetDefaults(Json& config, const Json::Object& defaults) {
  for (const auto& [key, value] : defaults) {
    if (config[key].is_null()) config.Set(key, value);
  }
}

Json DescribeWordPiece(const Words& tokens, Json& config) {
  SetDefaults(config, {{"unk_token", "[UNK]"},
                       {"cls_token", "[CLS]"},
                       {"sep_token", "[SEP]"},
                       {"pad_token", "[PAD]"},
                       {"mask_token", "[MASK]"}});
  Json::Object vocabulary;
  for (const std::string& token : tokens) vocabulary.emplace_back(token, vocabulary.size());
  const auto marker = [&](const char* role) {
    const std::string& token = ContentOf(config[role]);
    const auto found = std::ranges::find(tokens, token);
    Require(found != tokens.end(), "vocab.txt has no ", token);
    return Json::Array{token, found - tokens.begin()};
  };
  return Json::Object{{"normalizer", Json::Object{{"type", "BertNormalizer"}}},
                      {"pre_tokenizer", Json::Object{{"type", "BertPreTokenizer"}}},
                      {"model", Json::Object{{"type", "WordPiece"},
                                             {"unk_token", marker("unk_token")[0]},
                                             {"vocab", std::move(vocabulary)}}},
                      {"post_processor", Json::Object{{"type", "BertProcessing"},
                                                      {"cls", marker("cls_token")},
                                                      {"sep", marker("sep_token")}}},
                      {"decoder", Json::Object{{"type", "WordPiece"}}}};
}

}  // namespace

Json DescribeByteLevel(Json vocabulary, Json::Array merges) {
  const Json stage = Json::Object{{"type", "ByteLevel"},
                                  {"add_prefix_space", false},
                                  {"trim_offsets", true},
                                  {"use_regex", true}};
  return Json::Object{{"version", "1.0"},
                      {"added_tokens", Json::Array()},
                      {"pre_tokenizer", stage},
                      {"decoder", stage},
                      {"model", Json::Object{{"type", "BPE"},
                                             {"vocab", std::move(vocabulary)},
                                             {"merges", std::move(merges)}}}};
}

Json DescribePlainFiles(const Tokenizer::Files& files, Json& config) {
  if (files.contains("vocab.txt")) return DescribeWordPiece(LinesOf(files, "vocab.txt"), config);
  Require(files.contains("vocab.json"), "no file defines the tokenizer");
  SetDefaults(config, {{"eos_token", "<|endoftext|>"}});
  Json::Array merges;
  for (const std::string& line : LinesOf(files, "merges.txt")) {
    if (!line.empty() && !line.starts_with("#version")) merges.emplace_back(line);
  }
  return DescribeByteLevel(
      WithContext("vocab.json", [&] { return Json::Parse(files.at("vocab.json")); }),
      std::move(merges));
}

}  // namespace lockstep::tokenizer
