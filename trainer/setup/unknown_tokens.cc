#include "trainer/setup/unknown_tokens.h"

#include "absl/strings/str_format.h"
#include "io/progress.h"

namespace lockstep::trainer {
namespace {

// Ordinary text in the model's language has a few too, from rare symbols.
constexpr double kLargeShare = 0.02;

}  // namespace

std::optional<int32_t> UnknownId(const Tokenizer& tokenizer) {
  // GPT-2 gives the role to its end token, and never needs it.
  if (const std::optional<int32_t> id = tokenizer.SpecialId("unk_token"))
    return id == tokenizer.SpecialId("eos_token") ? std::nullopt : id;
  // Older folders of BERT and T5 leave the name to the tokenizer's class.
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.Token(id) == "[UNK]" || tokenizer.Token(id) == "<unk>") return id;
  }
  return std::nullopt;
}

UnknownTokens::UnknownTokens(const std::optional<Tokenizer>& tokenizer)
    : tokenizer_(tokenizer), id_(tokenizer ? UnknownId(*tokenizer) : std::nullopt) {}

void UnknownTokens::Add(std::span<const int32_t> ids, Count& count) const {
  if (!id_) return;
  for (const int32_t id : ids) {
    count.unknown += id == *id_;
    count.all += id == *id_ || (id >= 0 && !tokenizer_->IsSpecial(id));
  }
}

Json UnknownTokens::Counts() const {
  if (!id_) return {};
  const auto to_json = [](const Count& count) {
    return Json::Object{{"unknown", count.unknown}, {"all", count.all}};
  };
  return Json::Object{{"token", tokenizer_->Token(*id_)},
                      {"inputs", to_json(inputs_)},
                      {"targets", to_json(targets_)}};
}

void ReportUnknownTokens(const std::string& source, const Json& counts) {
  const auto report = [&](const char* key, double least, const char* tokens, const char* effect) {
    const int64_t unknown = counts[key].Int("unknown", 0);
    const int64_t all = counts[key].Int("all", 0);
    if (unknown == 0) return;
    const double share = static_cast<double>(unknown) / static_cast<double>(all);
    if (share < least) return;
    Note(absl::StrFormat(
        "Warning: %.*f%% of the %s of %s (%d of %d) are the unknown token %s, so the model %s; "
        "choose a model whose tokenizer covers this text",
        share < 0.01 ? 2 : 0, 100 * share, tokens, source, unknown, all, counts.String("token", ""),
        effect));
  };
  report("inputs", kLargeShare, "tokens", "cannot read those parts");
  // Even one makes its row's target impossible.
  report("targets", 0, "target tokens", "can never write those parts");
}

}  // namespace lockstep::trainer
