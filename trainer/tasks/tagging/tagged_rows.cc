#include "trainer/tasks/tagging/tagged_rows.h"

#include <algorithm>

#include "core/text.h"
#include "data/files/list_cell.h"
#include "ops/ops.h"
#include "trainer/tasks/encoder_inputs.h"
#include "trainer/tasks/labels/label_column.h"
#include "trainer/tasks/tagging/words.h"

namespace lockstep::trainer {
namespace {

using Strings = std::vector<std::string>;

constexpr std::string_view kNoTag = "-100";

// Unset if the column holds no list.
std::optional<Strings> WordsOf(const Row& row, const std::string& column) {
  const std::optional<Json::Array> items = ListIn(row.Get(column));
  if (!items) return std::nullopt;
  Strings words;
  for (const Json& item : *items)
    words.push_back(item.is_number() ? item.ToString()
                                     : WithContext(column, [&] { return item.AsString(); }));
  return words;
}

void ForEachTagged(const DataFlags& flags, DataFile& file,
                   const std::function<void(const Row&, const Strings& tags)>& visit) {
  const Strings names = TagNames(flags);
  RowFormat format = SentenceFormat(flags, Split::kTraining);
  format.lists_words = true;
  file.ReadRows(format, [&](const Row& row) {
    const std::string column = IsTokenized(row) ? "labels" : flags.label_column;
    const std::optional<Json::Array> items = ListIn(row.Get(column));
    if (!items)
      Fail("'", column, "' must be a list with a tag for each word; check --label_column");
    Strings tags;
    for (const Json& item : *items) {
      std::string& tag = tags.emplace_back(ListedLabel(item));
      const std::optional<double> number = NumberOfLabel(tag, flags.reading);
      if (names.empty() || !number || tag == kNoTag) continue;
      Require(*number >= 0 && *number < static_cast<double>(names.size()),
              "--tag_names has no name for the tag ", tag);
      tag = names[static_cast<size_t>(*number)];
    }
    visit(row, tags);
  });
}

Example Tagged(const TaskContext& context, const Sentence& sentence, const Ids& tags,
               int64_t& truncated) {
  const auto [before, after] = MarkersOf(context);
  const int64_t room = context.max_length - std::ssize(before) - std::ssize(after);
  Require(room > 0, "--max_seq_length leaves no room beside the special tokens");
  Ids ids = sentence.ids;
  truncated += std::ssize(ids) > room;
  ids.resize(std::min(room, std::ssize(ids)));
  Example example{.ids = context.RequireTokenizer().Assemble(ids, {}).ids};
  context.CheckIds(example.ids);
  example.labels.assign(example.ids.size(), kIgnoreLabel);
  for (size_t i = 0; i < tags.size(); ++i) {
    const int64_t token = sentence.words[i].token;
    if (token >= 0 && token < room) example.labels[before.size() + token] = tags[i];
  }
  return example;
}

}  // namespace

Labels TagsOf(const TaskContext& context) {
  return Labels::Classes(context, [&](DataFile& file, const auto& add) {
    ForEachTagged(context.flags, file, [&](const Row& row, const Strings& tags) {
      for (const std::string& tag : tags) {
        if (tag != kNoTag) add(row, tag);
      }
    });
  });
}

int64_t ReadTaggedRows(const TaskContext& context, const Labels& tags, DataFile& file,
                       const ExampleSink& add) {
  const DataFlags& flags = context.flags;
  int64_t truncated = 0;
  ForEachTagged(flags, file, [&](const Row& row, const Strings& written) {
    Ids ids;
    for (const std::string& tag : written) {
      ids.push_back(tag == kNoTag ? int32_t{kIgnoreLabel} : tags.IdOfListed(tag));
      if (ids.back() >= 0 && NumberOfLabel(tag, flags.reading) &&
          !NumberOfLabel(tags.names()[ids.back()], flags.reading))
        file.Remark(
            "numbers are read as the ids of the model's tags; if they are another data set's, give "
            "--tag_names");
    }
    if (IsTokenized(row)) {
      Json fields = row.fields();
      fields.Set("labels", Json::Array(ids.begin(), ids.end()));
      Example example = ReadTokenizedRow(context, Row(fields, row.line()), true).value();
      truncated += Truncate(context, example, true);
      return add(example);
    }
    const std::optional<Strings> words = WordsOf(row, flags.text_column);
    if (!words) Fail("'", flags.text_column, "' must be a list of words; check --text_column");
    Require(words->size() == ids.size(), "the row has ", words->size(), " words and ", ids.size(),
            " tags");
    const Sentence sentence = Sentence::FromWords(context.RequireTokenizer(), *words);
    if (sentence.ids.empty()) return;
    if (std::ranges::count(sentence.words, -1, &Sentence::Word::token) != 0)
      file.Report(row.line(), "used without a word that gives no token");
    add(Tagged(context, sentence, ids, truncated));
  });
  return truncated;
}

void ReadSentences(const TaskContext& context, DataFile& file, const ExampleSink& add) {
  const std::string& column = context.flags.text_column;
  file.ReadRows({.columns = {column}, .lists_words = true}, [&](const Row& row) {
    // A line of text may look like a list.
    const auto words = IsTextFile(file.path()) ? std::nullopt : WordsOf(row, column);
    const Tokenizer& tokenizer = context.RequireTokenizer();
    const Sentence sentence = words ? Sentence::FromWords(tokenizer, *words)
                                    : Sentence::FromText(tokenizer, row.Text(column));
    if (sentence.ids.empty()) throw EmptyText();
    context.CheckIds(sentence.ids);
    add(sentence.ToExample());
  });
}

}  // namespace lockstep::trainer
