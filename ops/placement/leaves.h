// What makes the tensor degree change no bit on a CPU.
//
// An axis that tensor ranks may cut has up to 8 fixed *leaves*. A sum along it adds up each leaf,
// and joins those sums in a binary tree, in one process too. At degrees 2, 4 and 8 a rank's part is
// a whole subtree, and SumOverTensorRanks is the top of the tree.
#pragma once

#include <optional>

#include "ops/core/op.h"
#include "ops/placement/value_placement.h"

namespace lockstep {

// The most leaves that an axis of so many heads can have, with equally many in each.
int64_t LeavesOfHeads(int64_t heads);

// Whether each tensor rank's part of an axis with so many leaves is a subtree. It never is on a
// GPU, whose products choose their order by their sizes.
bool RanksHoldSubtrees(int64_t leaves = kernels::Leaves::kMost);

// Whether a job at this tensor degree has the bits of one process.
bool TensorDegreeKeepsBits(int64_t degree);

// Where the leaves of a weight's `axis` end, within one section of this rank's part. Empty if sums
// along that axis follow no tree.
Extents OwnLeafEnds(const Tensor& weight, int axis);

// Takes the sums of a rank's leaves in order, or all in reverse order, and adds them as they come.
class TreeSum {
 public:
  void Add(Tensor leaf);

  // The count of leaves must be a power of two.
  const Tensor& Total() const { return waiting_.at(0); }

 private:
  Tensors waiting_;
  size_t leaves_ = 0;
};

// The attributes of a linear layer's op: the ends of the leaves of its inputs and of its outputs,
// and a flag that the tensor ranks add up the gradient of its input.
inline constexpr char kLeaves[] = "leaves";
inline constexpr char kOutputLeaves[] = "output_leaves";
inline constexpr char kRanksSumGradient[] = "ranks_sum_gradient";

// Copies the attributes of `from`, but for those three and "dtype".
Attrs WithoutLeaves(const Attrs& from);

// The attribute kLeaves for a kernel, or none. Throws unless it suits an axis of length `summed`.
kernels::Leaves LeavesIn(const Attrs& attrs, const Dim& summed);

// The product of a linear layer's op, for one of its outputs.
kernels::MatMulSizes LinearSizes(const Call& call, size_t output = 0);

// Whether a norm of `x` is one of heads, as in [batch, length, heads, width]. Its weight's gradient
// is then summed for each head, and the heads' sums are added last.
bool SumsByHead(const TensorType& x);

// How the ranks shard the heads of such a norm, for its gradient rule.
void NoteShardedHeads(const Shard& heads, Attrs& attrs);
std::optional<Shard> ShardedHeadsIn(const Attrs& attrs);

}  // namespace lockstep
