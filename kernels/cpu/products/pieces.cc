#include "kernels/cpu/products/pieces.h"

#include <bit>

namespace lockstep::kernels::cpu {
namespace {

// The length of the pieces of a run. In bf16 the cut changes no bit, and pieces are made equal.
int64_t PieceLength(int64_t run, const Unit& unit, bool in_leaf) {
  const int64_t most = unit.blocking.depth;
  if (run <= most) return std::max<int64_t>(1, run);
  if (unit.packing == Packing::kFloats && !in_leaf) return most;
  return RoundUp(CeilDiv(run, CeilDiv(run, most)), kBf16Run);
}

// How many neighbouring leaves the unit can add up by itself, each with all its sections. That is
// much faster where they are short. Zero if not even one.
int LeavesInPiece(const MatMulSizes& sizes, const Unit& unit) {
  const Leaves& leaves = sizes.leaves;
  const int64_t length = leaves.ends[0];
  if (leaves.count == 0 || length % kBf16Run != 0 || length > unit.blocking.depth) return 0;
  for (int i = 0; i < leaves.count; ++i) {
    if (leaves.ends[i] != (i + 1) * length) return 0;
  }
  const int64_t fit = unit.tree_depth / (sizes.k / leaves.count);
  return static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(fit, leaves.count)));
}

}  // namespace

Pieces::Pieces(const MatMulSizes& sizes, const Unit& unit) {
  const bool has_leaves = sizes.leaves.count > 0;
  Leaves leaves = has_leaves ? sizes.leaves : Leaves{1, {sizes.k}};
  // From here on, the leaves of one piece count as one.
  const int joined = LeavesInPiece(sizes, unit);
  leaves.count /= std::max(1, joined);
  for (int i = 0; i < leaves.count; ++i) leaves.ends[i] *= std::max(1, joined);
  const auto words = [&](int64_t elements) { return WordsFor(unit.packing, elements); };
  const auto start = [&](int leaf) { return leaf == 0 ? 0 : leaves.ends[leaf - 1]; };
  section = start(leaves.count);
  const int64_t sections = has_leaves ? sizes.k / section : 1;

  std::array<int64_t, Leaves::kMost + 1> first_word{};  // Of each leaf, within a section.
  for (int leaf = 0; leaf < leaves.count; ++leaf)
    first_word[leaf + 1] = first_word[leaf] + words(start(leaf + 1) - start(leaf));
  const auto run_of = [&](int64_t i, int leaf) -> Piece {
    return {i * section + start(leaf), start(leaf + 1) - start(leaf),
            i * first_word[leaves.count] + first_word[leaf]};
  };
  row_words = sections * first_word[leaves.count];

  for (int64_t i = 0; i < sections; ++i) {
    for (int leaf = 0; leaf < leaves.count; ++leaf) {
      const Piece run = run_of(i, leaf);
      if (spans.empty() || words(spans.back().length + 1) == words(spans.back().length)) {
        spans.push_back(run);
      } else {
        spans.back().length += run.length;
      }
    }
  }

  for (int leaf = 0; leaf < leaves.count; ++leaf) {
    const size_t first = all.size();
    const int level = std::popcount(static_cast<unsigned>(leaf));
    if (joined > 0) {
      Piece& piece = all.emplace_back(run_of(0, leaf));
      piece.level = level;
      piece.tree = {joined, static_cast<int>(sections), words(section), words(piece.length)};
    }
    for (int64_t i = 0; joined == 0 && i < sections; ++i) {
      const Piece run = run_of(i, leaf);
      const int64_t each = PieceLength(run.length, unit, has_leaves);
      for (int64_t done = 0; done == 0 || done < run.length; done += each) {
        all.push_back({.k = run.k + done,
                       .length = std::min(each, run.length - done),
                       .word = run.word + words(done),
                       .level = level,
                       .adds = all.size() > first});
      }
    }
    Piece& last = all.back();
    last.joins = std::countr_one(static_cast<unsigned>(leaf));
    if (unit.tree_depth > 0 && !last.adds && last.joins > 0) {
      last.tree.joins_c = true;
      --last.level;
      --last.joins;
    }
  }

  int64_t filled = 0;
  for (Piece& piece : all) {
    const int64_t own = piece.tree.sections * words(piece.length);
    if (filled > 0 && filled + own > words(unit.blocking.depth)) {
      filled = 0;
      lasting = std::max(lasting, piece.level + (piece.adds || piece.tree.joins_c));
    }
    piece.at = filled;
    filled += own;
    slice_words = std::max(slice_words, filled);
    longest = std::max(longest, piece.length);
    levels = std::max(levels, piece.level + 1);
  }
}

size_t Pieces::SliceEnd(size_t first) const {
  size_t end = first + 1;
  while (end < all.size() && all[end].at != 0) ++end;
  return end;
}

}  // namespace lockstep::kernels::cpu
