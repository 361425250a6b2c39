#include "trainer/tasks/scoring/text_overlap.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "data/unicode.h"
#include "trainer/tasks/scoring/class_metrics.h"

namespace lockstep::trainer::metrics {
namespace {

using Words = std::vector<std::string>;

constexpr int kBleuOrder = 4;

// The runs of characters for which `is_inside` holds.
Words RunsOf(std::string_view text, bool (*is_inside)(char32_t)) {
  Words words(1);
  ForEachCharacter(text, [&](char32_t c, std::string_view bytes) {
    if (is_inside(c)) words.back() += bytes;
    if (!is_inside(c) && !words.back().empty()) words.emplace_back();
  });
  if (words.back().empty()) words.pop_back();
  return words;
}

Words RougeWords(const std::string& text) {
  // Python keeps the dot of that capital as a mark, which ends the word.
  return RunsOf(Lowercase(absl::StrReplaceAll(text, {{"İ", "i "}})),
                [](char32_t c) { return c < 0x80 && absl::ascii_isalnum(c); });
}

// Puts spaces around one character of each pair that `matches`. Pairs do not overlap.
std::string SetApart(const std::string& text, bool (*matches)(char, char), bool the_first) {
  std::string spaced;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at + 1 == text.size() || !matches(text[at], text[at + 1])) {
      spaced += text[at];
      continue;
    }
    const char first = text[at++];
    spaced +=
        the_first ? std::string{' ', first, ' ', text[at]} : std::string{first, ' ', text[at], ' '};
  }
  return spaced;
}

// The tokenizer "13a". Points and commas stay inside a number, and hyphens inside a word.
Words BleuWords(const std::string& given) {
  std::string text(StripWhitespace(given, false, true));
  for (const auto& [from, to] : {std::pair{"<skipped>", ""},
                                 {"-\n", ""},
                                 {"&quot;", "\""},
                                 {"&amp;", "&"},
                                 {"&lt;", "<"},
                                 {"&gt;", ">"}})
    absl::StrReplaceAll({{from, to}}, &text);
  std::string spaced = " ";
  for (const char c : text + " ") {
    const bool is_sign =
        absl::ascii_ispunct(c) && std::string_view("',-.").find(c) == std::string_view::npos;
    spaced += is_sign ? std::string{' ', c, ' '} : std::string{c};
  }
  spaced = SetApart(
      spaced, [](char a, char b) { return !absl::ascii_isdigit(a) && (b == '.' || b == ','); },
      false);
  spaced = SetApart(
      spaced, [](char a, char b) { return (a == '.' || a == ',') && !absl::ascii_isdigit(b); },
      true);
  spaced =
      SetApart(spaced, [](char a, char b) { return absl::ascii_isdigit(a) && b == '-'; }, false);
  return RunsOf(spaced, [](char32_t c) { return !IsWhitespace(c) && (c < 0x1c || c > 0x1f); });
}

ClassTotals SharedNgrams(const Words& generated, const Words& reference, int n) {
  std::map<Words, int64_t> unmatched;
  ClassTotals totals;
  for (auto first = reference.begin(); reference.end() - first >= n; ++first, ++totals.gold)
    ++unmatched[{first, first + n}];
  for (auto first = generated.begin(); generated.end() - first >= n; ++first, ++totals.predicted)
    totals.right += unmatched[{first, first + n}]-- > 0;
  return totals;
}

ClassTotals LongestCommonSubsequence(const Words& generated, const Words& reference) {
  std::vector<double> lengths(reference.size() + 1);
  for (const std::string& word : generated) {
    double diagonal = 0;
    for (size_t j = 1; j < lengths.size(); ++j) {
      const double best =
          word == reference[j - 1] ? diagonal + 1 : std::max(lengths[j], lengths[j - 1]);
      diagonal = std::exchange(lengths[j], best);
    }
  }
  return {"", lengths.back(), static_cast<double>(generated.size()),
          static_cast<double>(reference.size())};
}

double Bleu(const Tally& tally) {
  if (Total(tally, "bleu/right/1") == 0) return 0;
  double logarithms = 0;
  double stand_in = 1;  // For an order that has no match. It halves each time.
  for (int n = 1; n <= kBleuOrder; ++n) {
    const double right = Total(tally, absl::StrCat("bleu/right/", n));
    const double all = Total(tally, absl::StrCat("bleu/all/", n));
    if (all == 0) return 0;
    logarithms += std::log((right > 0 ? right : stand_in /= 2) / all);
  }
  const double brevity =
      std::min(0.0, 1 - Total(tally, "bleu/reference") / Total(tally, "bleu/all/1"));
  return 100 * std::exp(brevity + logarithms / kBleuOrder);
}

}  // namespace

void AddOverlap(const std::string& generated, const std::string& reference, Tally& tally) {
  Words own = RougeWords(generated);
  Words gold = RougeWords(reference);
  tally["rouge1"].push_back(SharedNgrams(own, gold, 1).F1());
  tally["rouge2"].push_back(SharedNgrams(own, gold, 2).F1());
  tally["rougeL"].push_back(LongestCommonSubsequence(own, gold).F1());
  own = BleuWords(generated);
  gold = BleuWords(reference);
  tally["bleu/reference"].push_back(static_cast<double>(gold.size()));
  for (int n = 1; n <= kBleuOrder; ++n) {
    const ClassTotals shared = SharedNgrams(own, gold, n);
    tally[absl::StrCat("bleu/right/", n)].push_back(shared.right);
    tally[absl::StrCat("bleu/all/", n)].push_back(shared.predicted);
  }
}

void SetOverlapMetrics(const Tally& tally, Json& out) {
  for (const std::string name : {"rouge1", "rouge2", "rougeL"})
    out.Set("eval_" + name, Total(tally, name) / static_cast<double>(tally.at(name).size()));
  out.Set("eval_bleu", Bleu(tally));
}

}  // namespace lockstep::trainer::metrics
