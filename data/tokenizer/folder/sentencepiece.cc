#include "data/tokenizer/folder/sentencepiece.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <ranges>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "data/tokenizer/character_map.h"
#include "data/unicode.h"
#include "google/protobuf/unknown_field_set.h"

namespace lockstep::tokenizer {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;

// Numbers of fields, and values of their enums, in sentencepiece_model.proto.
constexpr int kPieces = 1;
constexpr int kTrainerSpec = 2;
constexpr int kNormalizerSpec = 3;
constexpr int kPrecompiledCharsmap = 2;
constexpr int kAddDummyPrefix = 3;
constexpr int kRemoveExtraWhitespaces = 4;
constexpr int kType = 3;  // Of a piece, and of the trainer's model.
constexpr uint64_t kBpe = 2;
constexpr uint64_t kControl = 3;
constexpr uint64_t kUserDefined = 4;

// For a model that puts a space before every text. A later part of a text begins at a space or
// after a line end, and must not get another.
void Encode(const Processor& processor, std::string_view text, After after, Ids& ids) {
  const bool mid_line = after != After::kMoreText || absl::ConsumePrefix(&text, " ");
  const Ids lead = mid_line ? Ids() : processor.EncodeAsIds("\n");
  const Ids all = processor.EncodeAsIds(absl::StrCat(mid_line ? "" : "\n", text));
  ids.insert(ids.end(), std::ranges::mismatch(all, lead).in1, all.end());
}

// The contents of each field with this number, in a protocol buffer.
std::vector<std::string> FieldsOf(const std::string& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  Require(fields.ParseFromString(message), "this is not a SentencePiece model");
  std::vector<std::string> found;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED)
      found.emplace_back(field.length_delimited());
  }
  return found;
}

// Both enums and the flags default to 1.
uint64_t NumberIn(const std::string& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  Require(fields.ParseFromString(message), "this is not a SentencePiece model");
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == field.TYPE_VARINT) return field.varint();
  }
  return 1;
}

Words CharacterMaps(const std::string& model) {
  Words maps;
  for (const std::string& normalizer : FieldsOf(model, kNormalizerSpec))
    std::ranges::copy(FieldsOf(normalizer, kPrecompiledCharsmap), std::back_inserter(maps));
  std::erase(maps, "");
  return maps;
}

std::shared_ptr<Processor> Open(const std::string& model) {
  // The library follows a damaged one out of its memory, even while it loads.
  for (const std::string& bytes : CharacterMaps(model)) const CharacterMap checked(bytes);
  auto processor = std::make_shared<Processor>();
  Require(processor->LoadFromSerializedProto(model).ok(), "this is not a SentencePiece model");
  return processor;
}

bool IsBpe(const std::string& model) {
  const Words trainers = FieldsOf(model, kTrainerSpec);
  return !trainers.empty() && NumberIn(trainers.back(), kType) == kBpe;
}

bool NormalizerFlag(const std::string& model, int number) {
  const Words normalizers = FieldsOf(model, kNormalizerSpec);
  return normalizers.empty() || NumberIn(normalizers.back(), number) != 0;
}

// The model stores no merges. Any two pieces that spell a third may join, in the third's order.
Json DescribeBpe(const Processor& processor) {
  Vocabulary pieces;
  Json::Object vocabulary;
  for (int id = 0; id < processor.GetPieceSize(); ++id) {
    pieces.Add(processor.IdToPiece(id), id);
    vocabulary.emplace_back(processor.IdToPiece(id), id);
  }
  Json::Array merges;
  for (const auto& [piece, id] : vocabulary) {
    for (size_t at = 1; at < piece.size(); ++at) {
      const std::string left = piece.substr(0, at);
      const std::string right = piece.substr(at);
      if (pieces.Find(left) && pieces.Find(right)) merges.emplace_back(Json::Array{left, right});
    }
  }
  return Json::Object{
      {"type", "BPE"}, {"vocab", std::move(vocabulary)}, {"merges", std::move(merges)}};
}

Json DescribeUnigram(const Processor& processor) {
  Json::Array vocabulary;
  for (int id = 0; id < processor.GetPieceSize(); ++id) {
    vocabulary.emplace_back(
        Json::Array{processor.IdToPiece(id), static_cast<double>(processor.GetScore(id))});
  }
  return Json::Object{{"type", "Unigram"}, {"vocab", std::move(vocabulary)}};
}

}  // namespace

Json DescribeSentencePiece(const std::string& model) {
  const std::shared_ptr<Processor> processor = Open(model);
  const bool is_bpe = IsBpe(model);
  Json description;
  description.Set("model", is_bpe ? DescribeBpe(*processor) : DescribeUnigram(*processor));
  for (const std::string& map : CharacterMaps(model)) {
    description.Set("normalizer", Json::Object{{"type", "Precompiled"},
                                               {"precompiled_charsmap", absl::Base64Escape(map)}});
  }
  Json::Array whole;
  const Words pieces = FieldsOf(model, kPieces);
  for (int id = 0; id < std::min<int64_t>(std::ssize(pieces), processor->GetPieceSize()); ++id) {
    Require(FindInvalidUtf8(processor->IdToPiece(id)) == std::string_view::npos, "piece ", id,
            " is not UTF-8");
    const uint64_t type = NumberIn(pieces[id], kType);
    if (type != kControl && (type != kUserDefined || !is_bpe)) continue;
    whole.emplace_back(Json::Object{{"content", processor->IdToPiece(id)},
                                    {"special", type == kControl},
                                    {"normalized", false}});
  }
  description.Set("additional_special_tokens", std::move(whole));
  return description;
}

Json DescribeLibrary(const std::string& model) {
  Json::Array stages;
  const auto add = [&](const char* type, Json::Object options = {}) {
    options.emplace_back("type", type);
    stages.emplace_back(std::move(options));
  };
  if (!CharacterMaps(model).empty()) add("Precompiled");
  if (NormalizerFlag(model, kRemoveExtraWhitespaces)) add("remove_extra_whitespaces");
  if (AddsDummyPrefix(model)) add("Prepend", {{"prepend", "▁"}});
  add("Replace", {{"pattern", Json::Object{{"String", " "}}}, {"content", "▁"}});

  const std::shared_ptr<Processor> processor = Open(model);
  const Words pieces = FieldsOf(model, kPieces);
  Json::Array scores;
  Json::Array whole;
  bool has_bytes = false;
  for (int id = 0; id < std::min<int64_t>(std::ssize(pieces), processor->GetPieceSize()); ++id) {
    scores.emplace_back(static_cast<double>(processor->GetScore(id)));
    if (NumberIn(pieces[id], kType) == kUserDefined) whole.emplace_back(id);
    has_bytes |= processor->IsByte(id);
  }
  return Json::Object{
      {"normalizer", Json::Object{{"type", "Sequence"}, {"normalizers", std::move(stages)}}},
      {"model", Json::Object{{"type", IsBpe(model) ? "BPE" : "Unigram"},
                             {"byte_fallback", has_bytes},
                             {"scores", std::move(scores)},
                             {"whole_pieces", std::move(whole)}}}};
}

void AppendPieces(const Words& tokens, Json& description) {
  Json model = description["model"];
  Json vocabulary = model["vocab"];
  for (const std::string& token : std::views::reverse(tokens))
    vocabulary.Append(Json::Array{token, 0.0});
  model.Set("vocab", std::move(vocabulary));
  description.Set("model", std::move(model));
}

bool AddsDummyPrefix(const std::string& model) { return NormalizerFlag(model, kAddDummyPrefix); }

std::pair<std::optional<int32_t>, std::optional<int32_t>> UseSentencePiece(
    const std::string& file, Tokenizer::Pipeline& pipeline, bool prefixed) {
  const std::shared_ptr<Processor> processor = Open(pipeline.files.at(file));
  for (int id = 0; id < processor->GetPieceSize(); ++id)
    pipeline.vocabulary.Add(processor->IdToPiece(id), id);
  for (const auto& [role, id] : {std::pair{"unk_token", processor->unk_id()},
                                 {"bos_token", processor->bos_id()},
                                 {"eos_token", processor->eos_id()},
                                 {"pad_token", processor->pad_id()}}) {
    if (id >= 0 && pipeline.config[role].is_null())
      pipeline.config.Set(role, processor->IdToPiece(id));
  }
  pipeline.normalize = MakeNormalizer({});
  pipeline.encode = [processor](std::string_view text, After after, Ids& ids) {
    Encode(*processor, text, after, ids);
  };
  if (!prefixed) {
    // Transformers then looks for added tokens in a text whose spaces are already escaped.
    pipeline.normalize = [](std::string_view text, After) {
      return absl::StrReplaceAll(text, {{" ", "▁"}});
    };
    pipeline.encode = [processor](std::string_view text, After, Ids& ids) {
      Encode(*processor, absl::StrReplaceAll(text, {{"▁", " "}}), After::kNothing, ids);
    };
  }
  const auto present = [](int id) { return id >= 0 ? std::optional(id) : std::nullopt; };
  return {present(processor->bos_id()), present(processor->eos_id())};
}

}  // namespace lockstep::tokenizer
