#include "data/tokenizer/sentencepiece.h"

#include <sentencepiece_processor.h>

#include <algorithm>

#include "absl/strings/strip.h"
#include "data/tokenizer/character_map.h"
#include "google/protobuf/unknown_field_set.h"

namespace lockstep::tokenizer {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;
using Slot = Tokenizer::Pipeline::Slot;

// The library puts a space before every text. A later part of a text begins at a space or after a
// line end, and must not get another.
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

// The library follows a damaged one out of its memory, even while it loads.
void CheckCharacterMaps(const std::string& model) {
  constexpr int kNormalizerSpec = 3;
  constexpr int kPrecompiledCharsmap = 2;
  for (const std::string& normalizer : FieldsOf(model, kNormalizerSpec)) {
    for (const std::string& bytes : FieldsOf(normalizer, kPrecompiledCharsmap)) {
      if (!bytes.empty()) const CharacterMap checked(bytes);
    }
  }
}

// T5's sentinels follow the model's own pieces, counting down.
void AddSentinels(Tokenizer::Pipeline& pipeline) {
  const int64_t count = pipeline.config.Int("extra_ids", 100);
  Require(count >= 0 && count <= 1 << 16, "\"extra_ids\" is out of range");
  Json::Array sentinels;
  for (int64_t i = count - 1; i >= 0; --i) {
    const std::string token = absl::StrCat("<extra_id_", i, ">");
    if (!pipeline.vocabulary.Find(token))
      pipeline.vocabulary.Add(token, pipeline.vocabulary.size());
    sentinels.emplace_back(token);
  }
  pipeline.config.Set("sentinel_special_tokens", std::move(sentinels));
}

}  // namespace

void ReadSentencePiece(const std::string& file, Tokenizer::Pipeline& pipeline) {
  CheckCharacterMaps(pipeline.files.at(file));
  const auto processor = std::make_shared<Processor>();
  Require(processor->LoadFromSerializedProto(pipeline.files.at(file)).ok(),
          "this is not a SentencePiece model");
  for (int id = 0; id < processor->GetPieceSize(); ++id)
    pipeline.vocabulary.Add(processor->IdToPiece(id), id);
  for (const auto& [role, id] : {std::pair{"unk_token", processor->unk_id()},
                                 {"bos_token", processor->bos_id()},
                                 {"eos_token", processor->eos_id()},
                                 {"pad_token", processor->pad_id()}}) {
    if (id >= 0 && pipeline.config[role].is_null())
      pipeline.config.Set(role, processor->IdToPiece(id));
  }
  const std::string type =
      pipeline.config.String("tokenizer_class", file == "spiece.model" ? "T5" : "Llama");
  const bool t5 = type.starts_with("T5");
  Require(t5 || type.starts_with("Llama"), "a ", type, " needs a tokenizer.json");
  if (t5) AddSentinels(pipeline);

  const auto wrap = [&](int32_t sequence, int32_t type_id) {
    if (processor->bos_id() >= 0 && pipeline.config.Bool("add_bos_token", !t5))
      pipeline.pair.push_back({processor->bos_id(), type_id});
    pipeline.pair.push_back({sequence, type_id});
    if (processor->eos_id() >= 0 && pipeline.config.Bool("add_eos_token", t5))
      pipeline.pair.push_back({processor->eos_id(), type_id});
  };
  pipeline.pair.clear();
  wrap(Slot::kFirst, 0);
  pipeline.single = pipeline.pair;
  wrap(Slot::kSecond, t5 ? 0 : 1);

  pipeline.normalize = MakeNormalizer({});
  pipeline.encode = [processor](std::string_view text, After after, Ids& ids) {
    Encode(*processor, text, after, ids);
  };
  pipeline.decode = MakeDecoder(Json::Parse(
      R"({"type": "Sequence", "decoders": [{"type": "Metaspace", "replacement": "▁"}, {"type": "ByteFallback"}]})"));
}

}  // namespace lockstep::tokenizer
