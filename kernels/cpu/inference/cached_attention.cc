// How the threads share out attention over a cache.
#include "kernels/cpu/inference/cached_attention.h"

#include "core/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/inference/cached_attention.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/inference/paged_heads-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// Calls body(i) for each i below `count`. `cost` is for all together.
template <typename Body>
void ShareOut(int64_t count, int64_t cost, const Body& body) {
  ParallelFor(count, cost / std::max<int64_t>(1, count), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

void AttendAlone(const PagedHeads& heads, QueryBlock& block, const Array& y) {
  heads.Begin(block, ThreadMemory(block.floats));
  heads.Score(block, 0, block.keys);
  for (int64_t line = 0; line < block.lines; ++line) heads.Weigh(block, line);
  for (int64_t strip = 0; strip < heads.value_strips(); ++strip) heads.Mix(block, strip, y);
}

// For a few blocks with many keys: all threads take part in each. They share no sum.
void AttendTogether(const PagedHeads& heads, std::vector<QueryBlock>& blocks, const Array& y) {
  int64_t floats = 0;
  int64_t lines = 0;
  for (const QueryBlock& block : blocks) {
    floats += block.floats;
    lines = std::max(lines, block.lines);
  }
  float* memory = SharedMemory(floats);
  for (QueryBlock& block : blocks) heads.Begin(block, std::exchange(memory, memory + block.floats));
  const auto in_parts = [&](int64_t parts, const auto& body) {
    ParallelTasks(std::ssize(blocks) * parts,
                  [&](int64_t i) { body(blocks[i / parts], i % parts); });
  };
  const int64_t threads = ThreadCount();
  in_parts(threads, [&](const QueryBlock& block, int64_t part) HWY_ATTR {
    const int64_t each = RoundUp(CeilDiv(block.keys, threads), kStrip);
    heads.Score(block, part * each, std::min(block.keys, (part + 1) * each));
  });
  in_parts(lines, [&](const QueryBlock& block, int64_t line) HWY_ATTR {
    if (line < block.lines) heads.Weigh(block, line);
  });
  in_parts(heads.value_strips(),
           [&](const QueryBlock& block, int64_t strip) HWY_ATTR { heads.Mix(block, strip, y); });
}

void AttendToPages(const CachedAttentionInputs& in, const Array& y) {
  const PagedHeads heads(in);
  std::vector<Stretch> stores;
  std::vector<QueryBlock> blocks;
  int64_t queries = 0;
  int64_t fresh_keys = 0;
  int64_t scores = 0;
  bool one_token_each = true;
  for (int64_t r = 0; r < in.rows.rows(); ++r) {
    const CachedRow& row = in.rows.as<CachedRow>()[r];
    for (int64_t head = 0; head < in.cache.extents[2]; ++head) {
      for (int64_t i = 0; i < row.fresh_keys; i += stores.back().count) {
        const int64_t at = row.keys - row.fresh_keys + i;
        stores.push_back(
            {r, head, fresh_keys + i, at, std::min(row.keys - at, kPageTokens - at % kPageTokens)});
      }
      for (int64_t i = 0; i < row.queries; i += blocks.back().count) {
        blocks.push_back(heads.BlockOf({r, head, queries + i, row.keys - row.queries + i,
                                        std::min(row.queries - i, heads.QueriesAtOnce())}));
      }
    }
    one_token_each = one_token_each && row.queries == 1 && row.fresh_keys == 1;
    queries += row.queries;
    fresh_keys += row.fresh_keys;
    scores += row.queries * row.keys * in.query.extents[2];
  }
  constexpr int64_t kWorthSharing = 1 << 17;
  const int64_t cost = scores * in.query.columns();
  const int64_t count = std::ssize(blocks);
  const bool together =
      count < int64_t{2} * ThreadCount() && count % ThreadCount() != 0 && cost >= kWorthSharing;
  // Where each row has one new token, a task first stores what only it will read.
  const bool one_pass = !together && one_token_each;
  ShareOut(one_pass ? 0 : std::ssize(stores), 4 * in.key.size(),
           [&](int64_t i) HWY_ATTR { heads.Store(stores[i]); });
  if (together) return AttendTogether(heads, blocks, y);
  ShareOut(count, cost + 16 * in.key.size(), [&](int64_t i) HWY_ATTR {
    if (one_pass) heads.Store(stores[i]);
    AttendAlone(heads, blocks[i], y);
  });
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {

HWY_EXPORT(AttendToPages);

void CachedAttention(const CachedAttentionInputs& in, const Array& y) {
  int64_t queries = in.query.extents[1];
  int64_t fresh_keys = in.key ? in.key.extents[1] : 0;
  for (int64_t r = 0; r < in.rows.rows(); ++r) {
    const CachedRow& row = in.rows.as<CachedRow>()[r];
    Require(row.keys >= 1 && row.keys <= in.pages.columns() * kPageTokens && row.queries >= 0 &&
                row.queries <= (in.causal ? std::min(queries, row.keys) : queries) &&
                row.fresh_keys >= 0 && row.fresh_keys <= std::min(fresh_keys, row.keys),
            "row ", r, " does not fit its tokens or its pages");
    for (int64_t i = 0; i < CeilDiv(row.keys, kPageTokens); ++i) {
      const int64_t page = in.pages.as<int64_t>()[r * in.pages.columns() + i];
      Require(page >= 0 && page < in.cache.extents[0], "the cache has no page ", page);
    }
    queries -= row.queries;
    fresh_keys -= row.fresh_keys;
  }
  Require(queries == 0 && fresh_keys == 0, "some tokens belong to no row");
  HWY_DYNAMIC_DISPATCH(AttendToPages)(in, y);
}

}  // namespace lockstep::kernels::cpu
#endif
