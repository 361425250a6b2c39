#include "ops/math/swapped_attention.h"

#include "ops/core/storage.h"

namespace lockstep {
namespace {

constexpr int kTokenAxis = 1;
constexpr int kHeadAxis = 2;

// If tensor ranks shard the heads of `x`, they shard those of the result too.
Tensor SwapForHeads(const Tensor& x, const distributed::Swap& swap, int64_t heads,
                    const Dim& tokens) {
  Tensor own = SwapParts(x, swap, heads, tokens);
  if (const Shard* shard = FindShard(x)) {
    own.impl().placements[shard->ranks.axis()] =
        Shard{.axis = swap.cut, .units = heads * shard->ranks.size()};
  }
  return own;
}

}  // namespace

SwappedHeads::SwappedHeads(const Tensor& query, const Tensor& key, SharedRuns queries,
                           SharedRuns keys)
    : query_(query),
      queries_(std::move(queries)),
      keys_(std::move(keys)),
      key_heads_(CeilDiv(key.dim(kHeadAxis).value(), distributed::Group(queries_->over).size())),
      query_heads_(key_heads_ * query.dim(kHeadAxis).value() / key.dim(kHeadAxis).value()) {}

Tensor SwappedHeads::Query(const Tensor& run) const {
  return SwapForHeads(run, {queries_->over, kHeadAxis, kTokenAxis}, query_heads_, queries_->tokens);
}

Tensor SwappedHeads::Key(const Tensor& run) const {
  return SwapForHeads(run, {keys_->over, kHeadAxis, kTokenAxis}, key_heads_, keys_->tokens);
}

Tensor SwappedHeads::Bias(const Tensor& bias) const {
  if (!bias.defined()) return bias;
  return SwapForHeads(bias, {.over = queries_->over, .cut = 0}, query_heads_, 0);
}

Tensor SwappedHeads::Back(const Tensor& result) const {
  Tensor run = SwapParts(result, {queries_->over, kTokenAxis, kHeadAxis}, queries_->Length(),
                         query_.dim(kHeadAxis));
  run.impl().placements = query_.impl().placements;
  return run;
}

int64_t SwappedHeads::HeadOffset() const {
  const Shard* shard = FindShard(query_);
  const int64_t left_out = query_.dim(kHeadAxis).value() - query_heads_;
  return (shard != nullptr ? shard->ranks.rank() * left_out : 0) +
         distributed::Group(queries_->over).rank() * query_heads_;
}

}  // namespace lockstep
