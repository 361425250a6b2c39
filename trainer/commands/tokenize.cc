#include "trainer/commands/tokenize.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "core/text.h"
#include "io/progress.h"
#include "ops/ops.h"
#include "trainer/commands/terminal.h"
#include "trainer/config/flags.h"
#include "trainer/loop/example_keys.h"
#include "trainer/setup/families.h"
#include "trainer/setup/setup.h"
#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {
namespace {

// Green, and underlined so that spaces show too.
constexpr std::string_view kMarkOn = "\x1b[4;32m";
constexpr std::string_view kMarkOff = "\x1b[0m";

Ids IdsIn(const Json& list) {
  Ids ids;
  for (const Json& id : list.AsArray()) ids.push_back(static_cast<int32_t>(id.AsInt()));
  return ids;
}

// With its special tokens. Tokens are decoded in runs, since one may end inside a character.
std::string MarkedText(const Tokenizer& tokenizer, const Ids& ids, const Ids& labels) {
  const auto counts = [&](size_t at) { return at < labels.size() && labels[at] != kIgnoreLabel; };
  const auto is_marker = [&](size_t at) {
    return tokenizer.IsSpecial(ids[at]) || tokenizer.Token(ids[at]).empty();
  };
  std::string text;
  for (size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
    std::string run;
    for (; end < ids.size() && counts(end) == counts(begin) && is_marker(end) == is_marker(begin);
         ++end) {
      if (!is_marker(end)) continue;
      const std::string_view token = tokenizer.Token(ids[end]);
      run += token.empty() ? absl::StrCat("<", ids[end], ">") : token;
    }
    if (!is_marker(begin))
      run = tokenizer.DecodeAfter({ids.data(), begin}, {ids.data() + begin, end - begin});
    text += counts(begin) ? absl::StrCat(kMarkOn, Printable(run), kMarkOff) : Printable(run);
  }
  return text;
}

// Each list of ids on a line, and then any single values.
std::string ForReading(const Setup& setup, const Json& shown) {
  const Tokenizer& tokenizer = *setup.context().tokenizer;
  const models::Head head = setup.task().head();
  std::string text;
  for (const auto& [name, value] : shown.AsObject()) {
    if (!value.Is<Json::Array>())
      absl::StrAppend(&text, name, ": ", Printable(value.ToString()), "\n");
    std::string_view prefix = name;
    if (!absl::ConsumeSuffix(&prefix, "input_ids")) continue;
    const Json& given = shown[absl::StrCat(prefix, "labels")];
    Ids labels = given.Is<Json::Array>() ? IdsIn(given) : Ids();
    // Nothing predicts the first token.
    if (head == models::Head::kCausalLm && !labels.empty()) labels[0] = kIgnoreLabel;
    if (head != models::Head::kSeq2Seq) {
      absl::StrAppend(&text, MarkedText(tokenizer, IdsIn(value), labels), "\n");
      continue;
    }
    std::erase(labels, kIgnoreLabel);
    absl::StrAppend(&text, MarkedText(tokenizer, IdsIn(value), {}), "\n",
                    MarkedText(tokenizer, labels, labels), "\n");
  }
  return text;
}

}  // namespace

void Tokenize(Options options, std::ostream& out) {
  AdoptSpec(options);
  SettleFlags(options);
  // From here on it is a run of `train` that stops before the weights.
  options.command = kTrain;
  options.is_dry_run = true;
  Setup setup(std::move(options));
  const Options& o = setup.options();
  const bool for_reading =
      IsTerminal(out) && setup.context().tokenizer && setup.task().head() != models::Head::kOwn;
  const auto print = [&](const Dataset& data, bool trains) {
    for (int64_t i = 0; i < data.size() && out.good(); ++i) {
      Json shown =
          setup.task().Show(data[i], trains ? TrainingKey(o.loop.seed, 0, i) : EvaluationKey(i));
      if (!trains) shown.Set("split", "validation");
      out << (for_reading ? ForReading(setup, shown) : Printable(shown.ToString())) << '\n';
    }
  };
  if (!o.data.train_file.empty()) print(setup.PrepareTraining(), true);
  for (const Dataset& data : setup.PrepareValidation()) print(data, false);
  if (for_reading) Note("Underlined tokens count in the loss. For the ids, pipe or redirect this");
}

}  // namespace lockstep::trainer
