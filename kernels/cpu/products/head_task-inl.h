// Attention for one head, included once for each target.
//
// Scores exist for one block of queries at a time, so memory is linear in the
// length. The gradient computes them again, from the inputs and each row's statistics. In bf16, the
// weights and the scores' gradients are rounded to bf16 for their products.
//
// A block has scores only for the keys from `begin` on, so its column j is key begin + j.
#if defined(LOCKSTEP_HEAD_TASK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_HEAD_TASK_INL_H_
#undef LOCKSTEP_HEAD_TASK_INL_H_
#else
#define LOCKSTEP_HEAD_TASK_INL_H_
#endif

#include "core/error.h"
#include "kernels/cpu/dropout-inl.h"
#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/products/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

// The queries in a block. In bf16 they are whole runs of the keys' and the values' gradients.
inline constexpr int64_t kFloatQueries = 24;
inline constexpr int64_t kBf16Queries = 2 * kBf16Run;

// A block's keys begin at a multiple of this. Each key then keeps its slot in a row's sums and its
// place in a run, so the bits of a row do not depend on which block it falls in.
inline constexpr int64_t kKeyAlignment = kBf16Run;

// Fetches the rows of the next head, a few in each tile. They are short and far apart, so the
// processor does not see them coming.
class NextHead {
 public:
  void Add(const Patch& patch) { patches_[count_++] = {patch, patch.lines * patch.length / 64}; }

  // For one product.
  Ahead& Fetches() {
    for (Prefetcher* slot : {&ahead_.b, &ahead_.c}) {
      if (slot->done() && begun_ < count_) *slot = patches_[begun_++];
    }
    return ahead_;
  }

 private:
  std::array<Prefetcher, 7> patches_;
  int count_ = 0;
  int begun_ = 0;
  Ahead ahead_;
};

// A sample's tokens, among those of the whole batch.
struct TokenSpan {
  int64_t start;
  int64_t length;
};

inline TokenSpan TokensOf(const Array& array, const SampleStarts& samples, int64_t sample) {
  if (!samples) return {sample * array.extents[1], array.extents[1]};
  const int64_t start = samples.at[sample];
  const int64_t end = sample + 1 < samples.count ? samples.at[sample + 1] : array.extents[1];
  Require((sample == 0 ? start == 0 : start >= 0) && start <= end && end <= array.extents[1] &&
              end - start <= samples.longest,
          "the rows' starts must rise from zero, in steps of at most the longest row");
  return {start, end - start};
}

// The padded length of a head's row.
inline int64_t RowLength(const Array& query) {
  return RoundUp(query.columns(), query.dtype == DType::kBF16 ? kBf16Run : kLanes);
}

// One sample's query heads from `head` on, which share a key head.
class HeadTask {
 public:
  HeadTask(const AttentionInputs& in, const Array& stats, int64_t sample, int64_t head,
           int64_t count, bool backward)
      : in_(in),
        unit_(CurrentUnits().For(in.query.dtype)),
        stats_(stats.as<SoftmaxStats>()),
        backward_(backward),
        query_span_(TokensOf(in.query, in.query_samples, sample)),
        key_span_(TokensOf(in.key, in.key_samples, sample)),
        queries_(query_span_.length),
        keys_(key_span_.length),
        heads_(in.query.extents[2]),
        key_heads_(in.key.extents[2]),
        width_(in.query.extents[3]),
        sample_(sample),
        first_head_(head),
        end_head_(head + count),
        key_head_(head / (heads_ / key_heads_)),
        block_(in_bf16() ? kBf16Queries : kFloatQueries),
        row_(RowLength(in.query)),
        span_(RoundUp(keys_, 32) + 16),
        dropout_(in.dropout, sample_) {
    const int64_t extra = backward ? 1 : 0;
    const int64_t columns = row_ * span_;
    const int64_t block_rows = block_ * row_;
    const int64_t scores = block_ * span_;
    const int64_t packed = in_bf16() ? scores : 0;
    const auto memory = Workspace(columns, columns, block_rows, block_rows, scores, packed / 2,
                                  packed, keys_, BiasLength() + 1, extra * columns, extra * scores,
                                  extra * scores, extra * columns, extra * columns);
    std::tie(key_columns_, rows_, block_rows_, result_, weights_, rounded_, packed_, hidden_, bias_,
             value_columns_, dscores_, kept_, dkey_, dvalue_) = std::tuple_cat(memory);
    for (int64_t j = 0; j < keys_; ++j) {
      const bool visible = !in.key_mask || in.key_mask.as<uint8_t>()[sample_ * keys_ + j] != 0;
      hidden_[j] = visible ? 0 : -INFINITY;
      if (visible) visible_end_ = j + 1;
    }
    first_key_ = BlockBegin(0);
    PackColumns(in.key, key_columns_);
  }

  void Forward(const Array& y) {
    Expect({&in_.key, &in_.value}, {&in_.query}, y);
    PackRows(in_.value);
    ForEachBlock([&](int64_t head, int64_t first, int64_t count, int64_t n) HWY_ATTR {
      if (in_.dropout.rate != 0) Drop(head, first, count, n, weights_, weights_);
      SumOverKeys(Factors(weights_, count, n), OutputsOf(y, head, first, count));
    });
  }

  // With `parts`, it leaves the gradients of the keys and the values there, as f32 [keys, row].
  void Backward(const Array& dy, const AttentionGradients& grads,
                std::array<float*, 2> parts = {}) {
    if (parts[0]) std::tie(dkey_, dvalue_) = std::tuple_cat(parts);
    Expect({&in_.key, &in_.value, &grads.key, &grads.value}, {&in_.query, &grads.query}, dy);
    PackRows(in_.key);
    PackColumns(in_.value, value_columns_);
    std::fill_n(dkey_, RoundUp(keys_, kSquare) * row_, 0.0F);
    std::fill_n(dvalue_, RoundUp(keys_, kSquare) * row_, 0.0F);
    ForEachBlock([&](int64_t head, int64_t first, int64_t count, int64_t n) HWY_ATTR {
      const Patch dy_rows = OutputsOf(dy, head, first, count);
      SumOverWidth(dy_rows, value_columns_, n, dscores_);
      float* kept = weights_;
      if (in_.dropout.rate != 0) {
        Drop(head, first, count, n, weights_, kept_);
        kept = kept_;
      }
      float* dbias = nullptr;
      if (grads.relative_bias) {
        dbias = grads.relative_bias.as<float>() + (sample_ * heads_ + head) * BiasLength();
        if (first == 0) std::fill_n(dbias, BiasLength(), 0.0F);
      }
      for (int64_t i = 0; i < count; ++i) {
        SoftmaxGrad(weights_ + i * span_, kept + i * span_, n, dscores_ + i * span_,
                    dbias ? dbias + BiasOffset(first + i) : nullptr);
      }
      SumOverQueries(Factors(kept, count, n), dy_rows, dvalue_);
      const Patch dscores = Factors(dscores_, count, n);
      SumOverQueries(dscores, QueriesOf(in_.query, head, first, count), dkey_);
      SumOverKeys(dscores, QueriesOf(grads.query, head, first, count));
    });
    if (parts[0]) return;
    StoreRows(dkey_, KeysOf(grads.key));
    StoreRows(dvalue_, KeysOf(grads.value));
  }

 private:
  bool in_bf16() const { return unit_.packing != Packing::kFloats; }
  int64_t BiasLength() const { return in_.MostQueries() + in_.MostKeys() - 1; }
  int64_t BiasOffset(int64_t query) const { return begin_ - query + in_.MostQueries() - 1; }
  Patch KeysOf(const Array& array, int64_t first = 0, int64_t heads_on = 0) const {
    const int64_t stride = in_.StrideOf(in_.key);
    return {&array, (key_span_.start + first) * stride + (key_head_ + heads_on) * width_, stride,
            keys_ - first, width_};
  }
  Patch QueriesOf(const Array& array, int64_t head, int64_t first, int64_t count) const {
    return QueryRows(array, in_.StrideOf(in_.query), head, first, count);
  }
  Patch OutputsOf(const Array& array, int64_t head, int64_t first, int64_t count) const {
    return QueryRows(array, heads_ * width_, head, first, count);
  }
  Patch QueryRows(const Array& array, int64_t stride, int64_t head, int64_t first,
                  int64_t count) const {
    return {&array, (query_span_.start + first) * stride + head * width_, stride, count, width_};
  }
  Words WordsOf(const Patch& patch, Lines lines) const { return {unit_.packing, patch, lines}; }

  // These two leave out the keys that lie before every query's window.
  void PackColumns(const Array& array, float* columns) const {
    PackTransposed(WordsOf(KeysOf(array, first_key_), Lines::kAlong), columns + first_key_, span_);
  }
  void PackRows(const Array& array) const {
    PackLines(WordsOf(KeysOf(array, first_key_), Lines::kAcross), RowsFrom(first_key_), row_);
  }
  float* RowsFrom(int64_t key) const { return rows_ + WordsFor(unit_.packing, key) * row_; }

  void Expect(std::initializer_list<const Array*> like_keys,
              std::initializer_list<const Array*> like_queries, const Array& output) {
    if (end_head_ == heads_) return;
    if (end_head_ % (heads_ / key_heads_) == 0) {
      for (const Array* array : like_keys) next_.Add(KeysOf(*array, first_key_, /*heads_on=*/1));
    }
    const auto add = [&](Patch heads) {
      heads.length *= end_head_ - first_head_;
      next_.Add(heads);
    };
    for (const Array* array : like_queries) add(QueriesOf(*array, end_head_, 0, queries_));
    add(OutputsOf(output, end_head_, 0, queries_));
  }

  // A block of [count, n] as a factor of products. In bf16 it is rounded, and filled with zeros
  // to whole squares, so that every unit adds to the same rows of the keys' gradients.
  Patch Factors(float* block, int64_t count, int64_t n) {
    factors_ = {in_bf16() ? rounded_ : block, in_bf16() ? DType::kBF16 : DType::kF32};
    const int64_t length = in_bf16() ? RoundUp(n, kSquare) : n;
    for (int64_t i = 0; in_bf16() && i < count; ++i) {
      std::fill(block + i * span_ + n, block + i * span_ + length, 0.0F);
      Write(block + i * span_, length, factors_, i * span_);
    }
    return {&factors_, 0, span_, count, length};
  }

  Left AsLeft(const Patch& factors, Lines lines) const {
    const bool along = lines == Lines::kAlong;
    if (!along && !unit_.takes_any_step) {
      const int64_t row = WordsFor(unit_.packing, block_) + 16;
      PackTransposed(WordsOf(factors, lines), packed_, row);
      return {packed_, row, 1};
    }
    if (in_bf16()) PackLines(WordsOf(factors, lines), packed_, span_);
    return {in_bf16() ? packed_ : factors.array->as<float>(), along ? span_ : 1, along ? 1 : span_};
  }

  // Of `p`, the depth is given in elements.
  void Multiply(Product p) {
    p.depth = WordsFor(unit_.packing, p.depth);
    unit_.multiply(p, next_.Fetches());
  }

  // block[count, n] = rows[count, width] columns[width, n]
  void SumOverWidth(const Patch& rows, const float* columns, int64_t n, float* block) {
    PackLines(WordsOf(rows, Lines::kAlong), block_rows_, row_);
    Multiply(
        {{block_rows_, row_, 1}, {columns + begin_, span_}, rows.lines, n, width_, block, span_});
  }

  // out[count, width] = factors[count, n] rows_[n, width]
  void SumOverKeys(const Patch& factors, const Patch& out) {
    Multiply({AsLeft(factors, Lines::kAlong),
              {RowsFrom(begin_), row_},
              factors.lines,
              width_,
              factors.length,
              result_,
              row_});
    StoreRows(result_, out);
  }

  // sums[n, width] += factors[count, n], transposed, times rows[count, width]
  void SumOverQueries(const Patch& factors, const Patch& rows, float* sums) {
    PackLines(WordsOf(rows, Lines::kAcross), block_rows_, row_);
    Multiply({AsLeft(factors, Lines::kAcross),
              {block_rows_, row_},
              factors.length,
              width_,
              factors.lines,
              sums + begin_ * row_,
              row_,
              true});
  }

  // No key from here on is visible to `query`.
  int64_t End(int64_t query) const {
    if (!in_.causal && in_.window == 0) return visible_end_;
    const int64_t reach = in_.causal ? 1 : std::min(in_.window, queries_);
    return std::clamp<int64_t>(query + reach + keys_ - queries_, 0, visible_end_);
  }

  // Nor is any before this one.
  int64_t Begin(int64_t query) const {
    if (in_.window == 0) return 0;
    return std::clamp<int64_t>(query + 1 + keys_ - queries_ - std::min(in_.window, keys_), 0,
                               visible_end_);
  }
  int64_t BlockBegin(int64_t query) const { return Begin(query) / kKeyAlignment * kKeyAlignment; }

  void StoreRows(const float* from, const Patch& to) const {
    for (int64_t i = 0; i < to.lines; ++i)
      Write(from + i * row_, width_, *to.array, to.offset + i * to.stride);
  }

  // Calls body(head, first query, query count, key count) with `begin_` and `weights_` set.
  template <typename Body>
  void ForEachBlock(const Body& body) {
    for (int64_t head = first_head_; head < end_head_; ++head) {
      if (in_.relative_bias) {
        CopyToFloats(in_.relative_bias, head * BiasLength(), BiasLength(), bias_);
      }
      for (int64_t first = 0; first < queries_; first += block_) {
        const int64_t count = std::min(block_, queries_ - first);
        begin_ = BlockBegin(first);
        const int64_t n = End(first + count - 1) - begin_;
        SumOverWidth(QueriesOf(in_.query, head, first, count), key_columns_, n, weights_);
        for (int64_t i = 0; i < count; ++i) Weigh(head, first + i, n, weights_ + i * span_);
        body(head, first, count, n);
      }
    }
  }

  // Turns a row of products into probabilities. Rows have room for whole vectors.
  void Weigh(int64_t head, int64_t query, int64_t n, float* row) const {
    const float* bias = in_.relative_bias ? bias_ + BiasOffset(query) : nullptr;
    const float* hidden = hidden_ + begin_;
    const int64_t end = End(query) - begin_;
    const V scale = Splat(in_.scale);
    SoftmaxStats& stats = stats_[query_span_.start * heads_ + head * queries_ + query];
    ForBlocks(end, [&](auto block) HWY_ATTR {
      V score = hn::Load(kD, row + block.at) * scale;
      if (bias) score += block.Load(bias);
      score = hn::IfNegativeThenElse(block.Load(hidden), Splat(-INFINITY), score);
      score = block.Or(score, -INFINITY);
      if (backward_) score = BoundedExp(score - Splat(stats.shift)) * Splat(stats.scale);
      hn::Store(score, kD, row + block.at);
    });
    std::fill_n(row, Begin(query) - begin_, backward_ ? 0 : -INFINITY);
    const int64_t used = RoundUp(end, kLanes);
    if (!backward_) stats = SoftmaxRow(row, used, row);
    for (int64_t j = used; j < n; j += kLanes) hn::Store(hn::Zero(kD), kD, row + j);
  }

  void Drop(int64_t head, int64_t first, int64_t count, int64_t n, const float* from,
            float* to) const {
    for (int64_t i = 0; i < count; ++i) {
      dropout_.Apply(((in_.dropout.first + head) << 32) + first + i, from + i * span_,
                     RoundUp(n, kLanes), to + i * span_, begin_);
    }
  }

  // `row` comes as the gradient of the kept weights, and leaves as that of the products.
  void SoftmaxGrad(const float* weights, const float* kept, int64_t n, float* row,
                   float* dbias) const {
    const auto weighted = [&](auto block) HWY_ATTR { return block.Load(kept) * block.Load(row); };
    const V mean = Splat(SumBlocks(n, weighted));
    ForBlocks(n, [&](auto block) HWY_ATTR {
      const V dscore = hn::NegMulAdd(block.Load(weights), mean, weighted(block));
      if (dbias) block.Store(block.Load(dbias) + dscore, dbias);
      hn::Store(dscore * Splat(in_.scale), kD, row + block.at);
    });
  }

  const AttentionInputs& in_;
  const Unit& unit_;
  SoftmaxStats* const stats_;
  const bool backward_;
  const TokenSpan query_span_, key_span_;
  const int64_t queries_, keys_, heads_, key_heads_, width_;
  const int64_t sample_, first_head_, end_head_, key_head_;
  const int64_t block_;  // Queries.
  const int64_t row_;    // The padded length of a row of `width_`.
  const int64_t span_;   // The padded length of a row of `keys_`: an odd number of cache lines.
  const SampleDropout dropout_;
  int64_t visible_end_ = 0;
  int64_t first_key_ = 0;  // Of the first block.
  int64_t begin_ = 0;      // The first key of the current block.
  NextHead next_;

  // The first four are packed for the unit.
  float *key_columns_, *value_columns_;  // [width, span]
  float* rows_;                          // [keys, row]: values going forward, keys going backward.
  float* block_rows_;                    // [block, row]: queries, or the output's gradient.
  float *dkey_, *dvalue_;                // [keys, row]
  float* result_;                        // [block, row]
  float *weights_, *kept_, *dscores_;    // [block, span]
  float *rounded_, *packed_;             // One of those three in bf16, and that packed.
  Array factors_;
  float *hidden_, *bias_;
};

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
