#include "distributed/swap.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/memory/buffer.h"
#include "distributed/axes.h"
#include "distributed/stream.h"

namespace lockstep::distributed {
namespace {

using kernels::Array;
using kernels::DenseLayout;

// The elements that one rank has for another, and where they lie on each side.
struct SwapBlock {
  SwapBlock(const Swap& swap, const Array& from, const Array& to, int sender, int receiver)
      : extents(from.extents), source(DenseLayout(from.extents)), target(DenseLayout(to.extents)) {
    const auto narrow = [&](int axis, int rank, const Array& part, const Array& whole,
                            kernels::Layout& in_whole) {
      if (axis == Swap::kNone) return;
      const int64_t start = std::min(rank * part.extents[axis], whole.extents[axis]);
      extents[axis] = std::min(part.extents[axis], whole.extents[axis] - start);
      in_whole.offset = start * in_whole.strides[axis];
    };
    narrow(swap.cut, receiver, to, from, source);
    narrow(swap.join, sender, from, to, target);
  }

  int64_t size() const { return NumElements(extents); }

  bool IsContiguous(const kernels::Layout& layout) const {
    const kernels::Layout dense = DenseLayout(extents);
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (extents[axis] > 1 && layout.strides[axis] != dense.strides[axis]) return false;
    }
    return true;
  }

  Extents extents;
  kernels::Layout source;
  kernels::Layout target;
};

}  // namespace

int64_t StagedBytes(const Swap& swap, const Array& from, const Array& to) {
  const Group group(swap.over);
  int64_t elements = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank == group.rank()) continue;
    const SwapBlock out(swap, from, to, group.rank(), rank);
    const SwapBlock in(swap, from, to, rank, group.rank());
    if (!out.IsContiguous(out.source)) elements += out.size();
    if (!in.IsContiguous(in.target)) elements += in.size();
  }
  return elements * SizeOf(from.dtype);
}

void SwapParts(const Swap& swap, const Array& from, const Array& to, const std::string& name) {
  const kernels::Backend& backend = kernels::BackendFor(CurrentDevice());
  const Group group(swap.over);
  const SwapBlock own(swap, from, to, group.rank(), group.rank());
  if (swap.cut != Swap::kNone && own.extents[swap.cut] < to.extents[swap.cut]) backend.fill(0, to);
  if (own.size() > 0) backend.copy(own.extents, from, own.source, to, own.target);
  if (swap.join == Swap::kNone) return;

  // A block travels from where it lies, or else through a buffer.
  const auto buffers = std::make_shared<std::vector<Buffer>>();
  const auto span_of = [&](const SwapBlock& block, const Array& array, const kernels::Layout& at) {
    if (block.IsContiguous(at))
      return Span{array.data, array.dtype, array.size()}.Part(at.offset, block.size());
    const Buffer& buffer =
        buffers->emplace_back(block.size() * SizeOf(array.dtype), CurrentDevice());
    return Span{buffer.data(), array.dtype, block.size()};
  };
  std::vector<Communicator::Message> sends;
  std::vector<Communicator::Message> receives;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank == group.rank()) continue;
    if (const SwapBlock out(swap, from, to, group.rank(), rank); out.size() > 0) {
      sends.push_back({span_of(out, from, out.source), rank});
      if (!out.IsContiguous(out.source)) {
        backend.copy(out.extents, from, out.source,
                     {sends.back().values.data, from.dtype, out.extents}, DenseLayout(out.extents));
      }
    }
    if (const SwapBlock in(swap, from, to, rank, group.rank()); in.size() > 0)
      receives.push_back({span_of(in, to, in.target), rank});
  }
  Stream::Add({.axis = swap.over,
               .what = absl::StrCat("swapping parts of ", name, " (",
                                    TensorType{from.dtype, ToShape(from.extents)}, ") among the ",
                                    AxisName(swap.over), " ranks"),
               .start = [sends, receives, buffers](Communicator& ranks) {
                 return ranks.Exchange(sends, receives);
               }});
  Stream::Wait();
  for (const auto& [values, rank] : receives) {
    const SwapBlock in(swap, from, to, rank, group.rank());
    if (in.IsContiguous(in.target)) continue;
    backend.copy(in.extents, {values.data, to.dtype, in.extents}, DenseLayout(in.extents), to,
                 in.target);
  }
}

}  // namespace lockstep::distributed
