// A model that reads rows of tokens a piece at a time, with a cache of what it has read.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "generation/feed.h"
#include "generation/kv_cache.h"

namespace lockstep {

// What the model has read of one row. A copy shares the memory, and then goes its own way.
struct RowCache {
  using Page = std::shared_ptr<const int64_t>;  // Its number. The last owner frees it.

  // Forgets all but the first tokens. See SteppedModel::Reusable.
  void Shorten(int64_t tokens);

  int64_t length = 0;
  std::vector<int32_t> source;  // For an encoder-decoder model.

  std::vector<Page> pages;  // Of a paged cache.
  std::vector<Page> source_pages;
  Feed entries;  // Of a copied cache.
};

// The next tokens of one row.
struct Piece {
  RowCache* cache;
  std::span<const int32_t> tokens;
  int64_t row_length;  // With all the tokens that are known. The piece that reaches it gets logits.

  bool ends_row() const { return cache->length + std::ssize(tokens) == row_length; }
};

// Runs Network::NextLogits, and gives "logits" and a copied cache's entries.
using StepFunction = std::function<TensorMap(const Feed&)>;

class SteppedModel {
 public:
  virtual ~SteppedModel() = default;

  // If not, a step takes one piece, which ends its row.
  virtual bool batches() const = 0;

  // Gives logits [pieces that end their rows, vocabulary]. A row with a source begins alone.
  virtual Tensor Step(std::span<const Piece> pieces) = 0;

  // The most that a cache can keep for a row of `row_length` that has its first `shared` tokens.
  virtual int64_t Reusable(const RowCache& cache, int64_t shared, int64_t row_length) const = 0;

  // The cache's memory for so many tokens of a row or its source.
  virtual double BytesFor(int64_t tokens) const = 0;
};

// Its pool of pages grows as needed, and sets aside no more than `most_bytes`.
std::unique_ptr<SteppedModel> WithPagedCache(StepFunction step, const PageShape& shape,
                                             int64_t most_bytes);

// The inputs of its steps. With a source, a row's first step has more.
InputTypes PagedStepInputs(const PageShape& shape, bool has_source, bool is_first);

std::unique_ptr<SteppedModel> WithCopiedCache(StepFunction step, int64_t bytes_per_token);

// The inputs of its first step. A later one also takes the outputs that have CacheLengths.
InputTypes CopiedStepInputs(bool has_source);

// The names of the first lengths of one of a step's outputs, or none if it is not in the cache.
std::vector<std::string> CacheLengths(std::string_view output);

}  // namespace lockstep
