#include "models/gguf/splitting.h"

#include <algorithm>
#include <optional>

#include "core/text.h"

namespace lockstep::gguf {
namespace {

// The patterns that cut a text into words, as tokenizer.json spells them.
constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDigit = R"(\p{N})";

struct BuiltIn {
  const char* name;
  std::string_view first_cut;  // Empty if nothing comes before ByteLevel.
  bool cuts_as_gpt2;           // ByteLevel's "use_regex".
  bool ignores_merges;         // Of a word that is a token.
};

constexpr BuiltIn kBuiltIns[] = {
    {"gpt-2", "", true, false},
    {"smollm", kDigit, true, false},
    {"llama-bpe", kLlama3Words, false, true},
    {"dbrx", kLlama3Words, false, false},
    {"qwen2", kQwenWords, false, false},
    {"tekken", kTekkenWords, false, true},
};

// The stages of a "normalizer" or a "pre_tokenizer". A Sequence lists them under `key`.
Json::Array StagesOf(const Json& stage, const char* key) {
  if (stage.is_null()) return {};
  if (stage.String("type", "") != "Sequence") return {stage};
  Json::Array stages;
  for (const Json& part : stage[key].AsArray())
    std::ranges::copy(StagesOf(part, key), std::back_inserter(stages));
  return stages;
}

bool HasType(const Json& stage, std::string_view type) { return stage.String("type", "") == type; }

void RefuseStages(const char* kind, const Json::Array& stages) {
  if (stages.empty()) return;
  Fail("llama.cpp has no ", kind, " like the tokenizer's ", Printable(Json(stages).ToString()),
       ", so it would give other ids");
}

// The pattern whose matches the stage makes words of their own. Unset for another kind of stage.
std::optional<std::string> CutOf(const Json& stage) {
  if (HasType(stage, "Digits") && stage.Bool("individual_digits", false))
    return std::string(kDigit);
  if (HasType(stage, "Split") && stage.String("behavior", "Isolated") == "Isolated" &&
      !stage.Bool("invert", false) && stage["pattern"].Has("Regex"))
    return stage["pattern"]["Regex"].AsString();
  return std::nullopt;
}

std::string ByteLevelName(const Json::Array& stages, bool ignores_merges) {
  const Json& last = stages.back();
  Require(!last.Bool("add_prefix_space", true),
          "llama.cpp has no \"add_prefix_space\" for byte-level BPE");
  const std::optional<std::string> cut = stages.size() == 1 ? "" : CutOf(stages[0]);
  bool cuts_alike = false;
  for (const BuiltIn& known : kBuiltIns) {
    if (stages.size() > 2 || cut != known.first_cut ||
        last.Bool("use_regex", true) != known.cuts_as_gpt2)
      continue;
    if (known.ignores_merges == ignores_merges) return known.name;
    cuts_alike = true;
  }
  if (!cuts_alike) RefuseStages("pre-tokenizer", stages);
  Fail("llama.cpp has this pre-tokenizer only with \"ignore_merges\": ",
       Json(!ignores_merges).ToString());
}

// Removes the first stage if `fits` holds for it.
template <typename Fits>
bool TakeStage(Json::Array& stages, std::string_view type, const Fits& fits) {
  if (stages.empty() || !HasType(stages[0], type) || !fits(stages[0])) return false;
  stages.erase(stages.begin());
  return true;
}

// Takes the stages that mark spaces.
Prefix TakePrefix(Json::Array& normalizers, Json::Array& pre_tokenizers) {
  const Json mark = kSpaceMark;
  const auto is_on_spaces = [](const Json& s) { return s["pattern"]["String"] == Json(" "); };
  Prefix prefix = Prefix::kNever;
  if (TakeStage(normalizers, "Prepend", [&](const Json& s) { return s["prepend"] == mark; }))
    prefix = Prefix::kAlways;
  if (TakeStage(normalizers, "Replace",
                [&](const Json& s) { return is_on_spaces(s) && s["content"] == mark; })) {
    // Gemma's cuts at spaces, of which none are left.
    TakeStage(pre_tokenizers, "Split",
              [&](const Json& s) { return is_on_spaces(s) && !s.Bool("invert", false); });
    return prefix;
  }
  RefuseStages("normalizer", normalizers);
  Require(!pre_tokenizers.empty(),
          "llama.cpp runs only BPE that is byte-level or marks spaces as SentencePiece does");
  const Json first = pre_tokenizers[0];
  if (prefix != Prefix::kNever || !HasType(first, "Metaspace") || first["replacement"] != mark ||
      first.Bool("split", true))
    RefuseStages("pre-tokenizer", pre_tokenizers);
  pre_tokenizers.erase(pre_tokenizers.begin());
  const std::string scheme =
      first.String("prepend_scheme", first.Bool("add_prefix_space", true) ? "always" : "never");
  if (scheme == "never") return Prefix::kNever;
  return scheme == "always" ? Prefix::kIfMissing : Prefix::kFirst;
}

}  // namespace

Splitting SplittingOf(const Json& description) {
  const Json& model = description["model"];
  const std::string type = model.String("type", model.Has("merges") ? "BPE" : "not BPE");
  Require(type == "BPE", "the tokenizer's model is ", Shortened(type),
          ", and only BPE is written to GGUF");
  Json::Array normalizers = StagesOf(description["normalizer"], "normalizers");
  Json::Array pre_tokenizers = StagesOf(description["pre_tokenizer"], "pretokenizers");
  const bool ignores_merges = model.Bool("ignore_merges", false);
  Splitting result{.composes = TakeStage(normalizers, "NFC", [](const Json&) { return true; })};
  if (!pre_tokenizers.empty() && HasType(pre_tokenizers.back(), "ByteLevel")) {
    result.name = ByteLevelName(pre_tokenizers, ignores_merges);
  } else {
    result.prefix = TakePrefix(normalizers, pre_tokenizers);
    RefuseStages("pre-tokenizer", pre_tokenizers);
    Require(!ignores_merges, "llama.cpp has \"ignore_merges\" only for byte-level BPE");
    Require(model.Bool("byte_fallback", false),
            "llama.cpp has no SentencePiece tokenizer without \"byte_fallback\"");
  }
  RefuseStages("normalizer", normalizers);
  return result;
}

}  // namespace lockstep::gguf
