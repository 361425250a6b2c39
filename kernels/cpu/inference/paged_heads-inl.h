// The keys and values in a cache's pages, and the parts of attention over them. Included once for
// each target.
//
// A head's part of a page is strips of 32 columns, each of which lies in one piece: first those of
// the keys, [words of a key, 32 tokens], and then those of the values, [words of 64 tokens, 32].
#if defined(LOCKSTEP_PAGED_HEADS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_PAGED_HEADS_INL_H_
#undef LOCKSTEP_PAGED_HEADS_INL_H_
#else
#define LOCKSTEP_PAGED_HEADS_INL_H_
#endif

#include "kernels/cpu/inference/cached_attention.h"
#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/products/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

inline constexpr int64_t kStrip = 32;

// The f32 unit's bits, for the few rows of one new token. That work is bound by memory, so each
// line of the strip that it reads requests a line from `next` on, if that is set.
template <int kRows>
HWY_FLATTEN void StreamStrip(const Product& p, int64_t first, const float* next) {
  constexpr int kVectors = kStrip / kLanes;
  const auto each = [](const auto& body) HWY_ATTR {
    Unrolled<kRows * kVectors>([&](int at) HWY_ATTR { body(at / kVectors, at % kVectors); });
  };
  const float* const a = p.a.data + first * p.a.row;
  float* const c = p.c + first * p.c_row;
  V sums[kRows][kVectors];
  each([&](int i, int j) HWY_ATTR {
    sums[i][j] = p.resumes ? hn::LoadU(kD, c + i * p.c_row + j * kLanes) : hn::Zero(kD);
  });
  const float* b = p.b.data;
  const std::ptrdiff_t ahead = next != nullptr ? next - b : 0;
  for (int64_t k = 0, row = p.a.row, depth = p.depth; k < depth; ++k, b += kStrip) {
    __builtin_prefetch(b + ahead, 0, 2);
    __builtin_prefetch(b + ahead + kStrip / 2, 0, 2);
    each([&](int i, int j) HWY_ATTR {
      sums[i][j] = hn::MulAdd(Splat(a[i * row + k]), hn::LoadU(kD, b + j * kLanes), sums[i][j]);
    });
  }
  each([&](int i, int j) HWY_ATTR { hn::StoreU(sums[i][j], kD, c + i * p.c_row + j * kLanes); });
}

// Some consecutive queries or fresh keys of one row, for one key head.
struct Stretch {
  int64_t row;
  int64_t head;
  int64_t token;     // The first, among those of all rows.
  int64_t position;  // The first one's place in its row.
  int64_t count;
};

// A stretch of queries at work. A line is one query head of one token, and column j of the scores
// is the key `begin` + j.
struct QueryBlock : Stretch {
  int64_t lines;
  int64_t begin;
  int64_t keys;    // From `begin` on.
  int64_t span;    // The padded length of a line of scores.
  int64_t floats;  // Of memory, which Begin divides among the rest.

  float *queries, *result;  // [lines, row]
  float* scores;            // [lines, span]
  float* rounded;           // Those as probabilities in bf16.
  float* factors;           // The probabilities as the unit reads them.
};

class PagedHeads {
 public:
  explicit PagedHeads(const CachedAttentionInputs& in)
      : in_(in),
        unit_(CurrentUnits().For(in.query.dtype)),
        heads_(in.query.extents[2]),
        key_heads_(in.cache.extents[2]),
        group_(heads_ / key_heads_),
        width_(in.query.columns()),
        row_(RoundUp(width_, kStrip)) {}

  // Enough queries to fill whole tiles of the unit with the heads of their group.
  int64_t QueriesAtOnce() const { return std::max<int64_t>(1, (in_bf16() ? 32 : 24) / group_); }
  int64_t value_strips() const { return row_ / kStrip; }

  // The stretch lies within one page.
  void Store(const Stretch& s) const {
    const auto [line] = Workspace(row_);
    for (int64_t i = 0, position = s.position; i < s.count; ++i, ++position) {
      const int64_t from = ((s.token + i) * key_heads_ + s.head) * width_;
      float* const keys = KeysAt(s, position);
      // Whole strips and runs are read, so what lies after a row's end must be finite.
      if (position % kStrip == 0) {
        std::fill_n(keys, WordsIn(width_) * kStrip, 0.0F);
        for (int64_t strip = 0; in_bf16() && strip < value_strips(); ++strip) {
          std::fill_n(ValuesAt(s, position, strip) + WordsIn(position % kPageTokens) * kStrip,
                      WordsIn(kBf16Run) * kStrip, 0.0F);
        }
      }
      PackLines({unit_.packing, {&in_.key, from, width_, 1, width_}, Lines::kAlong}, line, row_);
      for (int64_t w = 0, end = WordsIn(width_); w < end; ++w)
        std::memcpy(keys + w * kStrip + position % kStrip, line + w, sizeof(float));
      for (int64_t strip = 0; strip < value_strips(); ++strip) {
        StoreValue(from + strip * kStrip, std::min(kStrip, width_ - strip * kStrip),
                   position % kPageTokens, ValuesAt(s, position, strip));
      }
    }
  }

  QueryBlock BlockOf(const Stretch& s) const {
    QueryBlock b{s, s.count * group_, FirstKey(s.position) / kPageTokens * kPageTokens};
    b.keys = EndOfKeys(s, s.count - 1) - b.begin;
    b.span = RoundUp(b.keys, kStrip) + 16;
    b.floats = RoundUp(b.lines, kSquare) * (2 * row_ + (in_bf16() ? 3 : 1) * b.span);
    return b;
  }

  // Then come Score for all keys, Weigh for all lines, and Mix for all strips of the values.
  void Begin(QueryBlock& b, float* memory) const {
    const int64_t lines = RoundUp(b.lines, kSquare);
    b.queries = memory;
    b.result = b.queries + lines * row_;
    b.scores = b.result + lines * row_;
    b.factors = in_bf16() ? b.scores + lines * b.span : b.scores;
    b.rounded = b.factors + lines * b.span;
    for (int64_t i = 0; i < b.lines; i += group_) {
      PackLines(
          {unit_.packing, {&in_.query, OffsetOf(b, i), width_, group_, width_}, Lines::kAlong},
          b.queries + i * row_, row_);
    }
  }

  // `first` is a multiple of kStrip.
  void Score(const QueryBlock& b, int64_t first, int64_t end) const {
    for (int64_t j = first; j < end; j += kStrip) {
      Multiply({.a = {b.queries, row_, 1},
                .b = {KeysAt(b, b.begin + j), kStrip},
                .rows = b.lines,
                .columns = std::min(kStrip, end - j),
                .depth = WordsIn(width_),
                .c = b.scores + j,
                .c_row = b.span},
               j + kStrip < end ? KeysAt(b, b.begin + j + kStrip) : ValuesAt(b, b.begin, 0));
    }
  }

  void Weigh(const QueryBlock& b, int64_t line) const {
    float* const row = b.scores + line * b.span;
    const int64_t position = b.position + line / group_;
    const int64_t end = EndOfKeys(b, line / group_) - b.begin;
    const V scale = Splat(in_.scale);
    ForBlocks(end, [&](auto block) HWY_ATTR {
      hn::Store(block.Or(hn::Load(kD, row + block.at) * scale, -INFINITY), kD, row + block.at);
    });
    for (int64_t j = 0, last = in_.bias.columns() - 1; in_.bias && j < end; ++j) {
      const int64_t head = b.head * group_ + line % group_;
      const int64_t place = std::max<int64_t>(0, last - (position - b.begin - j));
      float scratch = 0;
      row[j] += *Read(in_.bias, head * (last + 1) + place, 1, &scratch);
    }
    std::fill_n(row, FirstKey(position) - b.begin, -INFINITY);
    const int64_t used = RoundUp(end, kLanes);
    SoftmaxRow(row, used, row);
    for (int64_t j = used; j < b.keys; j += kLanes) hn::Store(hn::Zero(kD), kD, row + j);
    if (!in_bf16()) return;
    const Array rounded{b.rounded + line * b.span / 2, DType::kBF16};
    Write(row, b.keys, rounded, 0);
    PackLines({unit_.packing, {&rounded, 0, 0, 1, b.keys}, Lines::kAlong},
              b.factors + line * b.span, b.span);
  }

  void Mix(const QueryBlock& b, int64_t strip, const Array& y) const {
    const int64_t column = strip * kStrip;
    const int64_t columns = std::min(kStrip, width_ - column);
    const float* const following =
        strip + 1 < value_strips() ? ValuesAt(b, b.begin, strip + 1) : nullptr;
    for (int64_t j = 0; j < b.keys; j += kPageTokens) {
      Multiply(
          {.a = {b.factors + WordsIn(j), b.span, 1},
           .b = {ValuesAt(b, b.begin + j, strip), kStrip},
           .rows = b.lines,
           .columns = columns,
           .depth = WordsIn(std::min(kPageTokens, b.keys - j)),
           .c = b.result + column,
           .c_row = row_,
           .adds = in_bf16() && j != 0,
           .resumes = !in_bf16() && j != 0},
          j + kPageTokens < b.keys ? ValuesAt(b, b.begin + j + kPageTokens, strip) : following);
    }
    for (int64_t i = 0; i < b.lines; ++i)
      Write(b.result + i * row_ + column, columns, y, OffsetOf(b, i) + column);
  }

 private:
  bool in_bf16() const { return unit_.packing != Packing::kFloats; }
  int64_t WordsIn(int64_t elements) const { return WordsFor(unit_.packing, elements); }

  // In the query and in the result.
  int64_t OffsetOf(const Stretch& s, int64_t line) const {
    return ((s.token + line / group_) * heads_ + s.head * group_ + line % group_) * width_;
  }

  float* PageAt(const Stretch& s, int64_t position) const {
    const int64_t page =
        in_.pages.as<int64_t>()[s.row * in_.pages.columns() + position / kPageTokens];
    const int64_t head = (page * in_.cache.extents[1] + in_.layer) * key_heads_ + s.head;
    return in_.cache.as<float>() + head * 2 * kPageTokens * row_;
  }

  // The strips that have that position.
  float* KeysAt(const Stretch& s, int64_t position) const {
    return PageAt(s, position) + position % kPageTokens / kStrip * kStrip * row_;
  }
  float* ValuesAt(const Stretch& s, int64_t position, int64_t strip) const {
    return PageAt(s, position) + kPageTokens * (row_ + strip * kStrip);
  }

  int64_t FirstKey(int64_t position) const {
    return in_.window == 0 ? 0 : std::max<int64_t>(0, position + 1 - in_.window);
  }
  int64_t EndOfKeys(const Stretch& s, int64_t query) const {
    return in_.causal ? s.position + query + 1 : in_.rows.as<CachedRow>()[s.row].keys;
  }

  // Tokens are the summed axis here, so one is a line of words or half of one. See Packing.
  void StoreValue(int64_t from, int64_t n, int64_t place, float* strip) const {
    const int64_t within = place % kBf16Run;
    const int64_t run = WordsIn(place - within);
    if (unit_.packing == Packing::kFloats || unit_.packing == Packing::kChains) {
      float* const to = strip + (in_bf16() ? run + within % 2 * 16 + within / 2 : place) * kStrip;
      std::fill(to + n, to + kStrip, 0.0F);
      return CopyToFloats(in_.value, from, n, to);
    }
    const bool pairs = unit_.packing == Packing::kPairs;
    const int64_t word = run + (pairs ? within / 2 : within % 2 * 8 + within / 4);
    const int64_t half = pairs ? within % 2 : 1 - within / 2 % 2;
    auto* const to = reinterpret_cast<std::byte*>(strip + word * kStrip) + 2 * half;
    for (int64_t i = 0; i < n; ++i) std::memcpy(to + 4 * i, in_.value.as<uint16_t>() + from + i, 2);
  }

  // Meanwhile it fetches the strip `next`, which may be null.
  void Multiply(Product p, const float* next) const {
    constexpr int64_t kFewRows = 8;
    if (!in_bf16() && p.rows <= kFewRows) {
      constexpr std::array kStreams = {StreamStrip<1>, StreamStrip<2>, StreamStrip<3>};
      for (int64_t first = 0, passes = CeilDiv(p.rows, 3); passes > 0; --passes) {
        const int64_t rows = CeilDiv(p.rows - first, passes);
        kStreams[rows - 1](p, first, first == 0 ? next : nullptr);
        first += rows;
      }
      return;
    }
    const int64_t calls = CeilDiv(p.rows, unit_.tile_rows) *
                          CeilDiv(p.columns, unit_.tile_columns) * CeilDiv(p.depth, kFetchWords);
    const Array coming{const_cast<float*>(next)};
    Ahead ahead{.b = {{&coming, 0, 0, coming ? 1 : 0, p.depth * kStrip}, calls}};
    unit_.multiply(p, ahead);
  }

  const CachedAttentionInputs& in_;
  const Unit& unit_;
  const int64_t heads_, key_heads_, group_, width_;
  const int64_t row_;  // The padded length of a row of `width_`.
};

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
