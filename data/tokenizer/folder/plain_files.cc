#include "data/tokenizer/folder/plain_files.h"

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

Json DescribeVocabulary(const std::string& file, const Tokenizer::Files& files) {
  if (file == "vocab.txt") {
    Json::Object vocabulary;
    for (const std::string& token : LinesOf(files, file))
      vocabulary.emplace_back(token, vocabulary.size());
    return Json::Object{
        {"model", Json::Object{{"type", "WordPiece"}, {"vocab", std::move(vocabulary)}}}};
  }
  Require(files.contains(file), "no file defines the tokenizer");
  Json::Array merges;
  for (const std::string& line : LinesOf(files, "merges.txt")) {
    if (!line.empty() && !line.starts_with("#version")) merges.emplace_back(line);
  }
  return DescribeByteLevel(ParseNamed(files, file), std::move(merges));
}

}  // namespace lockstep::tokenizer
