// A weight's 16-bit copy, which is kept between steps in place of a cast at each use.
//
// An update writes both. After any other write the copy is stale, and its next reader refreshes it.
#pragma once

#include "ops/core/op.h"

namespace lockstep {

// cast_weight(weight): a cast for which the copy may stand in.
const OpDef& CastWeightOp();

// The copy, which has no memory until it is refreshed. A weight has one, in the dtype first asked
// for. From then on, an optimizer that offloads holds the weight itself.
const Tensor& KeepCopy(const Tensor& weight, DType dtype);

std::string CopyName(const std::string& weight, DType dtype);

void RefreshCopy(const Tensor& weight);
void MarkCopyFresh(const Tensor& weight);
bool HasFreshCopy(const Tensor& weight);

}  // namespace lockstep
