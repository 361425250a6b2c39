#include "static/pipeline/messages.h"

#include "ops/core/infer.h"

namespace lockstep::ir {
namespace {

void Refuse(const Call& /*call*/) { Fail("only a pipeline can run it"); }

const OpDef& kSend = DefineOp({
    .name = "send",
    .inputs = 1,
    .has_effects = true,
    .infer = [](const Operands&, const Attrs& attrs) -> Types {
      Require(attrs.Int("id") >= 0 && attrs.Int("rank") >= 0, "its id or rank is negative");
      return {};
    },
    .kernel = Refuse,
});

const OpDef& kReceive = DefineOp({
    .name = "receive",
    .has_effects = true,
    .infer = [](const Operands&, const Attrs& attrs) -> Types {
      Require(attrs.Int("id") >= 0 && attrs.Int("stage") >= 0, "its id or stage is negative");
      return {{DTypeAttr(attrs), attrs.Dims("shape")}};
    },
    .kernel = Refuse,
});

}  // namespace

const OpDef& SendOp() { return kSend; }
const OpDef& ReceiveOp() { return kReceive; }

}  // namespace lockstep::ir
