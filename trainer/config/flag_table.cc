#include "trainer/config/flag_table.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace lockstep::trainer {
namespace {

std::vector<Flag> MakeFlagTable() {
  using enum Flag::Effect;
  using enum Flag::Trait;
  constexpr int kScoring = kTrain | kEval;
  constexpr int kWithLabels = kScoring | kTokenize;
  constexpr int kWithData = kWithLabels | kPredict;
  constexpr int kOnRanks = kScoring | kPredict | kGenerate;
  constexpr int kWriting = kGenerate | kChat | kPredict;
  constexpr std::string_view kWriters = "causal_lm seq2seq";
  constexpr int kAll = kRunning | kInference;

  std::vector<Flag> flags;
  std::string_view heading;
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GROUP(Type, member) if (static constexpr auto kGroup = &Options::member; true)
#define HEADING(text) heading = text
#define FLAG(Type, id, value, taken_by, its_effect, text, ...)                       \
  flags.push_back({.name = absl::StripSuffix(#id, "_"),                              \
                   .heading = heading,                                               \
                   .field = [](Options& o) { return Flag::Field(&(o.*kGroup).id); }, \
                   .commands = taken_by,                                             \
                   .effect = its_effect,                                             \
                   .help = text,                                                     \
                   __VA_ARGS__})
#define DERIVED(Type, id, value) static_assert(true)
// NOLINTEND(bugprone-macro-parentheses)
#include "trainer/config/flag_table.inc"  // NOLINT(readability-duplicate-include)
#undef GROUP
#undef HEADING
#undef FLAG
#undef DERIVED
  return flags;
}

}  // namespace

Flag::Value Flag::ValueIn(const Options& options) const {
  return std::visit([](const auto* value) { return Value(*value); },
                    field(const_cast<Options&>(options)));  // It is only read.
}

Flag::Value Flag::Default() const {
  static const auto* const defaults = new Options();
  return ValueIn(*defaults);
}

const std::vector<Flag>& AllFlags() {
  static const auto* const flags = new std::vector(MakeFlagTable());
  return *flags;
}

const Flag* FindFlag(std::string_view name) {
  for (const Flag& flag : AllFlags()) {
    if (flag.name == name || std::ranges::count(WordsIn(flag.aliases), name) != 0) return &flag;
  }
  return nullptr;
}

std::vector<std::string_view> WordsIn(std::string_view list) {
  return absl::StrSplit(list, ' ', absl::SkipEmpty());
}

}  // namespace lockstep::trainer
