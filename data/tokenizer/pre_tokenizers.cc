// Pre-tokenizers, which cut text into words. No token spans two words.
#include "absl/strings/str_replace.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/stages.h"

namespace lockstep::tokenizer {
namespace {

// What becomes of the text that a pattern matches.
enum class Behavior : uint8_t {
  kRemoved,
  kIsolated,
  kMergedWithPrevious,
  kMergedWithNext,
  kContiguous
};

Behavior BehaviorOf(const Json& json) {
  const Words names = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  const std::string name = json.String("behavior", "Isolated");
  const auto found = std::ranges::find(names, name);
  Require(found != names.end(), "the split behavior '", name, "' is not supported");
  return static_cast<Behavior>(found - names.begin());
}

PreTokenizer Split(const Pattern& pattern, Behavior behavior, bool invert = false) {
  return [=](const Words& words, After) {
    Words result;
    for (const std::string& word : words) {
      std::optional<bool> previous;
      pattern.Partition(word, [&](std::string_view part, bool is_match) {
        is_match = is_match != invert;
        const bool joins =
            (behavior == Behavior::kMergedWithPrevious && is_match && previous == false) ||
            (behavior == Behavior::kMergedWithNext && !is_match && previous == true) ||
            (behavior == Behavior::kContiguous && previous == is_match);
        if (joins) {
          result.back() += part;
        } else if (!is_match || behavior != Behavior::kRemoved) {
          result.emplace_back(part);
        }
        previous = is_match;
      });
    }
    return result;
  };
}

PreTokenizer Sequence(const std::vector<PreTokenizer>& stages) {
  return [stages](Words words, After after) {
    for (const PreTokenizer& stage : stages) words = stage(words, after);
    return words;
  };
}

// Puts `prefix` before the words that lack it: all of them, or the first of a text.
PreTokenizer Prefix(const std::string& prefix, bool all) {
  return [=](Words words, After after) {
    for (std::string& word : words) {
      const bool first = &word == words.data();
      const bool wanted =
          all ? !first || after != After::kMoreText : first && after == After::kNothing;
      if (wanted && !word.starts_with(prefix)) word.insert(0, prefix);
    }
    return words;
  };
}

PreTokenizer Rewrite(const std::function<std::string(std::string_view)>& rewrite) {
  return [rewrite](Words words, After) {
    for (std::string& word : words) word = rewrite(word);
    return words;
  };
}

PreTokenizer ByteLevel(const Json& json) {
  // GPT-2's: contractions, then runs of letters, digits or other signs after an optional space.
  constexpr std::string_view kWords =
      R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  std::vector<PreTokenizer> stages;
  if (json.Bool("add_prefix_space", true)) stages.push_back(Prefix(" ", true));
  if (json.Bool("use_regex", true)) stages.push_back(Split(Pattern(kWords), Behavior::kIsolated));
  stages.push_back(Rewrite(BytesToAlphabet));
  return Sequence(stages);
}

PreTokenizer Metaspace(const Json& json) {
  const std::string space = json["replacement"].AsString();
  std::vector<PreTokenizer> stages = {Rewrite(
      [space](std::string_view word) { return absl::StrReplaceAll(word, {{" ", space}}); })};
  if (PrependScheme(json) != "never")
    stages.push_back(Prefix(space, PrependScheme(json) == "always"));
  if (json.Bool("split", true))
    stages.push_back(Split(Pattern(space, true), Behavior::kMergedWithNext));
  return Sequence(stages);
}

}  // namespace

std::string PrependScheme(const Json& json) {
  return json.String("prepend_scheme", json.Bool("add_prefix_space", true) ? "always" : "never");
}

PreTokenizer MakePreTokenizer(const Json& json) {
  constexpr std::string_view kPunctuation = R"([!-/:-@\[-`{-~\p{P}])";
  if (json.is_null()) return Sequence({});
  const std::string type = json.String("type", "");
  if (type == "Sequence") {
    std::vector<PreTokenizer> stages;
    bool cut = false;
    for (const Json& part : json["pretokenizers"].AsArray()) {
      const PreTokenizer stage = MakePreTokenizer(part);
      // Once white space has cut it, a later part of a text starts with a word like any other.
      stages.push_back(!cut ? stage : [stage](const Words& words, After after) {
        return stage(words, std::min(after, After::kAddedToken));
      });
      cut |= part.String("type", "").starts_with("Whitespace");
    }
    return Sequence(stages);
  }
  if (type == "ByteLevel") return ByteLevel(json);
  if (type == "Metaspace") return Metaspace(json);
  if (type == "Split")
    return Split(Pattern::FromJson(json["pattern"]), BehaviorOf(json), json.Bool("invert", false));
  if (type == "Punctuation") return Split(Pattern(kPunctuation), BehaviorOf(json));
  if (type == "WhitespaceSplit") return Split(Pattern(R"(\s+)"), Behavior::kRemoved);
  if (type == "Whitespace") return Split(Pattern(R"(\w+|[^\w\s]+)"), Behavior::kRemoved, true);
  if (type == "Digits") {
    return Split(Pattern(json.Bool("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"),
                 Behavior::kIsolated);
  }
  if (type == "BertPreTokenizer") {
    return Sequence({Split(Pattern(R"(\s+)"), Behavior::kRemoved),
                     Split(Pattern(kPunctuation), Behavior::kIsolated)});
  }
  Fail("the pre-tokenizer '", type, "' is not supported");
}

}  // namespace lockstep::tokenizer
