// Fused attention. Scores exist for kQueries rows at a time, so memory is linear in the length.
// The gradient computes them again, from the inputs and each row's statistics.
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/dropout-inl.h"
#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/pack-inl.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueries = 24;

template <typename Meanwhile>
void MultiplyAll(const Product& whole, int64_t rows, int64_t columns, Meanwhile& meanwhile) {
  Product p = whole;
  for (int64_t j = 0; j < columns; j += kTileColumns) {
    for (int64_t i = 0; i < rows; i += kTileRows) {
      p.a = whole.a + i * whole.a_row;
      p.b = whole.b + j;
      p.c = whole.c + i * whole.c_row + j;
      if (whole.addend) p.addend = whole.addend + i * whole.addend_row + j;
      MultiplyTile(p, std::min<int64_t>(kTileRows, rows - i), std::min(kTileColumns, columns - j),
                   meanwhile);
    }
  }
}

// Fetches the rows of the next head, a few in each tile. They are short and far apart, so the
// processor does not see them coming.
struct NextHead {
  void Add(const Patch& patch) { patches[count++] = {patch, patch.lines * patch.length / 128}; }

  HWY_INLINE void operator()(int64_t /*step*/) {
    if (done < count && !patches[done].Advance()) ++done;
  }

  std::array<Prefetcher, 7> patches;
  int count = 0;
  int done = 0;
};

// One sample's key head, with the query heads that share it.
class Head {
 public:
  Head(const AttentionInputs& in, const Array& stats, int64_t task, bool backward)
      : in_(in),
        stats_(stats.as<SoftmaxStats>()),
        backward_(backward),
        queries_(in.query.extents[1]),
        keys_(in.key.extents[1]),
        heads_(in.query.extents[2]),
        key_heads_(in.key.extents[2]),
        width_(in.query.extents[3]),
        sample_(task / key_heads_),
        key_head_(task % key_heads_),
        row_(RoundUp(width_, kLanes)),
        span_(RoundUp(keys_, 32) + 16),
        dropout_(in.dropout, sample_) {
    const int64_t extra = backward ? 1 : 0;
    const auto memory = Workspace(
        width_ * span_, keys_ * row_, kQueries * row_, kQueries * row_, kQueries * span_, keys_,
        queries_ + keys_, extra * width_ * span_, extra * kQueries * row_, extra * kQueries * span_,
        extra * kQueries * span_, extra * keys_ * row_, extra * keys_ * row_);
    std::tie(key_columns_, rows_, query_, result_, weights_, hidden_, bias_, value_columns_, dy_,
             dscores_, kept_, dkey_, dvalue_) = std::tuple_cat(memory);
    PackTransposed(KeysOf(in.key), key_columns_, span_);
    for (int64_t j = 0; j < keys_; ++j) {
      const bool visible = !in.key_mask || in.key_mask.as<uint8_t>()[sample_ * keys_ + j] != 0;
      hidden_[j] = visible ? 0 : -INFINITY;
      if (visible) visible_end_ = j + 1;
    }
  }

  void Forward(const Array& y) {
    Expect({&in_.key, &in_.value}, {&in_.query, &y});
    LoadRows(in_.value, KeyOffset(), key_heads_, keys_, rows_);
    ForEachBlock([&](int64_t head, int64_t first, int64_t count, int64_t end) HWY_ATTR {
      if (in_.dropout.rate != 0) Drop(head, first, count, end, weights_, weights_);
      Multiply({weights_, span_, 1, rows_, row_, end, result_, row_}, count, width_);
      StoreRows(result_, count, y, QueryOffset(head, first), heads_);
    });
  }

  void Backward(const Array& dy, const AttentionGradients& grads) {
    Expect({&in_.key, &in_.value, &grads.key, &grads.value}, {&in_.query, &dy, &grads.query});
    LoadRows(in_.key, KeyOffset(), key_heads_, keys_, rows_);
    PackTransposed(KeysOf(in_.value), value_columns_, span_);
    std::fill_n(dkey_, keys_ * row_, 0.0F);
    std::fill_n(dvalue_, keys_ * row_, 0.0F);
    ForEachBlock([&](int64_t head, int64_t first, int64_t count, int64_t end) HWY_ATTR {
      LoadRows(dy, QueryOffset(head, first), heads_, count, dy_);
      Multiply({dy_, row_, 1, value_columns_, span_, width_, dscores_, span_}, count, end);
      const float* kept = weights_;
      if (in_.dropout.rate != 0) {
        Drop(head, first, count, end, weights_, kept_);
        kept = kept_;
      }
      float* dbias = nullptr;
      if (grads.relative_bias) {
        dbias = grads.relative_bias.as<float>() + (sample_ * heads_ + head) * BiasLength();
        if (first == 0) std::fill_n(dbias, BiasLength(), 0.0F);
      }
      for (int64_t i = 0; i < count; ++i) {
        SoftmaxGrad(weights_ + i * span_, kept + i * span_, end, dscores_ + i * span_,
                    dbias ? dbias + queries_ - 1 - (first + i) : nullptr);
      }
      Multiply({kept, 1, span_, dy_, row_, count, dvalue_, row_, dvalue_, row_}, end, width_);
      Multiply({dscores_, 1, span_, query_, row_, count, dkey_, row_, dkey_, row_}, end, width_);
      Multiply({dscores_, span_, 1, rows_, row_, end, result_, row_}, count, width_);
      StoreRows(result_, count, grads.query, QueryOffset(head, first), heads_);
    });
    StoreRows(dkey_, keys_, grads.key, KeyOffset(), key_heads_);
    StoreRows(dvalue_, keys_, grads.value, KeyOffset(), key_heads_);
  }

 private:
  int64_t BiasLength() const { return queries_ + keys_ - 1; }
  int64_t KeyOffset() const { return (sample_ * keys_ * key_heads_ + key_head_) * width_; }
  Patch KeysOf(const Array& array) const {
    return {&array, KeyOffset(), key_heads_ * width_, keys_, width_};
  }
  int64_t QueryOffset(int64_t head, int64_t query) const {
    return ((sample_ * queries_ + query) * heads_ + head) * width_;
  }

  void Expect(std::initializer_list<const Array*> like_keys,
              std::initializer_list<const Array*> like_queries) {
    if (key_head_ + 1 == key_heads_) return;
    const int64_t group = heads_ / key_heads_;
    for (const Array* array : like_keys)
      next_.Add({array, KeyOffset() + width_, key_heads_ * width_, keys_, width_});
    for (const Array* array : like_queries) {
      next_.Add({array, QueryOffset((key_head_ + 1) * group, 0), heads_ * width_, queries_,
                 group * width_});
    }
  }

  void Multiply(const Product& p, int64_t rows, int64_t columns) {
    MultiplyAll(p, rows, columns, next_);
  }

  // No key from here on is visible to `query`.
  int64_t End(int64_t query) const {
    return in_.causal ? std::clamp<int64_t>(query + 1 + keys_ - queries_, 0, visible_end_)
                      : visible_end_;
  }

  void LoadRows(const Array& from, int64_t offset, int64_t heads, int64_t count, float* to) const {
    for (int64_t i = 0; i < count; ++i, to += row_) {
      if (width_ != row_) hn::Store(hn::Zero(kD), kD, to + row_ - kLanes);
      CopyToFloats(from, offset + i * heads * width_, width_, to);
    }
  }

  void StoreRows(const float* from, int64_t count, const Array& to, int64_t offset,
                 int64_t heads) const {
    for (int64_t i = 0; i < count; ++i) {
      Write(from + i * row_, width_, to, offset + i * heads * width_);
    }
  }

  // Calls body(head, first query, query count, key count) with `query_` and `weights_` filled.
  template <typename Body>
  void ForEachBlock(const Body& body) {
    const int64_t group = heads_ / key_heads_;
    for (int64_t head = key_head_ * group; head < (key_head_ + 1) * group; ++head) {
      if (in_.relative_bias) {
        CopyToFloats(in_.relative_bias, head * BiasLength(), BiasLength(), bias_);
      }
      for (int64_t first = 0; first < queries_; first += kQueries) {
        const int64_t count = std::min(kQueries, queries_ - first);
        const int64_t end = End(first + count - 1);
        LoadRows(in_.query, QueryOffset(head, first), heads_, count, query_);
        Multiply({query_, row_, 1, key_columns_, span_, width_, weights_, span_}, count, end);
        for (int64_t i = 0; i < count; ++i) Weigh(head, first + i, end, weights_ + i * span_);
        body(head, first, count, end);
      }
    }
  }

  // Turns a row of products into probabilities. Rows have room for whole vectors.
  void Weigh(int64_t head, int64_t query, int64_t end, float* row) const {
    const float* bias = in_.relative_bias ? bias_ + queries_ - 1 - query : nullptr;
    const V scale = Splat(in_.scale);
    SoftmaxStats& stats = stats_[(sample_ * heads_ + head) * queries_ + query];
    ForBlocks(End(query), [&](auto block) HWY_ATTR {
      V score = hn::Load(kD, row + block.at) * scale;
      if (bias) score += block.Load(bias);
      score = hn::IfNegativeThenElse(block.Load(hidden_), Splat(-INFINITY), score);
      score = block.Or(score, -INFINITY);
      if (backward_) score = BoundedExp(score - Splat(stats.shift)) * Splat(stats.scale);
      hn::Store(score, kD, row + block.at);
    });
    const int64_t used = RoundUp(End(query), kLanes);
    if (!backward_) stats = SoftmaxRow(row, used, row);
    for (int64_t j = used; j < end; j += kLanes) hn::Store(hn::Zero(kD), kD, row + j);
  }

  void Drop(int64_t head, int64_t first, int64_t count, int64_t end, const float* from,
            float* to) const {
    for (int64_t i = 0; i < count; ++i) {
      dropout_.Apply(((in_.dropout.first + head) << 32) + first + i, from + i * span_,
                     RoundUp(end, kLanes), to + i * span_);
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
  SoftmaxStats* const stats_;
  const bool backward_;
  const int64_t queries_, keys_, heads_, key_heads_, width_, sample_, key_head_;
  const int64_t row_;   // The padded length of a row of `width_`.
  const int64_t span_;  // The padded length of a row of `keys_`: an odd number of cache lines.
  const SampleDropout dropout_;
  int64_t visible_end_ = 0;
  NextHead next_;

  float *key_columns_, *value_columns_;  // [width, span]
  float* rows_;                          // [keys, row]: values going forward, keys going backward.
  float *dkey_, *dvalue_;                // [keys, row]
  float *query_, *dy_, *result_;         // [kQueries, row]
  float *weights_, *kept_, *dscores_;    // [kQueries, span]
  float *hidden_, *bias_;
};

int64_t Tasks(const AttentionInputs& in) { return in.key.extents[0] * in.key.extents[2]; }

// Heads of a sample share cache lines and pages, so a thread takes neighbours.
template <typename Body>
void ForEachHead(const AttentionInputs& in, const Body& body) {
  ParallelFor(Tasks(in), in.query.extents[1] * in.key.extents[1] * in.key.extents[3],
              [&](int64_t begin, int64_t end) {
                for (int64_t task = begin; task < end; ++task) body(task);
              });
}

void Attention(const AttentionInputs& in, const AttentionOutputs& out) {
  ForEachHead(in, [&](int64_t task) HWY_ATTR { Head(in, out.stats, task, false).Forward(out.y); });
}

void AttentionGrad(const AttentionInputs& in, const AttentionOutputs& out, const Array& dy,
                   const AttentionGradients& grads) {
  ForEachHead(in,
              [&](int64_t task) HWY_ATTR { Head(in, out.stats, task, true).Backward(dy, grads); });
}

void Install(Backend& backend) {
  backend.attention = Attention;
  backend.attention_grad = AttentionGrad;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallAttention(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
