// Tells which tokens come from given spans of a text.
//
// The stages keep no offsets, which would slow all other tokenizing. An added token's place is
// known. Between two of them, the tokens' own texts join to the same string wherever it is cut into
// tokens. So a place in the text is where, in that string, the tokens of the text before it end.
#include <algorithm>

#include "data/tokenizer/pipeline.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

// Measures that string for one part of a text, from its start onwards.
class Ruler {
 public:
  Ruler(const Tokenizer& tokenizer, const Tokenizer::Pipeline& pipeline, std::string_view part,
        tokenizer::After after)
      : tokenizer_(tokenizer), pipeline_(pipeline), part_(part), after_(after) {}

  int64_t WidthOf(int32_t id) const {
    const std::string_view token = tokenizer_.Token(id);
    if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>')) return 1;
    const std::string prefix = pipeline_.subword_prefix.value_or("");
    return std::ssize(token) - (token.starts_with(prefix) ? std::ssize(prefix) : 0);
  }

  // The place of the part's byte `offset`, which is not before the last one asked for.
  int64_t PlaceOf(size_t offset) {
    if (offset >= part_.size()) return INT64_MAX;
    if (offset <= offset_) return place_;
    // Both measures start a little early, so what the stages do at a text's start cancels out.
    constexpr size_t kLead = 64;
    size_t from = offset_ - std::min(offset_, kLead);
    while ((part_[from] & 0xc0) == 0x80) --from;
    place_ += Measure(from, offset) - Measure(from, offset_);
    offset_ = offset;
    return place_;
  }

 private:
  int64_t Measure(size_t from, size_t to) const {
    Tokenizer::Ids ids;
    if (to > from) pipeline_.EncodePart(part_.substr(from, to - from), after_, ids);
    int64_t width = 0;
    for (const int32_t id : ids) width += WidthOf(id);
    return width;
  }

  const Tokenizer& tokenizer_;
  const Tokenizer::Pipeline& pipeline_;
  std::string_view part_;
  tokenizer::After after_;
  size_t offset_ = 0;
  int64_t place_ = 0;
};

// The tokens from `begin` up to `end`.
struct TokenRun {
  size_t begin = 0;
  size_t end = 0;
};

// For each span, the tokens that overlap it.
std::vector<TokenRun> Overlaps(const Tokenizer& tokenizer, const Tokenizer::Pipeline& pipeline,
                               std::string_view text, std::span<const TextSpan> spans,
                               Tokenizer::Ids& ids) {
  Require(FindInvalidUtf8(text) == std::string_view::npos, "the text is not UTF-8");
  ids.clear();
  std::vector<TokenRun> runs(spans.size());
  const auto extend = [&](size_t span, size_t token) {
    runs[span] = {runs[span].end == 0 ? token : runs[span].begin, token + 1};
  };
  size_t open = 0;  // The first span that has not ended.
  // Drops the spans that end before `part`, and gives its offset.
  const auto reach = [&](std::string_view part) {
    const size_t begin = part.data() - text.data();
    while (open < spans.size() && spans[open].end <= begin) ++open;
    return begin;
  };
  const auto locate_between = [&](std::string_view part, tokenizer::After after) {
    const size_t begin = reach(part);
    Ruler ruler(tokenizer, pipeline, part, after);
    const auto place = [&](size_t offset) {
      return ruler.PlaceOf(std::max(offset, begin) - begin);
    };
    size_t next = ids.size();
    pipeline.EncodePart(part, after, ids);
    int64_t start = 0;  // Of the token `next`.
    for (size_t span = open; span < spans.size(); ++span) {
      const int64_t from = place(spans[span].begin);
      if (from == INT64_MAX) break;
      const int64_t to = place(spans[span].end);
      if (start > from && to > from) extend(span, next - 1);  // It began before this span.
      for (; next < ids.size() && start < to; ++next) {
        start += ruler.WidthOf(ids[next]);
        if (start > from) extend(span, next);
      }
    }
  };
  const auto locate_added = [&](std::string_view token) {
    const size_t end = reach(token) + token.size();
    for (size_t span = open; span < spans.size() && spans[span].begin < end; ++span)
      extend(span, ids.size() - 1);
  };
  pipeline.raw_tokens.Split(text, tokenizer::After::kNothing, ids, locate_between, locate_added);
  return runs;
}

}  // namespace

std::vector<bool> Tokenizer::EncodeAndMark(std::string_view text, std::span<const TextSpan> spans,
                                           Ids& ids) const {
  const std::vector<TokenRun> runs = Overlaps(*this, *pipeline_, text, spans, ids);
  std::vector<bool> marks(ids.size());
  for (const TokenRun& run : runs) {
    for (size_t token = run.begin; token < run.end; ++token) marks[token] = true;
  }
  return marks;
}

std::vector<int64_t> Tokenizer::EncodeAndLocate(std::string_view text,
                                                std::span<const TextSpan> spans, Ids& ids) const {
  std::vector<int64_t> firsts;
  for (const TokenRun& run : Overlaps(*this, *pipeline_, text, spans, ids))
    firsts.push_back(run.end == 0 ? -1 : static_cast<int64_t>(run.begin));
  return firsts;
}

}  // namespace lockstep
