#include "trainer/tasks/answers/preference_rows.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "data/unicode.h"
#include "ops/ops.h"
#include "trainer/tasks/answers/completions.h"
#include "trainer/tasks/answers/conversations.h"

namespace lockstep::trainer {
namespace {

// All three are strings, or all are lists of messages.
struct Preference {
  Json prompt;
  std::array<Json, 2> answers;
};

// How many first items two lists share. Each keeps at least its last.
template <typename List>
int64_t SharedLength(const List& a, const List& b) {
  const int64_t shared = std::ranges::mismatch(a, b).in1 - a.begin();
  return std::max<int64_t>(0, std::min({shared, std::ssize(a) - 1, std::ssize(b) - 1}));
}

template <typename List>
Preference SplitAt(int64_t at, const List& chosen, const List& rejected) {
  Require(at > 0, "the row has no 'prompt', and 'chosen' and 'rejected' do not begin with one");
  return {List(chosen.begin(), chosen.begin() + at),
          {List(chosen.begin() + at, chosen.end()), List(rejected.begin() + at, rejected.end())}};
}

Preference SplitTexts(const Row& row, const std::string& chosen, const std::string& rejected) {
  // Two bare answers may share a first word, which would pass for their prompt.
  for (const char* other : {"question", "instruction", "input", "query", "conversations"}) {
    Require(row.Find(other).is_null(), "the row has no 'prompt'; if '", other,
            "' is the prompt, rename it, and otherwise remove it");
  }
  int64_t at = SharedLength(chosen, rejected);
  while (at > 0 && (chosen[at] & 0xc0) == 0x80) --at;  // Not within a character.
  // A word's token has the space before it.
  if (at > 0 && chosen[at - 1] == ' ' && chosen[at] != rejected[at]) --at;
  return SplitAt(at, chosen, rejected);
}

Preference ReadPreference(const TaskContext& context, const Row& row, DataFile& file) {
  const auto read = [&](std::string_view column) -> Json {
    Json field = TextOrMessages(row, column, /*may_be_quoted=*/file.delimiter() != 0);
    if (field.Is<std::string>()) return field;
    return WithContext(column, [&] { return ReadMessages(context, field); });
  };
  Preference given{.answers = {read("chosen"), read("rejected")}};
  if (!row.Find("prompt").is_null()) given.prompt = read("prompt");
  const auto& [chosen, rejected] = given.answers;
  Require(chosen.Is<std::string>() == rejected.Is<std::string>(),
          "'chosen' and 'rejected' must both be strings, or both lists of messages");

  if (chosen.Is<std::string>()) {
    if (given.prompt.is_null()) return SplitTexts(row, chosen.AsString(), rejected.AsString());
    if (given.prompt.Is<std::string>()) return given;
    for (Json& answer : given.answers)
      answer = Json::Array{Message("assistant", answer.AsString())};
    return given;
  }
  const Json::Array& turns = chosen.AsArray();
  Require(!turns.empty() && !rejected.AsArray().empty(), "an answer has no message");
  // Some data sets have whole conversations, and their prompt again beside them.
  const bool repeats_prompt =
      given.prompt.Is<Json::Array>()
          ? std::ranges::mismatch(given.prompt.AsArray(), turns).in1 == given.prompt.AsArray().end()
          : !IsAssistants(turns[0]);
  const auto is_prompt = [&](const Json& turn) {
    return turn["content"].Is<std::string>() &&
           absl::StrContains(turn["content"].AsString(), StripWhitespace(given.prompt.AsString()));
  };
  if (repeats_prompt && given.prompt.Is<std::string>() && std::ranges::none_of(turns, is_prompt))
    file.Report(row.line(),
                "the 'prompt' is not used, as the answers are conversations with another");
  if (given.prompt.is_null() || repeats_prompt)
    return SplitAt(SharedLength(turns, rejected.AsArray()), turns, rejected.AsArray());
  if (given.prompt.Is<std::string>())
    given.prompt = Json::Array{Message("user", given.prompt.AsString())};
  return given;
}

// Both answers count from the first token that is not the prompt's in either.
void CountFromOneToken(std::array<Example, 2>& sides) {
  const auto start = [](const Example& side) {
    return std::ranges::find_if(side.labels, [](int32_t label) { return label != kIgnoreLabel; }) -
           side.labels.begin();
  };
  const int64_t first = std::min(start(sides[0]), start(sides[1]));
  for (Example& side : sides)
    std::copy(side.ids.begin() + first, side.ids.end(), side.labels.begin() + first);
}

}  // namespace

Example JoinPair(Example chosen, const Example& rejected) {
  chosen.word_starts = {static_cast<int32_t>(chosen.ids.size())};
  chosen.ids.insert(chosen.ids.end(), rejected.ids.begin(), rejected.ids.end());
  chosen.labels.insert(chosen.labels.end(), rejected.labels.begin(), rejected.labels.end());
  return chosen;
}

std::array<Example, 2> SplitPair(const Example& pair) {
  if (pair.ids.empty()) return {};
  const int32_t at = pair.word_starts.at(0);
  return {Example{.ids = {pair.ids.begin(), pair.ids.begin() + at},
                  .labels = {pair.labels.begin(), pair.labels.begin() + at}},
          Example{.ids = {pair.ids.begin() + at, pair.ids.end()},
                  .labels = {pair.labels.begin() + at, pair.labels.end()}}};
}

int64_t ReadPreferences(const TaskContext& context, DataFile& file, const ExampleSink& add) {
  Require(!file.IsRunningText(), file.path(),
          " is plain text, and --task=dpo needs rows with 'chosen' and 'rejected'");
  int64_t truncated = 0;
  const std::vector<std::string> columns = {"chosen", "rejected"};
  file.ReadRows({.columns = columns, .alternatives = {columns}}, [&](const Row& row) {
    const Preference preference = ReadPreference(context, row, file);
    if (preference.answers[0] == preference.answers[1])
      file.Report(row.line(), "used, though the two answers are equal and teach nothing");
    RemarkOnUnused(context, row, {"prompt", "chosen", "rejected"}, file);
    RemarkOnPrompt(context, preference.prompt, row, file);
    std::array<Example, 2> sides;
    for (int side = 0; side < 2; ++side)
      sides[side] = EncodeCompletion(context, preference.prompt, preference.answers[side], row);
    CountFromOneToken(sides);
    const Truncation truncation =
        std::max(KeepStart(sides[0], context.max_length), KeepStart(sides[1], context.max_length));
    ReportTruncation(context, truncation, row, file);
    if (truncation == Truncation::kWholeAnswer) return;
    truncated += truncation != Truncation::kNone;
    add(JoinPair(sides[0], sides[1]));
  });
  return truncated;
}

}  // namespace lockstep::trainer
