#include "ops/state/pieces.h"

#include <bit>

#include "core/memory/buffer.h"
#include "ops/core/infer.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {
namespace {

constexpr int64_t kPiece = 1 << 20;
constexpr int64_t kMostPieces =
    1024;  // Each is several instructions, so a huge tensor gets larger ones.

TensorType PieceOf(const TensorType& whole, int64_t start, int64_t count) {
  Require(start >= 0 && count >= 0 && start <= NumElements(whole.shape).value() - count,
          "the piece lies outside the tensor");
  return {whole.dtype, {count}};
}

Types InferPiece(const Operands& in, const Attrs& attrs) {
  return {PieceOf(in[0], attrs.Int("start"), attrs.Int("count"))};
}

const OpDef& kWindow = DefineOp({
    .name = "window",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer = InferPiece,
    .placement = PlaceLocally,
});

const OpDef& kFetch = DefineOp({
    .name = "fetch",
    .inputs = 1,
    .gives_scratch = true,
    .streams_state = true,
    .amp = AmpClass::kKeepWeights,
    .infer = InferPiece,
    .placement = PlaceLocally,
    .kernel = [](const Call& c) { c.backend.fetch(c.in[0], c.attrs.Int("start"), c.out[0]); },
});

const OpDef& kStore = DefineOp({
    .name = "store",
    .inputs = 2,
    .writes = Inputs(0),
    .streams_state = true,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireType("the piece", in[1], PieceOf(in[0], attrs.Int("start"), Width(in[1]).value()));
      return {};
    },
    .placement = PlaceLocally,
    .kernel = [](const Call& c) { c.backend.store(c.in[1], c.attrs.Int("start"), c.in[0]); },
});

}  // namespace

Tensor Window(const Tensor& x, int64_t start, int64_t count) {
  return Apply(kWindow, {x}, {{"start", start}, {"count", count}});
}

void ApplyInPieces(const OpDef& op, const Tensors& inputs, const Attrs& attrs, uint32_t offloaded) {
  const int64_t size = NumElements(inputs[std::countr_zero(op.elementwise)].shape()).value();
  const int64_t piece = kPiece * std::max<int64_t>(1, CeilDiv(size, kPiece * kMostPieces));
  for (int64_t start = 0; start == 0 || start < size;
       start += piece) {  // An empty shard counts as written too.
    const Attrs range = {{"start", start}, {"count", std::min(piece, size - start)}};
    Tensors pieces = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!op.IsElementwiseIn(i) || !inputs[i].defined()) continue;
      pieces[i] = Apply((offloaded & Inputs(i)) != 0 ? kFetch : kWindow, {inputs[i]}, range);
    }
    ApplyAll(op, pieces, attrs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if ((offloaded & op.writes & Inputs(i)) != 0) {
        ApplyAll(kStore, {inputs[i], pieces[i]}, {{"start", start}});
      }
    }
  }
}

}  // namespace lockstep
