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

}  // namespace

std::vector<bool> Tokenizer::EncodeAndMark(std::string_view text, std::span<const TextSpan> spans,
                                           Ids& ids) const {
  Require(FindInvalidUtf8(text) == std::string_view::npos, "the text is not UTF-8");
  const Pipeline& p = *pipeline_;
  ids.clear();
  std::vector<bool> marks;
  // Drops the spans that end before `part`, and gives its offset.
  const auto reach = [&](std::string_view part) {
    const size_t begin = part.data() - text.data();
    while (!spans.empty() && spans.front().end <= begin) spans = spans.subspan(1);
    return begin;
  };
  const auto mark_between = [&](std::string_view part, tokenizer::After after) {
    const size_t begin = reach(part);
    Ruler ruler(*this, p, part, after);
    const auto place = [&](size_t offset) {
      return ruler.PlaceOf(std::max(offset, begin) - begin);
    };
    size_t next = ids.size();
    p.EncodePart(part, after, ids);
    marks.resize(ids.size());
    int64_t start = 0;  // Of the token `next`.
    for (const TextSpan& span : spans) {
      const int64_t from = place(span.begin);
      if (from == INT64_MAX) break;
      for (const int64_t to = place(span.end); next < ids.size() && start < to; ++next) {
        start += ruler.WidthOf(ids[next]);
        marks[next] = start > from;
      }
    }
  };
  p.raw_tokens.Split(text, tokenizer::After::kNothing, ids, mark_between,
                     [&](std::string_view token) {
                       const size_t end = reach(token) + token.size();
                       marks.push_back(!spans.empty() && spans.front().begin < end);
                     });
  return marks;
}

}  // namespace lockstep
