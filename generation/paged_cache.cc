// Steps of many rows over one pool of pages. A page holds 64 tokens' keys and values of all layers.
// Rows with a common start share its pages, and a row copies a shared page before it writes there.
#include <algorithm>
#include <cstring>
#include <set>

#include "generation/stepped_model.h"
#include "kernels/cpu/inference/cached_attention.h"
#include "ops/core/storage.h"

namespace lockstep {
namespace {

using kernels::cpu::kPageTokens;

class PagePool {
 public:
  PagePool(const PageShape& shape, int64_t most_bytes)
      : page_{DType::kI64, {shape.layers, shape.heads, kernels::cpu::WordsOfPageHead(shape.width)}},
        most_(most_bytes / page_bytes()) {}

  int64_t page_bytes() const { return page_.bytes(); }
  const Tensor& tensor() const { return pages_; }

  // The lowest that is free, so that memory which was never needed is never touched.
  RowCache::Page Take() {
    if (free_->empty()) Grow();
    const int64_t number = free_->extract(free_->begin()).value();
    return {new int64_t(number), [free = free_](const int64_t* page) {
              free->insert(*page);
              delete page;
            }};
  }

  RowCache::Page CopyOf(const RowCache::Page& page) {
    RowCache::Page copy = Take();
    std::byte* const data = DataOf(pages_);
    std::memcpy(data + *copy * page_bytes(), data + *page * page_bytes(), page_bytes());
    return copy;
  }

 private:
  void Grow() {
    const int64_t count = std::max(count_ + 1, std::min(2 * count_, most_));
    TensorType type = page_;
    type.shape.insert(type.shape.begin(), count);
    const Tensor grown = NewTensor(type);
    StorageOf(grown).lifetime = Lifetime::kAcrossSteps;
    if (count_ > 0) std::memcpy(DataOf(grown), DataOf(pages_), count_ * page_bytes());
    pages_ = grown;
    while (count_ < count) free_->insert(count_++);
  }

  const TensorType page_;
  const int64_t most_;
  int64_t count_ = 0;
  Tensor pages_;
  std::shared_ptr<std::set<int64_t>> free_ = std::make_shared<std::set<int64_t>>();
};

// The inputs PREFIX_rows and PREFIX_pages, as CachedRows has them.
class PageTable {
 public:
  void Add(const kernels::cpu::CachedRow& row, const std::vector<RowCache::Page>& pages) {
    rows_.insert(rows_.end(), {row.queries, row.fresh_keys, row.keys});
    std::vector<int32_t>& numbers = pages_.emplace_back();
    for (const RowCache::Page& page : pages) numbers.push_back(static_cast<int32_t>(*page));
  }

  void AddTo(Feed& feed, const std::string& prefix) const {
    feed.Add(prefix + "_rows", Tensor::FromInts({std::ssize(pages_), 3}, rows_), {"rows"});
    // In coarse steps, since each new length of an input needs a new memory plan.
    feed.AddPadded(prefix + "_pages", pages_, RoundUp(WidthOf(pages_), 64), 0, prefix + "_reach",
                   "rows");
  }

 private:
  std::vector<int64_t> rows_;
  std::vector<std::vector<int32_t>> pages_;
};

class PagedCache final : public SteppedModel {
 public:
  PagedCache(StepFunction step, const PageShape& shape, int64_t most_bytes)
      : step_(std::move(step)), stable_length_(shape.stable_length), pool_(shape, most_bytes) {}

  bool batches() const override { return true; }

  Tensor Step(std::span<const Piece> pieces) override {
    Tensor logits = step_(FeedFor(pieces)).at("logits");
    for (const Piece& piece : pieces) piece.cache->length += std::ssize(piece.tokens);
    return logits;
  }

  int64_t Reusable(const RowCache& cache, int64_t shared, int64_t row_length) const override {
    return std::max(cache.length, row_length) <= stable_length_ ? shared : 0;
  }

  double BytesFor(int64_t tokens) const override {
    return static_cast<double>(CeilDiv(tokens, kPageTokens)) *
           static_cast<double>(pool_.page_bytes());
  }

  Feed FeedFor(std::span<const Piece> pieces) {
    std::vector<int64_t> ids;
    std::vector<int64_t> positions;
    std::vector<int64_t> row_lengths;
    std::vector<int64_t> last_tokens;
    PageTable own;
    PageTable source;
    Feed feed;
    for (const Piece& piece : pieces) {
      RowCache& cache = *piece.cache;
      const int64_t count = std::ssize(piece.tokens);
      ids.insert(ids.end(), piece.tokens.begin(), piece.tokens.end());
      for (int64_t i = 0; i < count; ++i) positions.push_back(cache.length + i);
      row_lengths.resize(ids.size(), piece.row_length);
      if (piece.ends_row()) last_tokens.push_back(std::ssize(ids) - 1);
      MakeRoom(cache.pages, cache.length, count);
      own.Add({count, count, cache.length + count}, cache.pages);
      if (cache.source.empty()) continue;
      const int64_t size = std::ssize(cache.source);
      if (cache.length == 0) {
        MakeRoom(cache.source_pages, 0, size);
        feed.AddEndToEnd("input_ids", {cache.source}, {size}, 0, "seq");
      }
      source.Add({count, cache.length == 0 ? size : 0, size}, cache.source_pages);
    }
    const Shape tokens = {1, std::ssize(ids)};
    feed.Add("decoder_input_ids", Tensor::FromInts(tokens, ids), {"", "tokens"});
    feed.Add("decoder_position_ids", Tensor::FromInts(tokens, positions), {"", "tokens"});
    feed.Add("decoder_row_lengths", Tensor::FromInts(tokens, row_lengths), {"", "tokens"});
    feed.Add("last_tokens", Tensor::FromInts({std::ssize(last_tokens)}, last_tokens), {"ends"});
    feed.Add("cache", pool_.tensor(), {"pages"});
    own.AddTo(feed, "cache");
    if (!pieces[0].cache->source.empty()) source.AddTo(feed, "source");
    return feed;
  }

 private:
  // For `count` tokens after the first `length`.
  void MakeRoom(std::vector<RowCache::Page>& pages, int64_t length, int64_t count) {
    if (length % kPageTokens != 0 && pages.back().use_count() > 1)
      pages.back() = pool_.CopyOf(pages.back());
    while (std::ssize(pages) * kPageTokens < length + count) pages.push_back(pool_.Take());
  }

  StepFunction step_;
  int64_t stable_length_;
  PagePool pool_;
};

}  // namespace

void RowCache::Shorten(int64_t tokens) {
  length = tokens;
  pages.resize(std::min(std::ssize(pages), CeilDiv(tokens, kPageTokens)));
  if (tokens > 0) return;
  source_pages.clear();
  entries = {};
}

std::unique_ptr<SteppedModel> WithPagedCache(StepFunction step, const PageShape& shape,
                                             int64_t most_bytes) {
  return std::make_unique<PagedCache>(std::move(step), shape, most_bytes);
}

InputTypes PagedStepInputs(const PageShape& shape, bool has_source, bool is_first) {
  PagedCache model(nullptr, shape, 0);
  const std::vector<int32_t> token = {0};
  RowCache cache{.source = has_source ? token : std::vector<int32_t>()};
  const Piece piece{&cache, token, 1};
  InputTypes types = model.FeedFor({&piece, 1}).types;
  if (!is_first) types.erase("input_ids");
  return types;
}

}  // namespace lockstep
