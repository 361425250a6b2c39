#include "ops/placement/token_runs.h"

#include "distributed/axes.h"
#include "ops/core/infer.h"
#include "ops/placement/value_placement.h"
#include "ops/state/collectives.h"

namespace lockstep {
namespace {

using distributed::Swap;

Swap SwapOf(const Attrs& attrs) {
  return {distributed::AxisNamed(attrs.String("over")), static_cast<int>(attrs.Int("cut")),
          static_cast<int>(attrs.Int("join"))};
}

Types CheckSwap(const Operands& in, const Attrs& attrs) {
  const Swap swap = SwapOf(attrs);
  const Shape& from = in[0].shape;
  const Shape& to = attrs.Dims("shape");
  const int ranks = distributed::Group(swap.over).size();
  Require(to.size() == from.size() && swap.cut != swap.join &&
              std::min(swap.cut, swap.join) >= Swap::kNone &&
              std::max(swap.cut, swap.join) < in[0].rank(),
          "it cuts one axis, joins one, or both");
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    // A stored program is checked before it has its ranks.
    Require(axis == swap.join ? ranks == 1 || MayBeAtMost(to[axis], from[axis] * ranks)
                              : axis == swap.cut || to[axis] == from[axis],
            "the ranks' parts do not make ", ToString(to));
  }
  attrs.String("name");
  return {{in[0].dtype, to}};
}

void RunSwap(const Call& c) {
  distributed::SwapParts(SwapOf(c.attrs), c.in[0], c.out[0], c.attrs.String("name"));
}

const OpDef& kSwapParts = DefineOp({
    .name = "swap_parts",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer = CheckSwap,
    .kernel = RunSwap,
    .sends =
        [](const Call& c) {
          const Swap swap = SwapOf(c.attrs);
          const int copies = swap.cut == Swap::kNone ? distributed::Group(swap.over).size() : 1;
          return BytesForOthers(
              static_cast<double>(copies * c.in[0].size() * SizeOf(c.in[0].dtype)), swap.over);
        },
    .stages =
        [](const Call& c) { return distributed::StagedBytes(SwapOf(c.attrs), c.in[0], c.out[0]); },
});

// A swap that joins nothing, and so sends nothing.
const OpDef& kTakePart = DefineOp({
    .name = "take_part",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer = CheckSwap,
    .kernel = RunSwap,
});

Tensor ApplySwap(const Tensor& x, const Swap& swap, const Shape& shape) {
  const LocalScope local;
  return Apply(swap.join == Swap::kNone ? kTakePart : kSwapParts, {x},
               {{"over", std::string(distributed::AxisName(swap.over))},
                {"cut", swap.cut},
                {"join", swap.join},
                {"shape", shape},
                {"name", Context().module}});
}

}  // namespace

Dim TokenRuns::Length() const {
  const int ranks = distributed::Group(over).size();
  if (tokens.is_constant()) return CeilDiv(tokens.value(), ranks);
  Require(outer || tokens.name(), "ranks cannot divide ", tokens, " tokens; give them one name");
  return Dim::Parse(absl::StrCat(tokens, "/", ranks));
}

Dim TokenRuns::First() const {
  return (outer ? outer->First() : 0) + Length() * distributed::Group(over).rank();
}

SharedRuns DivideTokens(distributed::Axis over, int axis, const Dim& tokens, SharedRuns outer) {
  if (distributed::Group(over).size() == 1) return outer;
  const Dim own = outer ? outer->Length() : tokens;
  return std::make_shared<TokenRuns>(TokenRuns{over, axis, own, std::move(outer)});
}

Tensor TakeRun(const Tensor& whole, const SharedRuns& runs, const SharedRuns& outer) {
  if (runs == outer || !whole.defined()) return whole;
  RequireReplicated("a value whose tokens the ranks divide", whole);
  return SwapParts(TakeRun(whole, runs->outer, outer), {.over = runs->over, .cut = runs->axis},
                   runs->Length(), 0);
}

Tensor GatherRuns(const Tensor& run, const SharedRuns& runs, const SharedRuns& outer) {
  if (runs == outer || !run.defined()) return run;
  return GatherRuns(SwapParts(run, {.over = runs->over, .join = runs->axis}, 0, runs->tokens),
                    runs->outer, outer);
}

Tensor SwapParts(const Tensor& x, const Swap& swap, const Dim& cut, const Dim& joined) {
  Shape shape = x.shape();
  if (swap.cut != Swap::kNone) shape[swap.cut] = cut;
  if (swap.join != Swap::kNone) shape[swap.join] = joined;
  return ApplySwap(x, swap, shape);
}

Tensor SwapBack(const Tensor& y, const Attrs& attrs, const Shape& shape) {
  const Swap swap = SwapOf(attrs);
  return ApplySwap(y, {swap.over, swap.join, swap.cut}, shape);
}

}  // namespace lockstep
